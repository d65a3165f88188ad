#include "ffi/cuda_handler.h"

#include <string_view>

#include "ffi/call.h"
#include "runtime/cuda_launcher.h"

namespace jaxgpu {
namespace {

namespace ffi = xla::ffi;

// The first call opens the driver. The launcher is never destroyed, because XLA's threads may
// outlive static destructors.
CudaLauncher& launcher() {
  static CudaLauncher* const instance = new CudaLauncher("libcuda.so.1");
  return *instance;
}

// XLA calls `initialize` before every execution and never while it captures a graph, so modules
// load here.
ffi::Error initialize(Driver::Stream stream, ffi::RemainingArgs, ffi::RemainingRets,
                      std::string_view program) {
  return guarded([&] { launcher().load(program, stream); });
}

ffi::Error execute(Driver::Stream stream, ffi::RemainingArgs operands, ffi::RemainingRets results,
                   std::string_view program) {
  return guarded([&] { launcher().run(program, stream, collect_bindings(operands, results)); });
}

template <ffi::ExecutionStage phase>
auto signature() {
  return ffi::Ffi::Bind<phase>()
      .template Ctx<ffi::PlatformStream<Driver::Stream>>()
      .RemainingArgs()
      .RemainingRets()
      .template Attr<std::string_view>("program");
}

XLA_FFI_DEFINE_HANDLER(kInitialize, initialize, signature<ffi::ExecutionStage::kInitialize>());
XLA_FFI_DEFINE_HANDLER(kExecute, execute, signature<ffi::ExecutionStage::kExecute>(),
                       {ffi::Traits::kCmdBufferCompatible});

}  // namespace

HandlerPhases cuda_handler() {
  return {reinterpret_cast<void*>(kInitialize), reinterpret_cast<void*>(kExecute)};
}

}  // namespace jaxgpu
