// This file computes the roots of unity that butterflies multiply by, correctly rounded to double.
// The roots are compile-time constants, so they fold into the instructions once a butterfly's loops
// are unrolled.
#pragma once

#include "core/complex.h"

namespace jaxgpu {

// A Precise is a double-double number: an unevaluated sum of two doubles, which carries about 106
// bits. It is needed because NVRTC has no long double.
struct Precise {
  double high, low;

  static constexpr Precise sum(double a, double b) {
    const double total = a + b, part = total - a;
    return {total, (a - (total - part)) + (b - part)};
  }
  // Splits a double into two halves of 26 bits, whose products are exact.
  static constexpr Precise halves(double a) {
    const double shifted = a * (0x1p27 + 1), top = shifted - (shifted - a);
    return {top, a - top};
  }

  constexpr Precise operator+(Precise b) const {
    const Precise total = sum(high, b.high);
    return sum(total.high, total.low + (low + b.low));
  }
  constexpr Precise operator*(Precise b) const {
    const Precise x = halves(high), y = halves(b.high);
    const double product = high * b.high;
    const double error =
        x.high * y.high - product + x.high * y.low + x.low * y.high + x.low * y.low;
    return sum(product, error + (high * b.low + low * b.high));
  }
  constexpr Precise operator/(int divisor) const {
    const Precise quotient{high / divisor, 0}, rest = *this + quotient * Precise{-1.0 * divisor, 0};
    return sum(quotient.high, rest.high / divisor);
  }
};

template <int N>
struct HalfCircle {
  double cosine[N / 2 + 1], sine[N / 2 + 1];
};

// Returns the cosine and sine of 2 pi k / N for the upper half of the circle. This function is not
// a constructor, because NVRTC leaves a static object that has a constructor filled with zeros.
template <int N>
constexpr HalfCircle<N> half_circle() {
  const Precise one{1, 0}, minus_one{-1, 0}, zero{0, 0};
  const Precise step = Precise{0x1.921fb54442d18p+2, 0x1.1a62633145c07p-52} / N;
  Precise first[2] = {one, zero}, term = one;
  for (int power = 1; power < 32; ++power) {
    term = term * step / (power % 2 ? power : -power);
    first[power % 2] = first[power % 2] + term;
  }
  HalfCircle<N> half = {};
  Precise c = one, s = zero;
  for (int k = 0; k <= N / 2; ++k) {
    half.cosine[k] = 4 * k == N ? 0 : c.high;
    half.sine[k] = 2 * k == N ? 0 : s.high;
    const Precise next = c * first[0] + s * first[1] * minus_one;
    s = s * first[0] + c * first[1];
    c = next;
  }
  return half;
}

// Returns exp(-2 pi i k / N) for 0 <= k < N.
template <int N>
JAXGPU_INLINE Complex<double> unit_root(int k) {
  static constexpr HalfCircle<N> half = half_circle<N>();
  if (2 * k <= N) return {half.cosine[k], -half.sine[k]};
  return {half.cosine[N - k], half.sine[N - k]};
}

}  // namespace jaxgpu
