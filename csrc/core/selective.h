// This file has the arithmetic of Mamba's selective scan that the GPU and the CPU share.
#pragma once

#include "core/dual.h"

namespace jaxgpu::selective {

// A checkpoint is the state before every tile of this many steps. CHECKPOINT_STEPS in
// jaxgpu/_selective/params.py is the same.
constexpr int kCheckpointSteps = 16;

// Each platform specialises Elementary for its numbers T, with these static members:
//
//   kLogBase       The natural logarithm of the base in which powers are cheapest.
//   power(x)       That base to the power x.
//   softplus(x)    log(1 + exp(x)), which is accurate for every x.
//   sigmoid(x)     1 / (1 + exp(-x)).
template <class T>
struct Elementary;

template <class T>
struct Elementary<Dual<T>> {
  using Plain = Elementary<T>;
  static constexpr double kLogBase = Plain::kLogBase;

  static JAXGPU_INLINE Dual<T> power(Dual<T> x) {
    const T y = Plain::power(x.value);
    return {y, y * T(kLogBase) * x.tangent};
  }
  static JAXGPU_INLINE Dual<T> softplus(Dual<T> x) {
    return {Plain::softplus(x.value), Plain::sigmoid(x.value) * x.tangent};
  }
  static JAXGPU_INLINE Dual<T> sigmoid(Dual<T> x) {
    const T y = Plain::sigmoid(x.value);
    return {y, y * (T(1) - y) * x.tangent};
  }
};

// Returns log(1 + x) in single precision, for x from 0 to 1. The minimax polynomial has a relative
// error of 3e-8.
template <class N>
JAXGPU_INLINE N log1p_of_fraction(N x) {
  constexpr float kTerms[] = {-0.0300657395f, 0.079204455f, -0.137537956f, 0.191536516f,
                              -0.248571634f,  0.33321324f,  -0.499996483f, 1.0f};
  N sum(0.00536481058f);
  JAXGPU_UNROLL
  for (int i = 0; i < 8; ++i) sum = sum * x + N(kTerms[i]);
  return sum * x;
}

// Returns dt, given the sum of delta and its bias.
template <class N>
JAXGPU_INLINE N step_size(N biased, bool softplus) {
  return softplus ? Elementary<N>::softplus(biased) : biased;
}

template <class N>
JAXGPU_INLINE N silu(N z) {
  return z * Elementary<N>::sigmoid(z);
}

// Returns x with a tangent of 1, so that a function of it gives its value and its slope.
template <class T>
JAXGPU_INLINE Dual<T> variable(T x) {
  return {x, T(1)};
}

}  // namespace jaxgpu::selective
