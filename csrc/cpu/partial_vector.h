// This file has masked loads and stores, which touch no memory for the lanes that they leave out.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "cpu/lanes.h"

namespace jaxgpu::cpu {

// A masked store takes dozens of cycles with AVX2 on AMD's processors, and other sets have none.
constexpr bool kHasQuickMaskedStores = kVectorBytes == 64;

// A PartialVector moves only the lanes from `begin` up to `end`. Lane l is at `at[l - begin]`, and
// a load takes the remaining lanes from `others`.
template <class T>
class PartialVector {
  using V = Lanes<T>;

 public:
  PartialVector() = default;
  PartialVector(i64 begin, i64 end) : begin_(begin), end_(end) {}

  // Stores `count` vectors, which are `stride` vectors apart, at places that are `pitch` numbers
  // apart. It uses no mask, but two plain stores that may overlap.
  template <int Width = V::kCount>
  JAXGPU_INLINE void store_each(T* at, i64 pitch, const V* vectors, i64 stride, i64 count) const {
    const i64 last = end_ - begin_ - Width;
    if constexpr (Width > 1) {
      if (last < 0) return store_each<Width / 2>(at, pitch, vectors, stride, count);
    }
    const T* from = reinterpret_cast<const T*>(vectors) + begin_;
    for (i64 i = 0; i < count; ++i, at += pitch, from += stride * V::kCount) {
      memcpy(at, from, Width * sizeof(T));
      memcpy(at + last, from + last, Width * sizeof(T));
    }
  }

#if defined(__AVX512F__) && !defined(JAXGPU_VECTOR_BYTES)
  JAXGPU_INLINE V load(const T* at, V others) const {
    if constexpr (sizeof(T) == 4) {
      return _mm512_mask_loadu_ps(others.v, __mmask16(bits()), at - begin_);
    } else {
      return _mm512_mask_loadu_pd(others.v, __mmask8(bits()), at - begin_);
    }
  }
  JAXGPU_INLINE void store(T* at, V value) const {
    if constexpr (sizeof(T) == 4) {
      _mm512_mask_storeu_ps(at - begin_, __mmask16(bits()), value.v);
    } else {
      _mm512_mask_storeu_pd(at - begin_, __mmask8(bits()), value.v);
    }
  }

 private:
  JAXGPU_INLINE unsigned bits() const { return (1u << end_) - (1u << begin_); }
#elif defined(__AVX2__) && !defined(JAXGPU_VECTOR_BYTES)
  JAXGPU_INLINE V load(const T* at, V others) const {
    const __m256 words = _mm256_maskload_ps(reinterpret_cast<const float*>(at - begin_), bits());
    return Vector<T>(_mm256_blendv_ps(__m256(others.v), words, __m256(bits())));
  }
  JAXGPU_INLINE void store(T* at, V value) const {
    _mm256_maskstore_ps(reinterpret_cast<float*>(at - begin_), bits(), __m256(value.v));
  }

 private:
  JAXGPU_INLINE __m256i bits() const {
    const Vector<i32> lane = Vector<i32>{0, 1, 2, 3, 4, 5, 6, 7} / int(sizeof(T) / 4);
    return __m256i((lane >= i32(begin_)) & (lane < i32(end_)));
  }
#else
  JAXGPU_INLINE V load(const T* at, V others) const {
    JAXGPU_UNROLL
    for (int l = 0; l < V::kCount; ++l) {
      if (l >= begin_ && l < end_) others.v[l] = at[l - begin_];
    }
    return others;
  }
  JAXGPU_INLINE void store(T* at, V value) const {
    JAXGPU_UNROLL
    for (int l = 0; l < V::kCount; ++l) {
      if (l >= begin_ && l < end_) at[l - begin_] = value.v[l];
    }
  }

 private:
#endif
  i64 begin_, end_;
};

}  // namespace jaxgpu::cpu
