// This file detects the processor's instruction sets, and opens the library of CPU kernels that was
// built for one of them.
#pragma once

#include <string>
#include <vector>

#include "cpu/task.h"
#include "runtime/program.h"

namespace jaxgpu {

// Returns the instruction sets that this processor can run, from the narrowest to the widest.
const std::vector<std::string>& instruction_sets();

// Returns the kernel `entry` for the Program's architecture, which is either an instruction set or
// "cpu" for the widest one. Throws Error if that kernel is missing or cannot run here.
cpu::Kernel find_cpu_kernel(const Program& program, const std::string& entry);

}  // namespace jaxgpu
