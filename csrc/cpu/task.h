// A Task is what the runtime hands to a CPU kernel, and is the whole interface between the two.
//
// A launch of `grid` tasks calls its kernel once for each task, on any threads and in any order,
// and ends before the next launch starts. A task never waits for another.
#pragma once

#include <cstddef>
#include <cstdint>

namespace jaxgpu::cpu {

struct Task {
  // This task is number `index` of the launch's `count` tasks.
  std::int64_t index, count;
  // The kernel's bytecode says what to do.
  const std::uint64_t* bytecode;
  // Each argument of the launch is the address of a buffer or the bits of a scalar.
  const std::uint64_t* arguments;
  // Returns uninitialised memory that belongs to this thread, aligned to 128 bytes. The next call
  // invalidates that memory.
  void* (*scratch)(std::size_t bytes);
};

using Kernel = void (*)(const Task&);

}  // namespace jaxgpu::cpu

// Defines a kernel, whose name must start with its family's name, as in `fft_passes`. Each family
// is built into one library for each instruction set, and a library exports only its kernels.
#define JAXGPU_KERNEL(name) \
  extern "C" __attribute__((visibility("default"))) void name(const ::jaxgpu::cpu::Task& task)
