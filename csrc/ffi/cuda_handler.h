// The one CUDA handler, which runs whatever Program its call carries.
#pragma once

namespace jaxgpu {

// The XLA_FFI_Handler of each stage.
struct HandlerStages {
  void* initialize;
  void* execute;
};

HandlerStages cuda_handler();

}  // namespace jaxgpu
