// A gain is the product of many gates. A plain float will not do for one, for two reasons.
//
// First, the product can overflow or underflow while every state that it leads to is an ordinary
// number. A gain is therefore a mantissa near 1, with its exponent kept apart.
//
// Second, equal gates make equal rounding errors in every chunk of a line, and those errors add up
// where a loop's errors cancel. The mantissa is therefore more precise than a gate.
//
// As in operators.h, a number may be a CPU's vector of numbers.
#pragma once

#include "core/convert.h"
#include "core/operators.h"

namespace jaxgpu {

// Exponents reads the exponent field of a float, and makes powers of two. cpu/scan/gains.h
// specialises it for vectors.
template <class R>
struct Exponents;

template <>
struct Exponents<double> {
  using Integer = i32;
  static constexpr int kDigits = 53;
  static constexpr int kMost = 1022;  // 2^kMost and its inverse are normal numbers.

  static JAXGPU_INLINE Integer of(double x) {
    return i32(same_bits<u64>(x) >> 52 & 0x7ff) - (kMost + 1);
  }
  static JAXGPU_INLINE double power(Integer k) {
    return same_bits<double>(u64(k + (kMost + 1)) << 52);
  }
};

template <class R>
struct Exponents<Complex<R>> : Exponents<R> {
  static JAXGPU_INLINE auto of(const Complex<R>& x) {
    return extreme<true>(Exponents<R>::of(x.re), Exponents<R>::of(x.im));
  }
};

// Exponents stop here, so that their sums cannot wrap round.
constexpr int kMostExponent = 1 << 29;

template <class Integer>
JAXGPU_INLINE Integer clamped(Integer k, int most) {
  return extreme<true>(extreme<false>(k, Integer(most)), Integer(-most));
}

// Returns the k for which x / 2^k is near 1. Zero, infinity and NaN get some k too, and dividing
// by that power leaves them as they are.
template <class N>
JAXGPU_INLINE auto exponent_of(const N& x) {
  return clamped(Exponents<N>::of(x), Exponents<N>::kMost);
}

// Returns x * 2^k, for any k from -kMost to kMost.
template <class R, class Integer>
JAXGPU_INLINE R times_power(R x, Integer k) {
  return x * Exponents<R>::power(k);
}

template <class R, class Integer>
JAXGPU_INLINE Complex<R> times_power(const Complex<R>& x, Integer k) {
  return {times_power(x.re, k), times_power(x.im, k)};
}

JAXGPU_INLINE double magnitude(double x) { return fabs(x); }

// Returns `x + error`, where the error is small beside `x`. The error is NaN beside an infinity,
// and adding it would take the sign from a zero, so it is dropped in those cases.
template <class R>
JAXGPU_INLINE R corrected(R x, R error) {
  R sum = x + error;
  return chosen(magnitude(sum) > R(0), sum, x);
}

template <class R>
JAXGPU_INLINE Complex<R> corrected(const Complex<R>& x, const Complex<R>& error) {
  return {corrected(x.re, error.re), corrected(x.im, error.im)};
}

// Rounds `x`, which is under 2, to so few bits that the product of two such numbers is exact, even
// if they are complex. A zero keeps its sign.
template <class R>
JAXGPU_INLINE R leading_bits(R x) {
  constexpr int kDigits = Exponents<R>::kDigits, kKept = (kDigits - 3) / 2;
  R rounder(1.5 * double(i64(1) << (kDigits - 1 - kKept)));
  return chosen(x == R(0), x, (x + rounder) - rounder);
}

template <class R>
JAXGPU_INLINE Complex<R> leading_bits(const Complex<R>& x) {
  return {leading_bits(x.re), leading_bits(x.im)};
}

// A Gain is the number (head + tail) * 2^exponent. The head is so short that the product of two
// heads is exact, with or without fused multiply-adds. That gives a Gain half as many digits again
// as an N has.
template <class N>
struct Gain {
  using Integer = typename Exponents<N>::Integer;

  N head, tail;
  Integer exponent;

  static JAXGPU_INLINE Gain of(const N& gate) {
    Integer k = exponent_of(gate);
    N mantissa = times_power(gate, -k), leading = leading_bits(mantissa);
    return {leading, mantissa - leading, k};
  }

  JAXGPU_INLINE Gain times(const Gain& other) const {
    N exact = head * other.head, rest = head * other.tail + tail * (other.head + other.tail);
    N sum = corrected(exact, rest);
    Integer k = exponent_of(sum);
    N leading = leading_bits(times_power(sum, -k));
    return {leading, times_power(exact, -k) - leading + times_power(rest, -k),
            clamped(exponent + other.exponent + k, kMostExponent)};
  }

  JAXGPU_INLINE Gain extended(const N& gate) const { return times(of(gate)); }
  JAXGPU_INLINE Gain normalised() const { return *this; }

  // `rounded` returns the mantissa alone, and `value` returns the whole number.
  JAXGPU_INLINE N rounded() const { return corrected(head, tail); }
  JAXGPU_INLINE N value() const { return scaled_back(rounded(), exponent); }

  // Returns this gain times `state`. It leaves the range of floats only if that product does.
  JAXGPU_INLINE N applied(const N& state) const {
    Integer k = exponent_of(state);
    N mantissa = times_power(state, -k);
    return scaled_back(corrected(head * mantissa, tail * mantissa), exponent + k);
  }

 private:
  static JAXGPU_INLINE N scaled_back(const N& mantissa, Integer k) {
    Integer first = clamped(k, Exponents<N>::kMost);
    return times_power(times_power(mantissa, first), clamped(k - first, Exponents<N>::kMost));
  }
};

// A DoubleGain is the Gain of one single-precision number, for which a Double is both the cheaper
// mantissa and the more precise. A Double also has the range to leave a product as it is, until
// `normalised` brings it near 1 again. That range holds a product of eight real gates, of seven
// complex ones, or of 256 normalised gains.
template <class Single, class Double>
struct DoubleGain {
  // The mantissa is stored as words, since the alignment of a Double would pad a state.
  u32 words[sizeof(Double) / 4];
  i32 exponent;

  // The mantissa is the gate divided by 16, so that a product of eight of the largest gates still
  // leaves room to multiply by a normalised gain.
  static JAXGPU_INLINE Gain<Single> of(Single gate) {
    return made(times_power(convert<Double>(gate), -4), 4);
  }

  JAXGPU_INLINE Gain<Single> times(const DoubleGain& other) const {
    return made(mantissa() * other.mantissa(), clamped(exponent + other.exponent, kMostExponent));
  }

  JAXGPU_INLINE Gain<Single> extended(Single gate) const {
    return made(mantissa() * convert<Double>(gate), exponent);
  }

  JAXGPU_INLINE Gain<Single> normalised() const {
    const i32 k = exponent_of(mantissa());
    return made(times_power(mantissa(), -k), exponent + k);
  }

  // Returns the same gain, with room for as many more gates as a new gain has.
  JAXGPU_INLINE Gain<Single> with_headroom() const {
    return normalised().times(of(convert<Single>(1)));
  }

  JAXGPU_INLINE Single rounded() const { return convert<Single>(mantissa()); }
  JAXGPU_INLINE Single value() const { return convert<Single>(scaled_back()); }

  JAXGPU_INLINE Single applied(Single state) const {
    return convert<Single>(scaled_back() * convert<Double>(state));
  }

 private:
  static JAXGPU_INLINE Gain<Single> made(Double number, i32 k) {
    Gain<Single> gain;
    memcpy(gain.words, &number, sizeof number);
    gain.exponent = k;
    return gain;
  }

  JAXGPU_INLINE Double mantissa() const {
    Double result;
    memcpy(&result, words, sizeof result);
    return result;
  }

  // An exponent past these limits overflows or underflows a Single all the same.
  JAXGPU_INLINE Double scaled_back() const {
    return times_power(mantissa(), larger(smaller(exponent, 600), -700));
  }
};

template <>
struct Gain<float> : DoubleGain<float, double> {};

template <>
struct Gain<Complex<float>> : DoubleGain<Complex<float>, Complex<double>> {};

// WithGain is the operator Product or Affine of floats, with a Gain for the product of the gates.
// A single step keeps the state of the Plain operator: `from_step` makes a State of one step, and
// `extended` adds another. Neither `extended` nor `combine` normalises the gain.
template <class Plain>
struct WithGain;

template <class N>
struct WithGain<Product<N>> {
  using State = Gain<N>;

  static JAXGPU_INLINE State from_step(N step) { return State::of(step); }
  static JAXGPU_INLINE State extended(const State& x, N step) { return x.extended(step); }
  static JAXGPU_INLINE State normalised(const State& x) { return x.normalised(); }
  static JAXGPU_INLINE State combine(const State& earlier, const State& later) {
    return earlier.times(later);
  }
};

template <class N>
struct WithGain<Affine<N>> {
  using Step = typename Affine<N>::State;
  struct State {
    Gain<N> gate;
    N term;
  };

  static JAXGPU_INLINE State from_step(Step step) { return {Gain<N>::of(step.gate), step.term}; }
  static JAXGPU_INLINE State extended(const State& x, Step step) {
    return {x.gate.extended(step.gate), step.gate * x.term + step.term};
  }
  static JAXGPU_INLINE State normalised(const State& x) { return {x.gate.normalised(), x.term}; }
  static JAXGPU_INLINE State combine(const State& earlier, const State& later) {
    return {earlier.gate.times(later.gate), later.gate.applied(earlier.term) + later.term};
  }
};

}  // namespace jaxgpu
