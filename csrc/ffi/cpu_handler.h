// The one CPU handler, which runs a stage of whatever Program its call carries.
#pragma once

namespace jaxgpu {

// An XLA_FFI_Handler.
void* cpu_handler();

}  // namespace jaxgpu
