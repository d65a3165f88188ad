// This file wraps the CUDA built-ins and the PTX that have no portable form. The emulator in
// tests/emulator provides its own versions of them, so that kernels also run on a CPU.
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

// Returns the value that the lane `distance` lanes below holds, or the caller's own value where
// there is no such lane. Every lane of the warp must make the call.
JAXGPU_INLINE u32 shuffle_up(u32 value, int distance) {
  return __shfl_up_sync(0xffffffffu, value, u32(distance));
}

// Returns the value of the lane whose number differs from the caller's in the bits of `mask`. Every
// lane of the warp must make the call.
template <class T>
JAXGPU_INLINE T shuffle_xor(T value, int mask) {
  u32 words[sizeof(T) / 4];
  memcpy(words, &value, sizeof value);
  JAXGPU_UNROLL
  for (u32& word : words) word = __shfl_xor_sync(0xffffffffu, word, mask);
  memcpy(&value, words, sizeof value);
  return value;
}

// Returns the upper half of the 128-bit product.
JAXGPU_INLINE u64 high_product(u64 a, u64 b) { return __umul64hi(a, b); }

// Adds one to a counter that all blocks share, and returns the counter's previous value.
JAXGPU_INLINE u64 take_ticket(u64* counter) { return atomicAdd(counter, u64(1)); }

// A Vector is the most data that one instruction moves. The launcher checks that every buffer is
// aligned to its 16 bytes.
struct alignas(16) Vector {
  u32 words[4];
};

#ifdef __CUDACC__  // The emulator has its own versions of the rest.

// Starts to copy the first `bytes` bytes of a Vector from global to shared memory, bypassing the
// registers. The rest of `to` may be overwritten too. GPUs before sm_80 copy synchronously.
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

// Starts to copy one aligned value from global to shared memory. A value of under 4 bytes is copied
// synchronously.
template <class T>
JAXGPU_INLINE void start_copy_of(T* to, const T* from) {
  if constexpr (sizeof(T) == sizeof(Vector)) {
    start_copy(to, from, sizeof(T));
#if __CUDA_ARCH__ >= 800
  } else if constexpr (sizeof(T) >= 4) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;"
                 :
                 : "r"(u32(__cvta_generic_to_shared(to))), "l"(__cvta_generic_to_global(from)),
                   "n"(sizeof(T))
                 : "memory");
#endif
  } else {
    *to = *from;
  }
}

// Asks the L2 cache to fetch the cache line that holds `address`.
JAXGPU_INLINE void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(__cvta_generic_to_global(address)));
}

// Asks the L2 cache to fetch some whole, aligned Vectors. GPUs before sm_90 do nothing.
JAXGPU_INLINE void prefetch_bytes([[maybe_unused]] const void* start, [[maybe_unused]] u32 bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
               :
               : "l"(__cvta_generic_to_global(start)), "r"(bytes)
               : "memory");
#endif
}

// Lets the L2 cache drop the cache line that starts at `address`, without writing it to memory.
// That counts as a store of arbitrary bytes. GPUs before sm_80 keep the line.
JAXGPU_INLINE void discard_line([[maybe_unused]] const void* address) {
#if __CUDA_ARCH__ >= 800
  asm volatile("discard.global.L2 [%0], 128;"
               :
               : "l"(__cvta_generic_to_global(address))
               : "memory");
#endif
}

// Returns `*address`, and gives hints to the caches. With Once, the caches evict the value first.
// With WholeLine, the L2 cache also fetches the rest of the value's 128-byte cache line.
template <bool Once, bool WholeLine, class T>
JAXGPU_INLINE T load_hinted(const T* address) {
  if constexpr (sizeof(T) < 4 || !(Once || WholeLine)) return *address;
  const u64 global = __cvta_generic_to_global(address);
  u32 w[4] = {};
#define JAXGPU_LOAD(hints)                                                                  \
  if constexpr (sizeof(T) == 4) {                                                           \
    asm volatile("ld.global" hints ".b32 %0, [%1];" : "=r"(w[0]) : "l"(global) : "memory"); \
  } else if constexpr (sizeof(T) == 8) {                                                    \
    asm volatile("ld.global" hints ".v2.b32 {%0, %1}, [%2];"                                \
                 : "=r"(w[0]), "=r"(w[1])                                                   \
                 : "l"(global)                                                              \
                 : "memory");                                                               \
  } else {                                                                                  \
    asm volatile("ld.global" hints ".v4.b32 {%0, %1, %2, %3}, [%4];"                        \
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])                           \
                 : "l"(global)                                                              \
                 : "memory");                                                               \
  }
  if constexpr (Once && WholeLine) {
    JAXGPU_LOAD(".cs.L2::128B")
  } else if constexpr (Once) {
    JAXGPU_LOAD(".cs")
  } else {
    JAXGPU_LOAD(".L2::128B")
  }
#undef JAXGPU_LOAD
  T value;
  memcpy(&value, w, sizeof value);
  return value;
}

// Stores `value` in one instruction. Left alone, the compiler sometimes stores the parts of a
// complex number one by one. With Once, the caches evict the value first.
template <bool Once, class T>
JAXGPU_INLINE void store_whole(T* address, T value) {
  const u64 global = __cvta_generic_to_global(address);
  u64 bits[2] = {};
  memcpy(bits, &value, sizeof value);
  if constexpr (sizeof(T) == 4 && Once) {
    asm volatile("st.global.cs.b32 [%0], %1;" : : "l"(global), "r"(u32(bits[0])) : "memory");
  } else if constexpr (sizeof(T) == 8 && Once) {
    asm volatile("st.global.cs.b64 [%0], %1;" : : "l"(global), "l"(bits[0]) : "memory");
  } else if constexpr (sizeof(T) == 8) {
    *reinterpret_cast<u64*>(address) = bits[0];
  } else if constexpr (sizeof(T) == 16 && Once) {
    asm volatile("st.global.cs.v2.b64 [%0], {%1, %2};"
                 :
                 : "l"(global), "l"(bits[0]), "l"(bits[1])
                 : "memory");
  } else if constexpr (sizeof(T) == 16) {
    asm volatile("st.global.v2.b64 [%0], {%1, %2};"
                 :
                 : "l"(global), "l"(bits[0]), "l"(bits[1])
                 : "memory");
  } else {
    *address = value;
  }
}

// Returns `x` with its bits hidden from the compiler. The compiler then adds constants to `x` as
// address offsets, where it might otherwise keep a register for each `x | constant`.
JAXGPU_INLINE i64 opaque(i64 x) {
  asm("" : "+l"(x));
  return x;
}

// Waits for all the block's Threads. Unlike block_barrier, it lets each warp call from its own
// code.
template <int Threads>
JAXGPU_INLINE void barrier_of_warps() {
  asm volatile("barrier.sync 1, %0;" : : "n"(Threads) : "memory");
}

// Waits for the copies that this thread has started.
JAXGPU_INLINE void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// load_relaxed and store_relaxed move one word, or two aligned words, that other blocks read or
// write during the kernel. Each word moves atomically, and orders no other access.
template <int Count>
JAXGPU_INLINE void load_relaxed(const u64* from, u64* words) {
  const u64 global = __cvta_generic_to_global(from);
  if constexpr (Count == 1) {
    asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(words[0]) : "l"(global) : "memory");
  } else {
    asm volatile("ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(words[0]), "=l"(words[1])
                 : "l"(global)
                 : "memory");
  }
}

template <int Count>
JAXGPU_INLINE void store_relaxed(u64* to, const u64* words) {
  const u64 global = __cvta_generic_to_global(to);
  if constexpr (Count == 1) {
    asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" : : "l"(global), "l"(words[0]) : "memory");
  } else {
    asm volatile("st.relaxed.gpu.global.v2.u64 [%0], {%1, %2};"
                 :
                 : "l"(global), "l"(words[0]), "l"(words[1])
                 : "memory");
  }
}

// Adds one to a counter. A thread that sees the new count through load_acquire also sees what this
// thread wrote before, and what this thread's block wrote before its last barrier.
JAXGPU_INLINE void count_release(u64* counter) {
  asm volatile("red.release.gpu.global.add.u64 [%0], 1;"
               :
               : "l"(__cvta_generic_to_global(counter))
               : "memory");
}

JAXGPU_INLINE u64 load_acquire(const u64* counter) {
  u64 value;
  asm volatile("ld.acquire.gpu.global.u64 %0, [%1];"
               : "=l"(value)
               : "l"(__cvta_generic_to_global(counter))
               : "memory");
  return value;
}

// Pauses between two polls of a word that another block has yet to write.
JAXGPU_INLINE void back_off() { __nanosleep(32); }

#endif

}  // namespace jaxgpu
