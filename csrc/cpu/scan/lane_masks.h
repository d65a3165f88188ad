// This file compares lanes and selects between them. A complex number or an operator's state is a
// pair of vectors, and a selection applies to both members of the pair.
#pragma once

#include <type_traits>

#ifdef __SSE2__
#include <immintrin.h>
#endif

#include "cpu/lanes.h"

namespace jaxgpu::cpu {

// A Word<T> is a signed integer as wide as a T.
template <class T>
using Word = std::conditional_t<sizeof(T) == 4, i32, i64>;

// In a LaneMask, a true lane has all its bits set and a false lane has none set.
template <class W>
struct LaneMask {
  Vector<W> v;

  friend JAXGPU_INLINE LaneMask operator|(LaneMask a, LaneMask b) { return {a.v | b.v}; }
};

// Returns whether `which` is true in every lane in which `among` is true.
template <class W>
JAXGPU_INLINE bool all_of(LaneMask<W> which, LaneMask<W> among) {
  Vector<W> missing = among.v & ~which.v;
#if defined(__AVX512F__) && !defined(JAXGPU_VECTOR_BYTES)
  return _mm512_movepi32_mask(__m512i(missing)) == 0;
#elif defined(__AVX2__) && !defined(JAXGPU_VECTOR_BYTES)
  return _mm256_movemask_ps(__m256(missing)) == 0;
#elif defined(__SSE2__) && !defined(JAXGPU_VECTOR_BYTES)
  return _mm_movemask_ps(__m128(missing)) == 0;
#else
  W any = 0;
  for (int i = 0; i < Lanes<W>::kCount; ++i) any |= missing[i];
  return any == 0;
#endif
}

template <class T>
JAXGPU_INLINE LaneMask<Word<T>> operator>(Lanes<T> a, Lanes<T> b) {
  return {Vector<Word<T>>(a.v > b.v)};
}

template <class T>
JAXGPU_INLINE LaneMask<Word<T>> operator>=(Lanes<T> a, Lanes<T> b) {
  return {Vector<Word<T>>(a.v >= b.v)};
}

template <class T>
JAXGPU_INLINE LaneMask<Word<T>> operator==(Lanes<T> a, Lanes<T> b) {
  return {Vector<Word<T>>(a.v == b.v)};
}

template <class T>
JAXGPU_INLINE LaneMask<Word<T>> operator!=(Lanes<T> a, Lanes<T> b) {
  return {Vector<Word<T>>(a.v != b.v)};
}

template <class W, class S>
JAXGPU_INLINE S chosen(LaneMask<W> which, const S& if_true, const S& if_false) {
  if constexpr (sizeof(S) > kVectorBytes) {
    const auto& [first, second] = if_true;
    const auto& [other_first, other_second] = if_false;
    return {chosen(which, first, other_first), chosen(which, second, other_second)};
  } else if constexpr (kVectorBytes > 16) {
    return which.v < 0 ? if_true.v : if_false.v;
  } else {  // SSE2 can neither blend nor compare 64-bit integers.
    using Bits = Vector<W>;
    return decltype(S::v)((Bits(if_true.v) & which.v) | (Bits(if_false.v) & ~which.v));
  }
}

template <bool Highest, class T>
JAXGPU_INLINE Lanes<T> extreme(Lanes<T> a, Lanes<T> b) {
  static_assert(std::is_integral_v<T>, "floats are compared as in extremes.h");
  return Highest ? (a.v > b.v ? a.v : b.v) : (a.v < b.v ? a.v : b.v);
}

}  // namespace jaxgpu::cpu
