// One FFI handler serves every call on a GPU. It runs the Program that the call carries.
#pragma once

namespace jaxgpu {

// XLA runs a call in two phases, and each phase has its own XLA_FFI_Handler.
struct HandlerPhases {
  void* initialize;
  void* execute;
};

HandlerPhases cuda_handler();

}  // namespace jaxgpu
