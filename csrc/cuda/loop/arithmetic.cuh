// This file gives compiled loops sums and products that the compiler never contracts.
//
// Two phases or two kernels of a loop may compute the same number, and then compare it with a copy
// of itself, as the derivative of `maximum` does. Left to itself, the compiler would fuse a product
// into a sum in one place and not in the other. The generated code says where it wants an `fma`.
#pragma once

#include "cuda/branchless.cuh"

namespace jaxgpu::as_written {

using namespace branchless;

#ifdef __CUDA_ARCH__
#define JAXGPU_AS_WRITTEN(name, on_float, on_double)                    \
  template <class T>                                                    \
  JAXGPU_INLINE T name(T a, T b) {                                      \
    return op::name(a, b);                                              \
  }                                                                     \
  JAXGPU_INLINE float name(float a, float b) { return on_float(a, b); } \
  JAXGPU_INLINE double name(double a, double b) { return on_double(a, b); }

JAXGPU_AS_WRITTEN(add, __fadd_rn, __dadd_rn)
JAXGPU_AS_WRITTEN(sub, __fsub_rn, __dsub_rn)
JAXGPU_AS_WRITTEN(mul, __fmul_rn, __dmul_rn)

#undef JAXGPU_AS_WRITTEN
#else
using op::add, op::mul, op::sub;
#endif

JAXGPU_INLINE float fma(float a, float b, float c) { return ::fmaf(a, b, c); }
JAXGPU_INLINE double fma(double a, double b, double c) { return ::fma(a, b, c); }

// A complex product ends in an `fma`, so no later sum can be contracted with it.
template <class T>
JAXGPU_INLINE Complex<T> mul(Complex<T> a, Complex<T> b) {
  return {fma(a.re, b.re, -mul(a.im, b.im)), fma(a.re, b.im, mul(a.im, b.re))};
}

}  // namespace jaxgpu::as_written
