// Stores that go past the caches, and so need not read the memory that they overwrite.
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

// Other threads may not see what was streamed until this.
inline void end_streaming() { _mm_sfence(); }
#else
constexpr bool kCanStream = false;
JAXGPU_INLINE void stream(float* to, Lanes<float> value) { value.store(to); }
inline void end_streaming() {}
#endif

constexpr i64 kLineBytes = 64;

// How far into its cache line an address is.
inline i64 skew(const void* address) { return i64(std::uintptr_t(address) % kLineBytes); }

// memcpy, which streams whole cache lines.
JAXGPU_INLINE void stream_bytes(char* to, const char* from, i64 bytes) {
  i64 done = smaller(bytes, (kLineBytes - skew(to)) % kLineBytes);
  if (done > 0) memcpy(to, from, size_t(done));
  for (; done + kLineBytes <= bytes; done += kLineBytes) {
    JAXGPU_UNROLL
    for (int i = 0; i < kLineBytes; i += kVectorBytes) {
      stream(reinterpret_cast<float*>(to + done + i),
             Lanes<float>::load(reinterpret_cast<const float*>(from + done + i)));
    }
  }
  if (done < bytes) memcpy(to + done, from + done, size_t(bytes - done));
}

}  // namespace jaxgpu::cpu::fft
