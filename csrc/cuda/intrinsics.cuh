// The only file that names CUDA's built-ins, so it is also the list of what the emulator provides.
#pragma once

#include "core/types.h"

extern __shared__ __align__(16) unsigned char jaxgpu_shared[];

namespace jaxgpu {

constexpr int kWarpSize = 32;

JAXGPU_INLINE int thread_index() { return int(threadIdx.x); }
JAXGPU_INLINE i64 block_index() { return i64(blockIdx.x); }
JAXGPU_INLINE void block_barrier() { __syncthreads(); }

// `value`, disguised so that the compiler works out afresh what depends on it, and does not hold
// earlier results in registers.
JAXGPU_INLINE int afresh(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

template <class T>
JAXGPU_INLINE T* shared_memory() {
  return reinterpret_cast<T*>(jaxgpu_shared);
}

// The value held `distance` lanes below, or the caller's own where there is no such lane.
// Every lane of the warp must call it.
template <class T>
JAXGPU_INLINE T shuffle_up(T value, int distance) {
  constexpr int kWords = (sizeof(T) + 3) / 4;
  u32 words[kWords] = {};
  memcpy(words, &value, sizeof(T));
  JAXGPU_UNROLL
  for (int i = 0; i < kWords; ++i) words[i] = __shfl_up_sync(0xffffffffu, words[i], u32(distance));
  memcpy(&value, words, sizeof(T));
  return value;
}

}  // namespace jaxgpu
