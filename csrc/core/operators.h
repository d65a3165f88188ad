// This file defines the operators of the built-in scans, for both the GPU and the CPU.
//
// An operator names a trivially copyable `State` and gives an associative
// `combine(earlier, later)`. It needs no identity and need not commute. `kCost` is about how many
// instructions a combine takes, by which the CPU's kernels choose their loops. The operators of the
// cumulative functions also turn a `Number` into a state and back.
//
// A number may be a CPU's vector of numbers, so no operator branches on a value. cpu/scan/
// overloads `chosen`, `extreme`, `exponential` and `log_one_plus` for vectors. Products of floats
// also need the gains of gains.h.
#pragma once

#include "core/complex.h"

namespace jaxgpu {

// Converts `x` to a type whose arithmetic wraps round, as JAX's does. Signed overflow is undefined
// in C++, and even a u16 is promoted to a signed type.
template <class T>
JAXGPU_INLINE T wrapping(T x) {
  return x;
}
JAXGPU_INLINE u32 wrapping(u16 x) { return x; }
JAXGPU_INLINE u32 wrapping(i32 x) { return u32(x); }
JAXGPU_INLINE u64 wrapping(i64 x) { return u64(x); }

template <class T>
JAXGPU_INLINE T plus(T a, T b) {
  return T(wrapping(a) + wrapping(b));
}

template <class T>
JAXGPU_INLINE T times(T a, T b) {
  return T(wrapping(a) * wrapping(b));
}

JAXGPU_INLINE bool times(bool a, bool b) { return a && b; }

template <class T>
JAXGPU_INLINE T chosen(bool which, T if_true, T if_false) {
  return which ? if_true : if_false;
}

// OnNumbers is the base of the operators whose state is just a number.
template <class T>
struct OnNumbers {
  static constexpr int kCost = 1;
  using Number = T;
  using State = T;
  static JAXGPU_INLINE State state(Number x) { return x; }
  static JAXGPU_INLINE Number number(State x) { return x; }
};

template <class T>
struct Sum : OnNumbers<T> {
  static JAXGPU_INLINE T combine(T earlier, T later) { return plus(earlier, later); }
};

template <class T>
struct Product : OnNumbers<T> {
  static JAXGPU_INLINE T combine(T earlier, T later) { return times(earlier, later); }
};

// Returns the maximum or the minimum. As in JAX, a NaN on either side wins, and -0 is below 0.
template <bool Highest, class T>
JAXGPU_INLINE T extreme(T a, T b) {
  if constexpr (T(0.5) > T(0) && T(0.5) < T(1)) {  // Only a float passes this test.
    if (a == b) return bool(signbit(b)) == Highest ? a : b;
    if (a != a) return a;
  }
  return (Highest ? a > b : a < b) ? a : b;
}

#if __CUDA_ARCH__ >= 800
template <bool Highest>
JAXGPU_INLINE float extreme(float a, float b) {
  if constexpr (Highest) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  } else {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  }
  return a;
}
#endif

template <class T>
struct Maximum : OnNumbers<T> {
  static JAXGPU_INLINE T combine(T earlier, T later) { return extreme<true>(earlier, later); }
};

template <class T>
struct Minimum : OnNumbers<T> {
  static JAXGPU_INLINE T combine(T earlier, T later) { return extreme<false>(earlier, later); }
};

JAXGPU_INLINE float exponential(float x) { return expf(x); }
JAXGPU_INLINE double exponential(double x) { return exp(x); }
JAXGPU_INLINE float log_one_plus(float x) { return log1pf(x); }
JAXGPU_INLINE double log_one_plus(double x) { return log1p(x); }

// A state stands for log(exp(peak) * (1 + rest)), so combining takes one exponential and no
// logarithm, and terms far below the peak still count.
template <class T>
struct LogSumExp {
  static constexpr int kCost = 25;
  using Number = T;
  struct State {
    T peak, rest;
  };
  static JAXGPU_INLINE State state(Number x) { return {x, T(0)}; }
  static JAXGPU_INLINE Number number(State x) { return x.peak + log_one_plus(x.rest); }
  static JAXGPU_INLINE State combine(State earlier, State later) {
    auto rises = later.peak > earlier.peak;
    State high = chosen(rises, later, earlier), low = chosen(rises, earlier, later);
    // Equal peaks may be infinite, and their difference would then be NaN.
    T gap = chosen(low.peak == high.peak, T(0), low.peak - high.peak);
    return {high.peak, high.rest + (T(1) + low.rest) * exponential(gap)};
  }
};

// A state is the map h -> gate * h + term.
template <class T>
struct Affine {
  static constexpr int kCost = 2;
  struct State {
    T gate, term;
  };
  static JAXGPU_INLINE State combine(State earlier, State later) {
    return {times(later.gate, earlier.gate), plus(times(later.gate, earlier.term), later.term)};
  }
};

}  // namespace jaxgpu
