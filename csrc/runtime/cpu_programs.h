// This file loads and caches Programs for the CPU. Loading finds each kernel's function, and makes
// an aligned copy of its bytecode.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "cpu/task.h"
#include "runtime/program.h"

namespace jaxgpu {

struct CpuProgram {
  struct Kernel {
    cpu::Kernel function;
    std::vector<std::uint64_t> bytecode;
  };
  // The `code` of the Program's kernels is empty, since the bytes that it viewed may be gone.
  Program program;
  std::vector<Kernel> kernels;
};

// Returns the Program in `bytes`, which is read once and kept for the life of the process. The
// function is thread-safe, and throws Error if the Program cannot be loaded.
const CpuProgram& resolve_cpu_program(std::string_view bytes);

}  // namespace jaxgpu
