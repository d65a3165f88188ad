// This file has non-temporal stores. They go past the caches, and so need not read the memory that
// they overwrite.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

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

JAXGPU_INLINE void stream(double* to, Lanes<double> value) {
  stream(reinterpret_cast<float*>(to), Vector<float>(value.v));
}

}  // namespace jaxgpu::cpu::fft
