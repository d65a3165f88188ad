// This file has the selective scan's elementary functions on a GPU.
//
// The scan is limited by the units that compute exponentials, and by the number of instructions.
// In float32 a gate therefore takes one instruction, and `softplus` needs no logarithm.
#pragma once

#include "core/selective.h"
#include "cuda/branchless.cuh"

namespace jaxgpu::selective {

template <>
struct Elementary<float> {
  static constexpr double kLogBase = op::kLogOfTwo;

  // CUDA's expf ends in the same instruction. A subnormal result becomes zero.
  static JAXGPU_INLINE float power(float x) {
#ifdef __CUDA_ARCH__
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return branchless::flushed(exp2f(x));
#endif
  }

  static JAXGPU_INLINE float softplus(float x) {
    return log1p_of_fraction(power(fabsf(x) * float(-1 / kLogBase))) + fmaxf(x, 0.0f);
  }

  static JAXGPU_INLINE float sigmoid(float x) {
    return branchless::flushing_reciprocal(1 + power(x * float(-1 / kLogBase)));
  }
};

template <>
struct Elementary<double> {
  static constexpr double kLogBase = 1;

  static JAXGPU_INLINE double power(double x) { return op::exp(x); }
  static JAXGPU_INLINE double softplus(double x) {
    return op::log1p(op::exp(-fabs(x))) + fmax(x, 0.0);
  }
  static JAXGPU_INLINE double sigmoid(double x) { return op::logistic(x); }
};

// Just below 1, the GPU's powers of two are low by 1.5e-8 on average, which a state would collect
// at every step. The offset halves the worst bias, takes no instruction, and leaves 2^0 at 1.
template <class R, class N>
JAXGPU_INLINE N gate_of(N dt, N rate) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(R) == 4) return Elementary<N>::power(dt * rate + N(2e-8f));
#endif
  return Elementary<N>::power(dt * rate);
}

template <class T>
JAXGPU_INLINE T minus_infinity() {
  return same_bits<float>(0xff800000u);
}

// Returns a b + c. Left to itself, the compiler could fuse the product within c instead.
JAXGPU_INLINE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
JAXGPU_INLINE double multiply_add(double a, double b, double c) { return fma(a, b, c); }

template <class T>
JAXGPU_INLINE Dual<T> multiply_add(Dual<T> a, Dual<T> b, Dual<T> c) {
  return {multiply_add(a.value, b.value, c.value),
          multiply_add(a.value, b.tangent, multiply_add(a.tangent, b.value, c.tangent))};
}

template <class T>
JAXGPU_INLINE T& value_of(T& x) {
  return x;
}

template <class T>
JAXGPU_INLINE T& value_of(Dual<T>& x) {
  return x.value;
}

template <class T>
JAXGPU_INLINE bool is_zero(T x) {
  return x == 0;
}

template <class T>
JAXGPU_INLINE bool is_zero(Dual<T> x) {
  return x.value == 0 && x.tangent == 0;
}

}  // namespace jaxgpu::selective
