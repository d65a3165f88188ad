#include "ffi/cuda_handler.h"

#include <string_view>

#include "ffi/call.h"
#include "runtime/launcher.h"

namespace jaxgpu {
namespace {

namespace ffi = xla::ffi;

// Opened by the first call, and never destroyed: XLA's threads may outlive static destructors.
Launcher& launcher() {
  static Launcher* const instance = new Launcher("libcuda.so.1");
  return *instance;
}

// XLA calls this before every execution and never while it captures a graph, so modules load here.
ffi::Error initialize(Driver::Stream stream, ffi::RemainingArgs, ffi::RemainingRets,
                      std::string_view program) {
  return guarded([&] { launcher().load(program, stream); });
}

ffi::Error execute(Driver::Stream stream, ffi::RemainingArgs operands, ffi::RemainingRets results,
                   std::string_view program) {
  return guarded([&] { launcher().run(program, stream, collect_bindings(operands, results)); });
}

template <ffi::ExecutionStage stage>
auto signature() {
  return ffi::Ffi::Bind<stage>()
      .template Ctx<ffi::PlatformStream<Driver::Stream>>()
      .RemainingArgs()
      .RemainingRets()
      .template Attr<std::string_view>("program");
}

XLA_FFI_DEFINE_HANDLER(kInitialize, initialize, signature<ffi::ExecutionStage::kInitialize>());
XLA_FFI_DEFINE_HANDLER(kExecute, execute, signature<ffi::ExecutionStage::kExecute>(),
                       {ffi::Traits::kCmdBufferCompatible});

}  // namespace

HandlerStages cuda_handler() {
  return {reinterpret_cast<void*>(kInitialize), reinterpret_cast<void*>(kExecute)};
}

}  // namespace jaxgpu
