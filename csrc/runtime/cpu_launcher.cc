#include "runtime/cpu_launcher.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <cstring>
#include <memory>
#include <new>

#include "runtime/error.h"

namespace jaxgpu {
namespace {

// A thread's scratch memory only grows, since fresh pages cost more than most tasks do. The
// planners keep it to a few MiB.
void* thread_scratch(std::size_t bytes) {
  constexpr std::align_val_t kAligned{128};
  struct Free {
    void operator()(void* memory) const { operator delete(memory, kAligned); }
  };
  thread_local std::unique_ptr<void, Free> memory;
  thread_local std::size_t size = 0;
#ifdef __SANITIZE_ADDRESS__
  // A fresh allocation ends where the kernel said it would, so the sanitiser sees any overrun.
  size = 0;
#endif
  if (bytes > size) {
    size = 0;
    memory.reset();
    memory.reset(operator new(bytes, kAligned));
    size = bytes;
  }
  return memory.get();
}

void call_kernel(const CpuProgram& program, const Launch& launch,
                 const std::vector<Binding>& bindings, std::int64_t task) {
  std::uint64_t values[kMaxArguments];
  std::transform(launch.arguments.begin(), launch.arguments.end(), values, [&](Argument each) {
    return each.is_buffer ? reinterpret_cast<std::uintptr_t>(bindings[each.value].data)
                          : each.value;
  });
  const CpuProgram::Kernel& kernel = program.kernels[launch.kernel];
  kernel.function({task, launch.grid, kernel.bytecode.data(), values, thread_scratch});
}

// A PooledCall holds the state of one custom call, which the threads that work on the call share.
class PooledCall {
 public:
  PooledCall(const CpuProgram& program, LaunchRange range, std::vector<Binding> bindings,
             std::function<void(std::exception_ptr)> done)
      : program_(program), range_(range), bindings_(std::move(bindings)), done_(std::move(done)) {}

  // Runs launches until it meets one with several tasks. Returns the number of those tasks, or 0 if
  // every launch is done.
  std::int64_t start() {
    for (; range_.first < range_.last && launch().grid == 1; ++range_.first) run_task(0);
    if (range_.first == range_.last) {
      done_(error_);
      return 0;
    }
    return tasks_ = launch().grid;
  }

  // Gives each worker a range of tasks to start on, so that the worker goes through memory in
  // order.
  void divide(std::int64_t workers) {
    task_ranges_ = std::vector<TaskRange>(std::size_t(workers));
    for (std::int64_t i = 0; i < workers; ++i) {
      task_ranges_[std::size_t(i)].next = tasks_ * i / workers;
      task_ranges_[std::size_t(i)].end = tasks_ * (i + 1) / workers;
    }
  }

  // Runs the worker's own tasks, and then steals from the other workers.
  void work(std::size_t worker) {
    std::int64_t done = 0;
    for (std::size_t i = 0; i < task_ranges_.size(); ++i) {
      TaskRange& tasks = task_ranges_[(worker + i) % task_ranges_.size()];
      for (std::int64_t index; (index = tasks.claim()) < tasks.end; ++done) run_task(index);
    }
    if (done > 0 && ended_.fetch_add(done, std::memory_order_acq_rel) + done == tasks_) finish();
  }

 private:
  struct alignas(64) TaskRange {
    std::atomic<std::int64_t> next;
    std::int64_t end;

    std::int64_t claim() { return next.fetch_add(1, std::memory_order_relaxed); }
  };

  const Launch& launch() const { return program_.program.launches[std::size_t(range_.first)]; }

  void finish() {
    while (++range_.first < range_.last) {
      for (std::int64_t index = 0; index < launch().grid; ++index) run_task(index);
    }
    done_(error_);
  }

  void run_task(std::int64_t index) {
    if (failed_.load(std::memory_order_relaxed)) return;
    try {
      call_kernel(program_, launch(), bindings_, index);
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  const CpuProgram& program_;
  // These launches have yet to finish.
  LaunchRange range_;
  std::vector<Binding> bindings_;
  std::function<void(std::exception_ptr)> done_;
  std::int64_t tasks_ = 0;
  std::vector<TaskRange> task_ranges_;
  std::atomic<std::int64_t> ended_{0};
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
};

void clear_flags(const Program& program, const std::vector<Binding>& bindings) {
  for (std::size_t i = 0; i < bindings.size(); ++i) {
    const Buffer& buffer = program.buffers[i];
    if (buffer.role == Role::kFlags)
      std::memset(bindings[i].data, 0, buffer.size * buffer.item_bytes);
  }
}

// XLA often maps a large result afresh, and faulting it in by small pages takes longer than a
// transform. The request is only advice, and changes no memory outside the results.
void prefer_huge_pages(const Program& program, const std::vector<Binding>& bindings) {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t kPage = 1 << 21;
  for (std::size_t i = 0; i < bindings.size(); ++i) {
    const auto start = reinterpret_cast<std::uintptr_t>(bindings[i].data);
    const std::uintptr_t first = (start + kPage - 1) / kPage * kPage;
    const std::uintptr_t last =
        (start + bindings[i].size * program.buffers[i].item_bytes) / kPage * kPage;
    if (bindings[i].writable && first + kPage < last) {
      madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
    }
  }
#endif
}

}  // namespace

void run_on_this_thread(const CpuProgram& program, const std::vector<Binding>& bindings) {
  check_bindings(program.program, bindings);
  clear_flags(program.program, bindings);
  for (const Launch& launch : program.program.launches) {
    for (std::int64_t task = 0; task < launch.grid; ++task)
      call_kernel(program, launch, bindings, task);
  }
}

void run_on_pool(const CpuProgram& program, LaunchRange range, const std::vector<Binding>& bindings,
                 const Pool& pool, std::function<void(std::exception_ptr)> done) {
  check_bindings(program.program, bindings);
  const auto launches = std::int64_t(program.program.launches.size());
  if (range.first < 0 || range.first > range.last || range.last > launches) {
    throw Error::dispatch("the call names launches that " + program.program.name + " lacks",
                          "export or compile the function again");
  }
  if (range.first == 0) {
    prefer_huge_pages(program.program, bindings);
    clear_flags(program.program, bindings);
  }

  const auto call = std::make_shared<PooledCall>(program, range, bindings, std::move(done));
  const std::int64_t tasks = call->start();
  if (tasks == 0) return;
  const std::int64_t workers = std::clamp<std::int64_t>(pool.threads, 1, tasks);
  call->divide(workers);
  // Helpers round and flush subnormals as this thread does, so the results do not depend on which
  // thread takes a task.
  std::fenv_t mine;
  std::fegetenv(&mine);
  try {
    for (std::size_t helper = 1; helper < std::size_t(workers); ++helper) {
      pool.schedule([call, mine, helper] {
        std::fenv_t theirs;
        std::fegetenv(&theirs);
        std::fesetenv(&mine);
        call->work(helper);
        std::fesetenv(&theirs);
      });
    }
  } catch (const std::bad_alloc&) {
    // The helpers that have started are using the buffers, so the work goes on with fewer threads.
  }
  call->work(0);
}

}  // namespace jaxgpu
