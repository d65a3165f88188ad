// This file computes roots of unity from exact phases, where a table of them would be too long.
//
// A *phase* is a fraction of a turn in 64-bit fixed point, so whole turns drop out as the integers
// wrap round. Its top bits pick the nearest right angle, and Taylor series give the rest.
#pragma once

#include "core/roots.h"
#include "cuda/intrinsics.cuh"

namespace jaxgpu::fft {

// Returns the coefficient of x^power in the cosine or the sine of x right angles.
constexpr Precise taylor_term(int power) {
  const Precise right_angle{0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54};
  Precise term{1, 0};
  for (int i = 1; i <= power; ++i) term = term * right_angle / (i % 2 ? i : -i);
  return term;
}

// Returns the sum of that series from x^Power on, divided by x^Power. It is exact to T's precision
// while x is at most one half.
template <int Power, class T>
JAXGPU_INLINE T taylor_series([[maybe_unused]] T square) {
  constexpr T kTerm = T(taylor_term(Power).high);
  if constexpr (Power >= (sizeof(T) == 4 ? 9 : 16)) {
    return kTerm;
  } else {
    return ::fma(taylor_series<Power + 2>(square), square, kTerm);
  }
}

// Returns exp(-2 pi i phase / 2^64). Single precision needs only the top half of the phase.
template <class T>
JAXGPU_INLINE Complex<T> root_at(u64 phase) {
  const u32 top = u32(phase >> 32), quadrant = top + (1u << 29);
  const T x = sizeof(T) == 4 ? T(i32(top << 2)) * T(0x1p-32) : T(i64(phase << 2)) * T(0x1p-64);
  const T square = x * x, cosine = taylor_series<0>(square);
  // The sine's first term is the largest, so its coefficient has two parts.
  constexpr Precise kFirst = taylor_term(1);
  constexpr T kHigh = T(kFirst.high), kLow = T(kFirst.high - kHigh + kFirst.low);
  const T sine = ::fma(x, kHigh, x * ::fma(taylor_series<3>(square), square, kLow));
  const Complex<T> first{cosine, -sine}, root = quadrant & 1u << 30 ? times_minus_i(first) : first;
  return quadrant >> 31 ? Complex<T>{-root.re, -root.im} : root;
}

// A PhaseStep is a phase with 64 more bits, so that even its largest multiples stay exact.
struct PhaseStep {
  u64 high, low;

  // Returns the phase of `count` steps, with as many right bits as `root_at<T>` reads.
  template <class T>
  JAXGPU_INLINE u64 times(u64 count) const {
    return count * high + (sizeof(T) == 4 ? (count >> 32) * (low >> 32) : high_product(count, low));
  }
};

}  // namespace jaxgpu::fft
