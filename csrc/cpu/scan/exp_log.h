// This file computes exp and log1p on vectors, for the LogSumExp operator and for compiled
// combines. Both use range reduction and a power series, and are accurate to about one unit in the
// last place.
#pragma once

#include <limits>

#include "cpu/scan/lane_masks.h"

namespace jaxgpu::cpu {

template <class T>
struct FloatBits {
  using Bits = Vector<std::make_unsigned_t<Word<T>>>;
  static constexpr bool kSingle = sizeof(T) == 4;
  static constexpr int kFraction = std::numeric_limits<T>::digits - 1;
  // Adding kRounder rounds a number to an integer, and leaves that integer in the lowest bits.
  static constexpr double kRounder = 1.5 * double(1LL << kFraction);
  // These two parts sum to log(2). The product of the first part and any exponent is exact.
  static constexpr double kLog2 = kSingle ? 0x1.62e4p-1 : 0x1.62e42feep-1;
  static constexpr double kLog2Rest = kSingle ? 0x1.7f7d1cf79abcap-20 : 0x1.a39ef35793c76p-33;
  static constexpr double kRootOfHalf = 0x1.6a09e667f3bcdp-1;

  static JAXGPU_INLINE Bits bits(Lanes<T> x) { return Bits(x.v); }
  static JAXGPU_INLINE Lanes<T> number(Bits bits) { return Vector<T>(bits); }
};

constexpr double inverse_factorial(int n) { return n == 0 ? 1 : inverse_factorial(n - 1) / n; }

// Returns the terms of exp(x)'s series from x^First to x^Last, divided by x^First.
template <int First, int Last, class T>
JAXGPU_INLINE Lanes<T> exponential_series(Lanes<T> x) {
  constexpr double kCoefficient = inverse_factorial(First);
  if constexpr (First == Last) {
    return Lanes<T>(kCoefficient);
  } else {
    return exponential_series<First + 1, Last>(x) * x + Lanes<T>(kCoefficient);
  }
}

// Returns exp(x), where that is below 2/3 of the largest float or x is NaN. Subnormal results are
// flushed to zero, as XLA's are.
template <class T>
JAXGPU_INLINE Lanes<T> exponential(Lanes<T> x) {
  using B = FloatBits<T>;
  using L = Lanes<T>;
  L rounded = x * L(0x1.71547652b82fep0) + L(B::kRounder), n = rounded - L(B::kRounder);
  L rest = x - n * L(B::kLog2) - n * L(B::kLog2Rest);
  L power = B::number((B::bits(rounded) << B::kFraction) + B::bits(L(1)));
  L lowest = L((std::numeric_limits<T>::min_exponent - 1) * B::kLog2);
  return chosen(lowest > x, L(0), exponential_series<0, (B::kSingle ? 7 : 13)>(rest) * power);
}

// Returns log(2^n (1 + f)), where 1 + f is within a factor of sqrt(2) of 1. With s = f / (2 + f),
// log(1 + f) is 2 atanh(s).
template <class T>
JAXGPU_INLINE Lanes<T> reduced_log(Lanes<T> n, Lanes<T> f) {
  using B = FloatBits<T>;
  using L = Lanes<T>;
  L s = f.v / (L(2) + f).v, square = s * s, series(0);
  JAXGPU_UNROLL
  for (int k = B::kSingle ? 4 : 10; k > 0; --k) series = (series + L(2.0 / (2 * k + 1))) * square;
  return n * L(B::kLog2) + (f - (s * (f - series) - n * L(B::kLog2Rest)));
}

// Returns log(1 + x), where x is finite and at least 0, or is NaN.
template <class T>
JAXGPU_INLINE Lanes<T> log_one_plus(Lanes<T> x) {
  using B = FloatBits<T>;
  using L = Lanes<T>;
  const auto exponent = (B::bits(L(1) + x) - B::bits(L(B::kRootOfHalf))) >> B::kFraction;
  L n = B::number(B::bits(L(B::kRounder)) + exponent) - L(B::kRounder);
  L scale = B::number(B::bits(L(1)) - (exponent << B::kFraction));
  return reduced_log(n, x * scale + (scale - L(1)));
}

}  // namespace jaxgpu::cpu
