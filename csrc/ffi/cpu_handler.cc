#include "ffi/cpu_handler.h"

#include <cstdint>
#include <string_view>

#include "ffi/call.h"
#include "runtime/cpu_launcher.h"

namespace jaxgpu {
namespace {

namespace ffi = xla::ffi;

// A Program may run as a chain of calls. Every call after the first receives the results so far as
// extra operands, aliased to its own results. This function checks those operands and removes them.
void drop_earlier_results(std::vector<Binding>& bindings, std::size_t results) {
  bool aliased = bindings.size() >= 2 * results;
  for (std::size_t i = 1; aliased && i <= results; ++i) {
    aliased = bindings[bindings.size() - i].data == bindings[bindings.size() - results - i].data;
  }
  if (!aliased) {
    throw Error::binding_mismatch("a later call in a chain",
                                  "the results of the call before, in place", "other buffers");
  }
  const auto end = bindings.end() - std::ptrdiff_t(results);
  bindings.erase(end - std::ptrdiff_t(results), end);
}

ffi::Error execute_on_this_thread(ffi::RemainingArgs operands, ffi::RemainingRets results,
                                  std::string_view program) {
  return guarded([&] {
    run_on_this_thread(resolve_cpu_program(program), collect_bindings(operands, results));
  });
}

ffi::Future execute_on_pool(ffi::ThreadPool threads, ffi::RemainingArgs operands,
                            ffi::RemainingRets results, std::string_view program,
                            std::int64_t first, std::int64_t last) {
  ffi::Promise promise;
  ffi::Future future(promise);
  const ffi::Error refusal = guarded([&] {
    auto bindings = collect_bindings(operands, results);
    if (first > 0) drop_earlier_results(bindings, results.size());
    const Pool pool{threads.num_threads(),
                    [&](std::function<void()> job) { threads.Schedule(std::move(job)); }};
    run_on_pool(resolve_cpu_program(program), {first, last}, bindings, pool,
                [promise](std::exception_ptr thrown) mutable {
                  if (!thrown) return promise.SetAvailable();
                  promise.SetError(guarded([&] { std::rethrow_exception(thrown); }));
                });
  });
  if (refusal.failure()) promise.SetError(refusal);
  return future;
}

XLA_FFI_DEFINE_HANDLER(
    kOnThisThread, execute_on_this_thread,
    ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attr<std::string_view>("program"));

XLA_FFI_DEFINE_HANDLER(kOnPool, execute_on_pool,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .RemainingArgs()
                           .RemainingRets()
                           .Attr<std::string_view>("program")
                           .Attr<std::int64_t>("first")
                           .Attr<std::int64_t>("last"));

// A call without the attributes `first` and `last` is small. It runs synchronously, because making
// a Future would take longer than its work.
XLA_FFI_Error* execute(XLA_FFI_CallFrame* frame) {
  return frame->attrs.size == 1 ? kOnThisThread(frame) : kOnPool(frame);
}

}  // namespace

void* cpu_handler() { return reinterpret_cast<void*>(execute); }

}  // namespace jaxgpu
