// This file has the selective scan's elementary functions, in which it spends most of its time.
//
// Doubles use the functions that the other scans do. Floats have shorter polynomials, with relative
// errors of about 2e-7, and evaluate them on several vectors at once.
#pragma once

#include <functional>

#include "core/selective.h"
#include "cpu/scan/tree/elementary.h"

namespace jaxgpu::cpu::scan::selective {

// A Bundle is several vectors of floats that take each operation together. A processor cannot look
// far enough ahead to overlap their long chains of instructions by itself.
template <int Count>
struct Bundle {
  using L = Lanes<float>;
  static constexpr int kCount = Count * L::kCount;
  L of[Count];

  Bundle() = default;
  JAXGPU_INLINE explicit Bundle(double x) {
    JAXGPU_UNROLL
    for (int i = 0; i < Count; ++i) of[i] = L(x);
  }

  static JAXGPU_INLINE Bundle load(const float* from) {
    Bundle x;
    JAXGPU_UNROLL
    for (int i = 0; i < Count; ++i) x.of[i] = L::load(from + i * L::kCount);
    return x;
  }
  JAXGPU_INLINE void store(float* to) const {
    JAXGPU_UNROLL
    for (int i = 0; i < Count; ++i) of[i].store(to + i * L::kCount);
  }

  // Applies a function to the corresponding vectors of some bundles.
  template <class Function, class... Bundles>
  static JAXGPU_INLINE Bundle map(Function function, const Bundles&... operands) {
    Bundle result;
    JAXGPU_UNROLL
    for (int i = 0; i < Count; ++i) result.of[i] = function(operands.of[i]...);
    return result;
  }

  friend JAXGPU_INLINE Bundle operator+(Bundle a, Bundle b) { return map(std::plus(), a, b); }
  friend JAXGPU_INLINE Bundle operator-(Bundle a, Bundle b) { return map(std::minus(), a, b); }
  friend JAXGPU_INLINE Bundle operator*(Bundle a, Bundle b) { return map(std::multiplies(), a, b); }
};

// Returns a b + c. If c is a product too, a compiler could fuse either product with the sum. This
// fuses a b, so that a recurrence waits for one instruction at each step and not for two.
template <class N>
JAXGPU_INLINE N multiply_add(N a, N b, N c) {
#if defined(__AVX512F__) && !defined(JAXGPU_VECTOR_BYTES)
  if constexpr (std::is_same_v<N, Lanes<float>>) return _mm512_fmadd_ps(a.v, b.v, c.v);
#elif defined(__AVX2__) && !defined(JAXGPU_VECTOR_BYTES)
  if constexpr (std::is_same_v<N, Lanes<float>>) return _mm256_fmadd_ps(a.v, b.v, c.v);
#endif
  return a * b + c;
}

// Returns x or the limit, whichever is higher, or else whichever is lower. A NaN stays.
template <bool Higher>
JAXGPU_INLINE Lanes<float> limited(Lanes<float> x, float limit) {
  const Lanes<float> bound(limit);
#if defined(__AVX2__) && !defined(__AVX512F__) && !defined(JAXGPU_VECTOR_BYTES)
  return Higher ? _mm256_max_ps(bound.v, x.v) : _mm256_min_ps(bound.v, x.v);
#else
  return chosen(Higher ? bound > x : x > bound, bound, x);
#endif
}

template <int Count>
class FloatFunctions {
  using L = Lanes<float>;
  using N = Bundle<Count>;
  using B = FloatBits<float>;

 public:
  static constexpr double kLogBase = M_LN2;

  static JAXGPU_INLINE N power(N x) {
#if defined(__AVX512F__) && !defined(JAXGPU_VECTOR_BYTES)
    // An infinity leaves a rest of 0.
    const N rest = N::map([](L a) -> L { return _mm512_reduce_ps(a.v, _MM_FROUND_NO_EXC); }, x);
    const N whole = x - rest;
    return N::map([](L a, L n) -> L { return _mm512_maskz_scalef_ps(0xffff, a.v, n.v); },
                  polynomial(kPowerTerms, rest), whole);
#else
    // The polynomial is doubled and the power of two halved, so that it overflows only if the
    // result does. The two limits then give the exponents of zero and infinity, so a result
    // below 2^-125.5 is zero.
    x = N::map([](L a) { return limited<false>(limited<true>(a, -126), 129); }, x);
    const N rounder(B::kRounder + 126), rounded = x + rounder;
    return polynomial(kPowerTerms, x - (rounded - rounder), 2) * with_exponent(rounded);
#endif
  }

  static JAXGPU_INLINE N softplus(N x) {
    return jaxgpu::selective::log1p_of_fraction(decayed(x)) +
           N::map([](L a) { return limited<true>(a, 0); }, x);
  }

  static JAXGPU_INLINE N sigmoid(N x) {
    return N::map(
        [](L a, L small) -> L { return chosen(a > L(0), L(1), small).v / (L(1) + small).v; }, x,
        decayed(x));
  }

 private:
  // This is the minimax polynomial for 2^x from -1/2 to 1/2, among those that are exact at 0. The
  // highest term comes first.
  static constexpr float kPowerTerms[] = {0x1.5bba14p-10f, 0x1.3cea88p-7f, 0x1.c6b752p-5f,
                                          0x1.ebf9bcp-3f,  0x1.62e42ap-1f, 1};

  template <int Terms>
  static JAXGPU_INLINE N polynomial(const float (&terms)[Terms], N x, float scale = 1) {
    N sum(scale * terms[0]);
    JAXGPU_UNROLL
    for (int i = 1; i < Terms; ++i) sum = sum * x + N(scale * terms[i]);
    return sum;
  }

  // Returns the powers of two whose biased exponents are the lowest bits of some numbers.
  static JAXGPU_INLINE N with_exponent(N rounded) {
    return N::map([](L a) { return B::number(B::bits(a) << B::kFraction); }, rounded);
  }

  // Returns exp(-|x|). Scaling x for `power` would round it, and lose digits of a small result.
  static JAXGPU_INLINE N decayed(N x) {
    x = N::map([](L a) { return limited<true>(tree::with_sign_of(a, L(-1)), -88); }, x);
    const N rounder(B::kRounder + 127), rounded = x * N(M_LOG2E) + rounder, n = rounded - rounder;
    const N rest = x - n * N(B::kLog2) - n * N(B::kLog2Rest);
    return polynomial(kPowerTerms, rest * N(M_LOG2E)) * with_exponent(rounded);
  }
};

}  // namespace jaxgpu::cpu::scan::selective

namespace jaxgpu::selective {

template <int Count>
struct Elementary<cpu::scan::selective::Bundle<Count>>
    : cpu::scan::selective::FloatFunctions<Count> {};

template <>
struct Elementary<cpu::Lanes<float>> {
  using L = cpu::Lanes<float>;
  using One = cpu::scan::selective::Bundle<1>;
  static constexpr double kLogBase = Elementary<One>::kLogBase;

  static JAXGPU_INLINE L power(L x) { return Elementary<One>::power(bundled(x)).of[0]; }
  static JAXGPU_INLINE L softplus(L x) { return Elementary<One>::softplus(bundled(x)).of[0]; }
  static JAXGPU_INLINE L sigmoid(L x) { return Elementary<One>::sigmoid(bundled(x)).of[0]; }

 private:
  static JAXGPU_INLINE One bundled(L x) {
    One one;
    one.of[0] = x;
    return one;
  }
};

template <>
struct Elementary<cpu::Lanes<double>> {
  using L = cpu::Lanes<double>;
  static constexpr double kLogBase = 1;

  static JAXGPU_INLINE L power(L x) { return cpu::scan::tree::exp_of(x); }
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

}  // namespace jaxgpu::selective

namespace jaxgpu::cpu::scan::selective {

using jaxgpu::selective::Elementary;
using jaxgpu::selective::kCheckpointSteps;
using jaxgpu::selective::silu;
using jaxgpu::selective::step_size;
using jaxgpu::selective::variable;

// This many vectors of floats make a bundle. More would not fit the registers of AVX2.
constexpr int kBundled = 4;

// A loop of elementary functions takes this much of a matrix at a time.
template <class T>
using Stretch = std::conditional_t<sizeof(T) == 4, Bundle<kBundled>, Lanes<T>>;

// Replaces each of the numbers by its power.
template <class N, int Count>
JAXGPU_INLINE void raise(N (&x)[Count]) {
  if constexpr (Count == 1) {
    x[0] = Elementary<N>::power(x[0]);
  } else {
    Bundle<Count> all;
    JAXGPU_UNROLL
    for (int i = 0; i < Count; ++i) all.of[i] = x[i];
    all = Elementary<Bundle<Count>>::power(all);
    JAXGPU_UNROLL
    for (int i = 0; i < Count; ++i) x[i] = all.of[i];
  }
}

}  // namespace jaxgpu::cpu::scan::selective
