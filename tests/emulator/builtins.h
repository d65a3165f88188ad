// This file defines CUDA's built-ins for the host compiler. It is included ahead of every stub.
#pragma once

#include <cstring>
#include <utility>

#include "fibers.h"

#define __global__
#define __shared__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(threads, blocks)
#define __cluster_dims__(x, y, z)
#define threadIdx (emulator::Index{emulator::thread_index()})
#define blockIdx (emulator::Index{emulator::block_index()})

inline void __syncthreads() { emulator::block_barrier(); }

inline unsigned __shfl_up_sync(unsigned, unsigned value, unsigned distance) {
  const unsigned lane = emulator::thread_index() % 32;
  return emulator::shuffle(value, lane >= distance ? lane - distance : lane);
}

inline unsigned __shfl_xor_sync(unsigned, unsigned value, int mask) {
  return emulator::shuffle(value, emulator::thread_index() % 32 ^ unsigned(mask));
}

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned long long>(static_cast<__uint128_t>(a) * b >> 64);
}

// Fibers switch only at barriers and shuffles, so a plain update is atomic.
template <class T>
T atomicAdd(T* address, T value) {
  return std::exchange(*address, *address + value);
}

// These functions stand in for those that intrinsics.cuh writes in PTX.
namespace jaxgpu {

inline void start_copy(void* to, const void* from, int bytes) {
  emulator::start_copy(to, from, unsigned(bytes));
}
template <class T>
void start_copy_of(T* to, const T* from) {
  if constexpr (sizeof(T) == 16) return start_copy(to, from, 16);
  *to = *from;
}
template <bool Once, bool WholeLine, class T>
T load_hinted(const T* address) {
  return *address;
}
template <bool Once, class T>
void store_whole(T* address, T value) {
  *address = value;
}
template <int Threads>
void barrier_of_warps() {
  emulator::block_barrier();
}
inline long long opaque(long long x) { return x; }
inline void prefetch_line(const void* address) { *static_cast<const volatile char*>(address); }
inline void prefetch_bytes(const void* start, unsigned bytes) {
  prefetch_line(start);
  prefetch_line(static_cast<const char*>(start) + bytes - 1);
}
inline void discard_line(const void* address) {
  std::memset(const_cast<void*>(address), 0xff, 128);
}
inline void finish_copies() { emulator::finish_copies(); }
template <int Count>
void load_relaxed(const unsigned long long* from, unsigned long long* words) {
  std::memcpy(words, __builtin_assume_aligned(from, 8 * Count), 8 * Count);
}
template <int Count>
void store_relaxed(unsigned long long* to, const unsigned long long* words) {
  std::memcpy(__builtin_assume_aligned(to, 8 * Count), words, 8 * Count);
}
inline unsigned long long load_acquire(const unsigned long long* counter) { return *counter; }
inline void count_release(unsigned long long* counter) { ++*counter; }

// Blocks run one at a time, so what has not been written by now never will be.
inline void back_off() { emulator::fail("a block waited for one that had not started"); }

}  // namespace jaxgpu

namespace emulator {

struct Index {
  unsigned x;
};

template <class... Parameters, std::size_t... I>
void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<I...>) {
  const auto read = [&](auto value, std::size_t i) {
    static_assert(sizeof value == 8, "a Program passes 64-bit arguments only");
    std::memcpy(&value, arguments[i], sizeof value);
    return value;
  };
  kernel(read(Parameters{}, I)...);
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), void** arguments) {
  call(kernel, arguments, std::index_sequence_for<Parameters...>{});
}

}  // namespace emulator

// EMULATE follows a stub, and gives the stub's kernel the signature that the fake driver calls.
#define EMULATE(entry) \
  extern "C" void emulated_##entry(void** arguments) { emulator::call(entry, arguments); }
