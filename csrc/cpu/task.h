// What the runtime hands to a CPU kernel. This is all that the two have in common.
//
// A launch of `grid` tasks calls its kernel once for each, on any threads and in any order, and
// ends before the next launch starts. A task never waits for another.
#pragma once

#include <cstddef>
#include <cstdint>

namespace jaxgpu::cpu {

struct Task {
  std::int64_t index, count;
  const std::uint64_t* words;      // the kernel's image, which says what to do
  const std::uint64_t* arguments;  // the launch's: addresses of buffers, and bits of scalars
  // This thread's own dirty memory, aligned to 128 bytes. Asking again invalidates it.
  void* (*scratch)(std::size_t bytes);
};

using Kernel = void (*)(const Task&);

}  // namespace jaxgpu::cpu

// Defines a kernel. Its name starts with that of its family, as in `fft_passes`. Nothing else is
// visible outside the library that a family is built into, once for each instruction set.
#define JAXGPU_KERNEL(name) \
  extern "C" __attribute__((visibility("default"))) void name(const ::jaxgpu::cpu::Task& task)
