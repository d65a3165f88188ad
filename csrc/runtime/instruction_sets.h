// The instruction sets that the CPU kernels are built for, and the libraries that hold them.
#pragma once

#include <string>
#include <vector>

#include "cpu/task.h"
#include "runtime/program.h"

namespace jaxgpu {

// Those that this processor can run, from the narrowest to the widest.
const std::vector<std::string>& instruction_sets();

// A kernel of a Program, whose architecture is a set or else "cpu", for the widest. Throws Error.
cpu::Kernel find_cpu_kernel(const Program& program, const std::string& entry);

}  // namespace jaxgpu
