// This file defines dual numbers, which turn code for a function into code for its derivative. That
// is forward-mode automatic differentiation.
#pragma once

#include "core/types.h"

namespace jaxgpu {

// T is a number or a SIMD vector of numbers.
template <class T>
struct Dual {
  T value, tangent;

  Dual() = default;
  JAXGPU_INLINE Dual(T own_value, T own_tangent) : value(own_value), tangent(own_tangent) {}
  JAXGPU_INLINE explicit Dual(double constant) : value(T(constant)), tangent(T(0)) {}

  friend JAXGPU_INLINE Dual operator+(Dual a, Dual b) {
    return {a.value + b.value, a.tangent + b.tangent};
  }
  friend JAXGPU_INLINE Dual operator*(Dual a, Dual b) {
    return {a.value * b.value, a.tangent * b.value + a.value * b.tangent};
  }
  friend JAXGPU_INLINE Dual operator*(Dual a, T b) { return {a.value * b, a.tangent * b}; }
};

}  // namespace jaxgpu
