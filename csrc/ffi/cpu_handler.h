// One FFI handler serves every call on the CPU. It runs all or some of the launches of the Program
// that the call carries.
#pragma once

namespace jaxgpu {

// Returns the address of the XLA_FFI_Handler.
void* cpu_handler();

}  // namespace jaxgpu
