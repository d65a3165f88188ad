// This file has the scalar operations of compiled combines. All but two are those of `op`.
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

}  // namespace jaxgpu::in_combine
