// This file computes exponentials and logarithms of vectors over the whole range of floats. As in
// XLA, a subnormal operand or result counts as zero.
#pragma once

#include "cpu/scan/exp_log.h"

namespace jaxgpu::cpu::scan::tree {

template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

template <class T>
JAXGPU_INLINE Lanes<T> magnitude(Lanes<T> x) {
  using B = FloatBits<T>;
  return B::number(B::bits(x) & ~B::bits(Lanes<T>(-0.0)));
}

template <class T>
JAXGPU_INLINE Lanes<T> with_sign_of(Lanes<T> size, Lanes<T> x) {
  using B = FloatBits<T>;
  return B::number(B::bits(size) | (B::bits(x) & B::bits(Lanes<T>(-0.0))));
}

template <class T>
JAXGPU_INLINE Lanes<T> exp_of(Lanes<T> x) {
  using L = Lanes<T>;
  // Near overflow, the power of two in `exponential` would be infinite before the result is.
  constexpr double kHighest = std::numeric_limits<T>::max_exponent * FloatBits<T>::kLog2;
  const auto is_large = x > L(kHighest - 1);
  const L y = exponential(chosen(is_large, x - L(1), x));
  return chosen(is_large, chosen(x > L(kHighest + 0.25), L(kInfinity<T>), y * L(M_E)), y);
}

template <class T>
JAXGPU_INLINE Lanes<T> expm1_of(Lanes<T> x) {
  using L = Lanes<T>;
  const L near_zero = x * exponential_series<1, (FloatBits<T>::kSingle ? 11 : 19)>(x);
  return chosen(L(1) > magnitude(x), near_zero, exp_of(x) - L(1));
}

template <class T>
JAXGPU_INLINE Lanes<T> tanh_of(Lanes<T> x) {
  using L = Lanes<T>;
  const L size = magnitude(x), rise = expm1_of(size + size);
  return with_sign_of(chosen(size > L(20), L(1), L(rise.v / (rise + L(2)).v)), x);
}

template <class T>
JAXGPU_INLINE Lanes<T> log_of(Lanes<T> x) {
  using B = FloatBits<T>;
  using L = Lanes<T>;
  // The exponent is biased, so that a logical shift finds it.
  const auto one = B::bits(L(1));
  const auto exponent = (B::bits(x) + (one - B::bits(L(B::kRootOfHalf)))) >> B::kFraction;
  const L n =
      B::number(B::bits(L(B::kRounder)) + exponent - (one >> B::kFraction)) - L(B::kRounder);
  const L y = reduced_log(n, B::number(B::bits(x) + one - (exponent << B::kFraction)) - L(1));
  const L tiny(std::numeric_limits<T>::min()), nan(std::numeric_limits<T>::quiet_NaN());
  return chosen(x >= tiny, chosen(x == L(kInfinity<T>), x, y),
                chosen(x > -tiny, L(-kInfinity<T>), nan));
}

// The quotient makes up for the rounding of 1 + x.
template <class T>
JAXGPU_INLINE Lanes<T> log1p_of(Lanes<T> x) {
  using L = Lanes<T>;
  const L sum = L(1) + x, y = log_of(sum), lost = (x - (sum - L(1))).v / sum.v;
  return chosen(sum == L(1), x, chosen(L(kInfinity<T>) > magnitude(y), y + lost, y));
}

}  // namespace jaxgpu::cpu::scan::tree
