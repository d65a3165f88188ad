// This file implements the primitives of jax.lax on booleans, integers and real floats. Generated
// operators call these functions.
//
// Each function is defined for every input, since kernels also combine states that mean nothing.
#pragma once

#include "core/convert.h"
#include "core/operators.h"

namespace jaxgpu::op {

template <class T, class U>
constexpr bool is_same = false;
template <class T>
constexpr bool is_same<T, T> = true;

template <class T>
constexpr bool is_float = is_same<T, float> || is_same<T, double>;
template <class T>
constexpr bool is_complex = is_same<T, Complex<float>> || is_same<T, Complex<double>>;
template <class T>
constexpr bool is_signed = T(-1) < T(1);
template <class T>
constexpr int width = 8 * sizeof(T);

// Returns an integer's bits, extended with zeros even if the integer is negative.
JAXGPU_INLINE u32 raw_bits(u32 x) { return x; }
JAXGPU_INLINE u64 raw_bits(u64 x) { return x; }
JAXGPU_INLINE u64 raw_bits(i64 x) { return u64(x); }
template <class T>
JAXGPU_INLINE u32 raw_bits(T x) {
  return u32(x) & ~0u >> (32 - width<T>);
}

#define JAXGPU_UNARY(name, on_float, on_double)             \
  JAXGPU_INLINE float name(float x) { return on_float(x); } \
  JAXGPU_INLINE double name(double x) { return on_double(x); }
#define JAXGPU_BINARY(name, on_float, on_double)                        \
  JAXGPU_INLINE float name(float a, float b) { return on_float(a, b); } \
  JAXGPU_INLINE double name(double a, double b) { return on_double(a, b); }
#define JAXGPU_FROM_C(name) JAXGPU_UNARY(name, ::name##f, ::name)

JAXGPU_FROM_C(sqrt)
JAXGPU_FROM_C(cbrt)
JAXGPU_FROM_C(exp)
JAXGPU_FROM_C(exp2)
JAXGPU_FROM_C(expm1)
JAXGPU_FROM_C(log)
JAXGPU_FROM_C(log1p)
JAXGPU_FROM_C(sin)
JAXGPU_FROM_C(cos)
JAXGPU_FROM_C(tan)
JAXGPU_FROM_C(sinh)
JAXGPU_FROM_C(cosh)
JAXGPU_FROM_C(tanh)
JAXGPU_FROM_C(asin)
JAXGPU_FROM_C(acos)
JAXGPU_FROM_C(atan)
JAXGPU_FROM_C(asinh)
JAXGPU_FROM_C(acosh)
JAXGPU_FROM_C(atanh)
JAXGPU_FROM_C(erf)
JAXGPU_FROM_C(erfc)
JAXGPU_FROM_C(lgamma)
JAXGPU_FROM_C(floor)
JAXGPU_FROM_C(ceil)
JAXGPU_UNARY(round_away, ::roundf, ::round)
JAXGPU_UNARY(round_even, ::rintf, ::rint)
JAXGPU_UNARY(abs, ::fabsf, ::fabs)
JAXGPU_UNARY(neg, -, -)
#ifdef __CUDA_ARCH__
JAXGPU_FROM_C(rsqrt)
#else
JAXGPU_UNARY(rsqrt, 1 / ::sqrtf, 1 / ::sqrt)
#endif
JAXGPU_BINARY(rem, ::fmodf, ::fmod)
JAXGPU_BINARY(pow, ::powf, ::pow)
JAXGPU_BINARY(atan2, ::atan2f, ::atan2)
JAXGPU_BINARY(nextafter, ::nextafterf, ::nextafter)
JAXGPU_BINARY(hypot, ::hypotf, ::hypot)
JAXGPU_BINARY(copysign, ::copysignf, ::copysign)

#undef JAXGPU_UNARY
#undef JAXGPU_BINARY
#undef JAXGPU_FROM_C

JAXGPU_INLINE float logistic(float x) { return 1 / (1 + exp(-x)); }
JAXGPU_INLINE double logistic(double x) { return 1 / (1 + exp(-x)); }
JAXGPU_INLINE bool is_finite(float x) { return isfinite(x); }
JAXGPU_INLINE bool is_finite(double x) { return isfinite(x); }

#define JAXGPU_OF_TWO(Result, name, value) \
  template <class T>                       \
  JAXGPU_INLINE Result name(T a, T b) {    \
    return Result(value);                  \
  }

JAXGPU_OF_TWO(T, add, plus(a, b))
JAXGPU_OF_TWO(T, sub, wrapping(a) - wrapping(b))
JAXGPU_OF_TWO(T, mul, times(a, b))
JAXGPU_OF_TWO(T, max, extreme<true>(a, b))
JAXGPU_OF_TWO(T, min, extreme<false>(a, b))
JAXGPU_OF_TWO(T, bit_and, (a & b))
JAXGPU_OF_TWO(T, bit_or, a | b)
JAXGPU_OF_TWO(T, bit_xor, a ^ b)
JAXGPU_OF_TWO(bool, eq, a == b)
JAXGPU_OF_TWO(bool, ne, a != b)
JAXGPU_OF_TWO(bool, lt, a < b)
JAXGPU_OF_TWO(bool, le, a <= b)
JAXGPU_OF_TWO(bool, gt, a > b)
JAXGPU_OF_TWO(bool, ge, a >= b)

#undef JAXGPU_OF_TWO

template <class T>
JAXGPU_INLINE T neg(T x) {
  return sub(T(0), x);
}

template <class T>
JAXGPU_INLINE T abs(T x) {
  return x > T(0) ? x : neg(x);
}

// Zeros and NaNs are their own signs.
template <class T>
JAXGPU_INLINE T sign(T x) {
  if constexpr (is_signed<T>) {
    if (x < T(0)) return T(-1);
  }
  return x > T(0) ? T(1) : x;
}

// As in XLA, an integer divided by zero has every bit set, and the lowest integer divided by -1
// wraps around.
template <class T>
JAXGPU_INLINE T div(T a, T b) {
  if constexpr (!is_float<T>) {
    if (b == T(0)) return T(-1);
    if (is_signed<T> && b == T(-1)) return neg(a);
  }
  return T(a / b);
}

template <class T>
JAXGPU_INLINE T rem(T a, T b) {
  if (b == T(0)) return a;
  return is_signed<T> && b == T(-1) ? T(0) : T(a % b);
}

JAXGPU_INLINE bool bit_not(bool x) { return !x; }

template <class T>
JAXGPU_INLINE T bit_not(T x) {
  return T(~x);
}

// A negative amount counts as a huge one, which shifts every bit out.
template <class T>
JAXGPU_INLINE T shift_left(T x, T amount) {
  return raw_bits(amount) < u32(width<T>) ? T(raw_bits(x) << amount) : T(0);
}

template <class T>
JAXGPU_INLINE T shift_right_logical(T x, T amount) {
  return raw_bits(amount) < u32(width<T>) ? T(raw_bits(x) >> amount) : T(0);
}

// The shift copies the top bit in unsigned types too.
template <class T>
JAXGPU_INLINE T shift_right_arithmetic(T x, T amount) {
  const int by = raw_bits(amount) < u32(width<T>) ? int(amount) : width<T> - 1;
  if constexpr (sizeof(T) == 1)
    return T(i8(x) >> by);
  else if constexpr (sizeof(T) == 2)
    return T(i16(x) >> by);
  else if constexpr (sizeof(T) == 4)
    return T(i32(x) >> by);
  else
    return T(i64(x) >> by);
}

template <class T>
JAXGPU_INLINE T population_count(T x) {
#ifdef __CUDA_ARCH__
  return T(sizeof(T) == 8 ? __popcll(raw_bits(x)) : __popc(u32(raw_bits(x))));
#else
  return T(__builtin_popcountll(raw_bits(x)));
#endif
}

template <class T>
JAXGPU_INLINE T clz(T x) {
#ifdef __CUDA_ARCH__
  return T(sizeof(T) == 8 ? __clzll(i64(x)) : __clz(i32(raw_bits(x))) - (32 - width<T>));
#else
  return T(x == T(0) ? width<T> : __builtin_clzll(raw_bits(x)) - (64 - width<T>));
#endif
}

template <class T>
JAXGPU_INLINE T select(bool which, T if_false, T if_true) {
  return which ? if_true : if_false;
}

template <class T>
JAXGPU_INLINE T stop_gradient(T x) {
  return x;
}

template <class To, class From>
JAXGPU_INLINE To cast(From x) {
  if constexpr (is_float<From> && !is_float<To> && !is_complex<To> && !is_same<To, bool>) {
    // In C++, converting a float that does not fit is undefined. XLA saturates, and takes NaN to 0.
    constexpr To highest = To(~u64(0) >> (64 - width<To> + is_signed<To>)), lowest = To(~highest);
    if (x >= From(highest)) return highest;
    if (x <= From(lowest)) return lowest;
    if (x != x) return To(0);
  }
  return convert<To>(x);
}

template <class To, class From>
JAXGPU_INLINE To bitcast(From x) {
  return same_bits<To>(x);
}

JAXGPU_INLINE float to_float16(float x) { return widened(convert<Float16>(x)); }
JAXGPU_INLINE float to_bfloat16(float x) { return widened(convert<BFloat16>(x)); }

}  // namespace jaxgpu::op
