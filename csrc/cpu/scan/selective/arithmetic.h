// This file has the selective scan's arithmetic on vectors: its elementary functions, and sums
// across lanes.
#pragma once

#include "core/selective.h"
#include "cpu/scan/tree/elementary.h"

namespace jaxgpu::cpu::scan::selective {

// Replaces each of the numbers by 2 to its power, with a relative error of about 2e-7. That takes
// half the instructions of `exp_of`, and a scan spends most of its time here. The numbers take each
// stage together, because a processor cannot look far enough ahead to overlap them by itself.
template <int Count>
JAXGPU_INLINE void raise_two(Lanes<float> (&x)[Count]) {
  using L = Lanes<float>;
  // This is the minimax polynomial for 2^x from -1/2 to 1/2, among those that are exact at 0.
  constexpr float kTerms[] = {0x1.5bba14p-10f, 0x1.3cea88p-7f, 0x1.c6b752p-5f,
                              0x1.ebf9bcp-3f,  0x1.62e42ap-1f, 1};
  L rest[Count], series[Count];
#if defined(__AVX512F__) && !defined(JAXGPU_VECTOR_BYTES)
  constexpr float kScale = 1;
  JAXGPU_UNROLL
  for (int i = 0; i < Count; ++i) {
    rest[i] = _mm512_reduce_ps(x[i].v, _MM_FROUND_NO_EXC);  // An infinity leaves 0.
    x[i] = x[i] - rest[i];
  }
#else
  // The series is doubled and the power of two halved, so that it overflows only if the result
  // does. The exponents at the two limits are those of zero and infinity.
  using B = FloatBits<float>;
  constexpr float kScale = 2;
  const L lowest(-126), highest(129), rounder(B::kRounder + 126);
  JAXGPU_UNROLL
  for (int i = 0; i < Count; ++i) {
#if defined(__AVX2__) && !defined(JAXGPU_VECTOR_BYTES)
    const L limited = _mm256_min_ps(highest.v, _mm256_max_ps(lowest.v, x[i].v));  // A NaN stays.
#else
    const L limited = chosen(x[i] > highest, highest, chosen(lowest > x[i], lowest, x[i]));
#endif
    const L rounded = limited + rounder;
    rest[i] = limited - (rounded - rounder);
    x[i] = B::number(B::bits(rounded) << B::kFraction);
  }
#endif
  JAXGPU_UNROLL
  for (int term = 1; term < 6; ++term) {
    JAXGPU_UNROLL
    for (int i = 0; i < Count; ++i) {
      const L before = term == 1 ? L(kScale * kTerms[0]) : series[i];
      series[i] = before * rest[i] + L(kScale * kTerms[term]);
    }
  }
  JAXGPU_UNROLL
  for (int i = 0; i < Count; ++i) {
#if defined(__AVX512F__) && !defined(JAXGPU_VECTOR_BYTES)
    x[i] = _mm512_maskz_scalef_ps(0xffff, series[i].v, x[i].v);
#else
    x[i] = series[i] * x[i];
#endif
  }
}

}  // namespace jaxgpu::cpu::scan::selective

template <class T>
struct jaxgpu::selective::Elementary<jaxgpu::cpu::Lanes<T>> {
  using L = cpu::Lanes<T>;
  static constexpr double kLogBase = sizeof(T) == 4 ? M_LN2 : 1;

  static JAXGPU_INLINE L power(L x) {
    if constexpr (sizeof(T) == 4) {
      L one[] = {x};
      cpu::scan::selective::raise_two(one);
      return one[0];
    } else {
      return cpu::scan::tree::exp_of(x);
    }
  }
  static JAXGPU_INLINE L softplus(L x) {
    return chosen(x > L(0), x, L(0)) + log_one_plus(decayed(x));
  }
  static JAXGPU_INLINE L sigmoid(L x) {
    const L small = decayed(x);
    return chosen(x > L(0), L(1), small).v / (L(1) + small).v;
  }

 private:
  static JAXGPU_INLINE L decayed(L x) { return exponential(-cpu::scan::tree::magnitude(x)); }
};

namespace jaxgpu::cpu::scan::selective {

using jaxgpu::selective::Elementary;
using jaxgpu::selective::kCheckpointSteps;
using jaxgpu::selective::silu;
using jaxgpu::selective::step_size;
using jaxgpu::selective::variable;

// Replaces each of the numbers by its `Elementary::power`.
template <class N, int Count>
JAXGPU_INLINE void raise(N (&x)[Count]) {
  if constexpr (std::is_same_v<N, Lanes<float>>) {
    raise_two(x);
  } else {
    JAXGPU_UNROLL
    for (int i = 0; i < Count; ++i) x[i] = Elementary<N>::power(x[i]);
  }
}

// Takes Count consecutive vectors, and returns one in which lane i holds a part of the sum of
// vector i % Count. By default, lane i therefore holds the whole sum of vector i.
template <class T, int Count = Lanes<T>::kCount>
JAXGPU_INLINE Lanes<T> lane_sums(const T* vectors) {
  constexpr int kLanes = Lanes<T>::kCount, kNear = 16 / int(sizeof(T)), kHalf = Count / 2;
  if constexpr (Count == 1) {
    return Lanes<T>::load(vectors);
  } else {
    constexpr int kSpan = Count <= kNear ? kNear : kLanes;
    const Lanes<T> a = lane_sums<T, kHalf>(vectors);
    const Lanes<T> b = lane_sums<T, kHalf>(vectors + kHalf * kLanes);
    return shuffled<Zip<kHalf, kSpan, false>>(a, b) + shuffled<Zip<kHalf, kSpan, true>>(a, b);
  }
}

// Writes the sum of each of `count` vectors. It rounds `count` up to a whole vector of sums.
template <class T>
JAXGPU_NO_INLINE void sum_each_vector(const T* vectors, i64 count, T* sums) {
  constexpr i64 kLanes = Lanes<T>::kCount;
  for (i64 i = 0; i < count; i += kLanes) lane_sums(vectors + i * kLanes).store(sums + i);
}

// Adds `count` terms to as many sums. It rounds `count` up to a whole vector.
template <class T>
void add_to(T* sums, const T* terms, i64 count) {
  using L = Lanes<T>;
  for (i64 i = 0; i < count; i += L::kCount) {
    (L::load(sums + i) + L::load(terms + i)).store(sums + i);
  }
}

}  // namespace jaxgpu::cpu::scan::selective
