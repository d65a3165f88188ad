// A gain is the product of many gates, held with extra range and precision. This file provides what
// the templates of core/gains.h need to work on vectors, and a fast way to multiply many gates.
#pragma once

#include "core/gains.h"
#include "cpu/scan/exp_log.h"

namespace jaxgpu {

template <class T>
struct Exponents<cpu::Lanes<T>> {
  using Integer = cpu::Lanes<cpu::Word<T>>;
  static constexpr int kDigits = std::numeric_limits<T>::digits;
  static constexpr int kMost = 1 - std::numeric_limits<T>::min_exponent;

  static JAXGPU_INLINE Integer of(cpu::Lanes<T> x) {
    return Integer(Words(B::bits(x) << 1 >> kDigits)) - Integer(kMost + 1);
  }
  static JAXGPU_INLINE cpu::Lanes<T> power(Integer k) {
    return B::number(typename B::Bits((k + Integer(kMost + 1)).v) << B::kFraction);
  }

 private:
  using B = cpu::FloatBits<T>;
  using Words = cpu::Vector<cpu::Word<T>>;
};

namespace cpu {

template <class T>
JAXGPU_INLINE Lanes<T> magnitude(Lanes<T> x) {
  return FloatBits<T>::number(FloatBits<T>::bits(x) & ~FloatBits<T>::bits(Lanes<T>(-0.0)));
}

// Returns the modulus to within a factor of the square root of two.
template <class T>
JAXGPU_INLINE Lanes<T> magnitude(const Complex<Lanes<T>>& x) {
  return magnitude(x.re) + magnitude(x.im);
}

// Returns a * b - c, with one rounding where the instruction set has a fused multiply-add.
template <class T>
JAXGPU_INLINE Lanes<T> multiply_subtract(Lanes<T> a, Lanes<T> b, Lanes<T> c) {
#if defined(__AVX512F__) && !defined(JAXGPU_VECTOR_BYTES)
  if constexpr (sizeof(T) == 4) return Vector<T>(_mm512_fmsub_ps(a.v, b.v, c.v));
  if constexpr (sizeof(T) == 8) return Vector<T>(_mm512_fmsub_pd(a.v, b.v, c.v));
#elif defined(__FMA__) && defined(__AVX2__) && !defined(JAXGPU_VECTOR_BYTES)
  if constexpr (sizeof(T) == 4) return Vector<T>(_mm256_fmsub_ps(a.v, b.v, c.v));
  if constexpr (sizeof(T) == 8) return Vector<T>(_mm256_fmsub_pd(a.v, b.v, c.v));
#else
  return a * b - c;
#endif
}

// Where c is near a * b, only the products with the imaginary part of `a` round.
template <class T>
JAXGPU_INLINE Complex<Lanes<T>> multiply_subtract(const Complex<Lanes<T>>& a,
                                                  const Complex<Lanes<T>>& b,
                                                  const Complex<Lanes<T>>& c) {
  return {multiply_subtract(-a.im, b.im, multiply_subtract(-a.re, b.re, -c.re)),
          multiply_subtract(a.im, b.re, multiply_subtract(-a.re, b.im, -c.im))};
}

template <class T>
using HalfVector = Vector<T, kVectorBytes / 2>;

// Returns the first or the second half of the lanes, as doubles.
JAXGPU_INLINE Lanes<double> in_doubles(Lanes<float> x, int half) {
  HalfVector<float> part;
  memcpy(&part, reinterpret_cast<const char*>(&x) + half * i64(sizeof part), sizeof part);
  return __builtin_convertvector(part, Vector<double>);
}

JAXGPU_INLINE Complex<Lanes<double>> in_doubles(const Complex<Lanes<float>>& x, int half) {
  return {in_doubles(x.re, half), in_doubles(x.im, half)};
}

template <class T, class Half, int... I>
JAXGPU_INLINE Lanes<T> joined(Half low, Half high, std::integer_sequence<int, I...>) {
  return Vector<T>{low[I]..., high[I]...};
}

template <class T>
JAXGPU_INLINE auto narrowed(Lanes<T> first, Lanes<T> second) {
  using Narrow = std::conditional_t<std::is_integral_v<T>, i32, float>;
  auto low = __builtin_convertvector(first.v, HalfVector<Narrow>);
  auto high = __builtin_convertvector(second.v, HalfVector<Narrow>);
  return joined<Narrow>(low, high, std::make_integer_sequence<int, Lanes<T>::kCount>{});
}

JAXGPU_INLINE Complex<Lanes<float>> narrowed(const Complex<Lanes<double>>& first,
                                             const Complex<Lanes<double>>& second) {
  return {narrowed(first.re, second.re), narrowed(first.im, second.im)};
}

// Returns `gain` times `count` gates, which `next()` yields. A product of two Gains is slow, so a
// few gates are multiplied together first. Single-precision gates are multiplied as doubles, as
// they are in a DoubleGain.
template <class N, class Next>
JAXGPU_INLINE Gain<N> with_gates(Gain<N> gain, i64 count, Next next) {
  constexpr bool kSingle = Exponents<N>::kDigits < Exponents<double>::kDigits;
  constexpr i64 kBatch = !kSingle ? 2 : sizeof(N) == kVectorBytes ? 8 : 7;
  for (; count > 0; count -= kBatch) {
    N gate = next();
    if constexpr (kSingle) {
      auto first = in_doubles(gate, 0), second = in_doubles(gate, 1);
      for (i64 i = 1; i < smaller(count, kBatch); ++i) {
        gate = next();
        first = first * in_doubles(gate, 0), second = second * in_doubles(gate, 1);
      }
      Lanes<i64> j = exponent_of(first), k = exponent_of(second);
      first = times_power(first, -j), second = times_power(second, -k);
      N head = leading_bits(narrowed(first, second));
      N tail = narrowed(first - in_doubles(head, 0), second - in_doubles(head, 1));
      gain = gain.times({head, tail, narrowed(j, k)});
    } else {
      Gain<N> first = Gain<N>::of(gate);
      gain = gain.times(count > 1 ? first.extended(next()) : first);
    }
  }
  return gain;
}

}  // namespace cpu
}  // namespace jaxgpu
