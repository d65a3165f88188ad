// This file has the scalar operations of compiled combines. All but three are those of `op`.
#pragma once

#include "cuda/branchless.cuh"

namespace jaxgpu::in_combine {

using namespace op;

// The slow path of CUDA's division would cut a solve into blocks that cannot overlap.
template <class T>
JAXGPU_INLINE T div(T a, T b) {
  if constexpr (is_same<T, float>)
    return branchless::div(a, b);
  else
    return op::div(a, b);
}

// Returns exp(x) in two instructions in place of eight, and flushes a subnormal result to zero.
// The product adds an error of half an ulp of x, so x must carry a rounding error of that size
// already. The terms of a product in the log semiring do, since they are (a + b) - largest.
JAXGPU_INLINE float exp_of_rounded(float x) {
  float power = x * float(1 / kLogOfTwo);
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
  return power;
#else
  return branchless::flushed(op::exp2(power));
#endif
}

// Returns log(x) in two instructions in place of about 24, for an x that is not subnormal. Near 1
// the absolute error is up to 2e-7, so x must carry a relative error of that size already, as a sum
// of exponentials does.
JAXGPU_INLINE float log_of_rounded(float x) {
#ifdef __CUDA_ARCH__
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x * float(kLogOfTwo);
#else
  return op::log(branchless::flushed(x));
#endif
}

}  // namespace jaxgpu::in_combine
