// This file has non-temporal stores. They go past the caches, and so need not read the memory that
// they overwrite.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include <cstdint>

#include "cpu/lanes.h"

namespace jaxgpu::cpu::fft {

#if defined(__AVX2__) && !defined(JAXGPU_VECTOR_BYTES)
constexpr bool kCanStream = true;

JAXGPU_INLINE void stream(float* to, Lanes<float> value) {
#ifdef __AVX512F__
  _mm512_stream_ps(to, value.v);
#else
  _mm256_stream_ps(to, value.v);
#endif
}

// Makes the streamed values visible to other threads, which may not see them before this call.
inline void end_streaming() { _mm_sfence(); }
#else
constexpr bool kCanStream = false;
JAXGPU_INLINE void stream(float* to, Lanes<float> value) { value.store(to); }
inline void end_streaming() {}
#endif

constexpr i64 kCacheLineBytes = 64;

// Returns how many bytes into its cache line an address is.
inline i64 cache_line_offset(const void* address) {
  return i64(std::uintptr_t(address) % kCacheLineBytes);
}

// Copies bytes as memcpy does, but writes the whole cache lines with non-temporal stores.
JAXGPU_INLINE void stream_bytes(char* to, const char* from, i64 bytes) {
  i64 done = smaller(bytes, (kCacheLineBytes - cache_line_offset(to)) % kCacheLineBytes);
  if (done > 0) memcpy(to, from, size_t(done));
  for (; done + kCacheLineBytes <= bytes; done += kCacheLineBytes) {
    JAXGPU_UNROLL
    for (int i = 0; i < kCacheLineBytes; i += kVectorBytes) {
      stream(reinterpret_cast<float*>(to + done + i),
             Lanes<float>::load(reinterpret_cast<const float*>(from + done + i)));
    }
  }
  if (done < bytes) memcpy(to + done, from + done, size_t(bytes - done));
}

}  // namespace jaxgpu::cpu::fft
