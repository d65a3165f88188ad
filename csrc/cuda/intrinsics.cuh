// The CUDA built-ins and PTX that have no portable form, which are what the emulator provides.
#pragma once

#include "core/types.h"

extern __shared__ __align__(16) unsigned char jaxgpu_shared[];

namespace jaxgpu {

constexpr int kWarpSize = 32;
constexpr int kCacheLineBytes = 128;

JAXGPU_INLINE int thread_index() { return int(threadIdx.x); }
JAXGPU_INLINE i64 block_index() { return i64(blockIdx.x); }
JAXGPU_INLINE void block_barrier() { __syncthreads(); }

template <class T>
JAXGPU_INLINE T* shared_memory() {
  return reinterpret_cast<T*>(jaxgpu_shared);
}

// The value held `distance` lanes below, or the caller's own where there is no such lane.
// Every lane of the warp must call it.
JAXGPU_INLINE u32 shuffle_up(u32 value, int distance) {
  return __shfl_up_sync(0xffffffffu, value, u32(distance));
}

// Adds one to a counter that all blocks share, and returns what it held.
JAXGPU_INLINE u64 take_ticket(u64* counter) { return atomicAdd(counter, u64(1)); }

// The most that one instruction moves. The launcher checks that every buffer is aligned to it.
struct alignas(16) Vector {
  u32 words[4];
};

#ifdef __CUDACC__  // The emulator has its own versions of the rest.

// Starts to copy the first `bytes` of a vector from global to shared memory, past the registers.
// The rest of `to` is overwritten too. Cards before sm_80 copy at once.
JAXGPU_INLINE void start_copy(void* to, const void* from, int bytes) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(u32(__cvta_generic_to_shared(to))), "l"(__cvta_generic_to_global(from)),
                 "r"(bytes)
               : "memory");
#else
  if (bytes == sizeof(Vector)) {
    *static_cast<Vector*>(to) = *static_cast<const Vector*>(from);
  } else {
    memcpy(to, from, bytes);
  }
#endif
}

// Has the L2 cache fetch the line that holds `address`.
JAXGPU_INLINE void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(__cvta_generic_to_global(address)));
}

// Waits for the copies that this thread has started.
JAXGPU_INLINE void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// A word that other blocks read or write during the kernel. It moves whole, and orders nothing
// else.
JAXGPU_INLINE u64 load_relaxed(const u64* word) {
  u64 value;
  asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];"
               : "=l"(value)
               : "l"(__cvta_generic_to_global(word))
               : "memory");
  return value;
}

JAXGPU_INLINE void store_relaxed(u64* word, u64 value) {
  asm volatile("st.relaxed.gpu.global.u64 [%0], %1;"
               :
               : "l"(__cvta_generic_to_global(word)), "l"(value)
               : "memory");
}

// Between two looks at a word that another block has yet to write.
JAXGPU_INLINE void back_off() { __nanosleep(32); }

#endif

}  // namespace jaxgpu
