// Programs for the CPU, with their kernels found and their images ready to read.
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
    std::vector<std::uint64_t> words;
  };
  Program program;  // without its images
  std::vector<Kernel> kernels;
};

// Each Program is read once and kept for the life of the process. Thread-safe. Throws Error.
const CpuProgram& resolve_cpu_program(std::string_view bytes);

}  // namespace jaxgpu
