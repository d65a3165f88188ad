#include "runtime/cuda_launcher.h"

#include <cstdint>

#include "runtime/error.h"

namespace jaxgpu {
namespace {

// Makes a stream's context current for a scope, whichever device this thread last served.
class StreamContext {
 public:
  StreamContext(const Driver& driver, Driver::Stream stream) : driver_(driver) {
    driver.check(driver.get_stream_context(stream, &context_), "get_context");
    driver.check(driver.push_context(context_), "get_context");
  }
  ~StreamContext() { driver_.pop_context(&context_); }
  StreamContext(const StreamContext&) = delete;
  StreamContext& operator=(const StreamContext&) = delete;

  Driver::Context get() const { return context_; }

 private:
  const Driver& driver_;
  Driver::Context context_ = nullptr;
};

std::uint64_t address_of(const Binding& binding) {
  return reinterpret_cast<std::uintptr_t>(binding.data);
}

}  // namespace

void CudaLauncher::load(std::string_view program, Driver::Stream stream) {
  const StreamContext context(driver_, stream);
  cache_.resolve(program, context.get());
}

void CudaLauncher::run(std::string_view bytes, Driver::Stream stream,
                       const std::vector<Binding>& arrays) {
  const StreamContext context(driver_, stream);
  const auto& [program, functions] = cache_.resolve(bytes, context.get());
  const std::vector<Binding> bindings = without_updated_operand(program, arrays);
  check_bindings(program, bindings);

  for (std::size_t i = 0; i < bindings.size(); ++i) {
    const Buffer& buffer = program.buffers[i];
    if (buffer.role != Role::kFlags) continue;
    const std::size_t count = buffer.size * buffer.item_bytes;
    driver_.check(driver_.fill_bytes(address_of(bindings[i]), 0, count, stream), "clear_flags");
  }

  for (const Launch& launch : program.launches) {
    std::uint64_t values[kMaxArguments];
    void* pointers[kMaxArguments] = {};
    for (std::size_t i = 0; i < launch.arguments.size(); ++i) {
      const Argument& argument = launch.arguments[i];
      values[i] = argument.is_buffer ? address_of(bindings[argument.value]) : argument.value;
      pointers[i] = &values[i];
    }
    const Driver::Result result =
        driver_.launch(functions[launch.kernel], launch.grid, 1, 1, launch.block, 1, 1,
                       launch.shared_bytes, stream, pointers, nullptr);
    const std::string& entry = program.kernels[launch.kernel].entry;
    if (result == Driver::kInvalidClusterSize) {
      throw Error::other_gpu(
          entry, entry + " was planned for a whole " + program.architecture +
                     " card, and this GPU or MIG slice is too small for its clusters of blocks");
    }
    if (result != Driver::kSuccess) {
      throw Error::dispatch(
          "launching " + entry + " with " + std::to_string(launch.grid) + " blocks of " +
              std::to_string(launch.block) + " threads failed: " + driver_.describe(result),
          "an earlier GPU fault fails every later launch, so restart the process; if it recurs, "
          "report it with the output of jaxgpu.explain");
    }
  }
}

}  // namespace jaxgpu
