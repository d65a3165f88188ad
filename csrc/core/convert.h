// This file defines the 16-bit floats, and converts between the types that memory holds and the
// types that arithmetic uses.
#pragma once

#include "core/complex.h"

namespace jaxgpu {

struct Float16 {
  u16 bits;
};

struct BFloat16 {
  u16 bits;
};

template <class To, class From>
JAXGPU_INLINE To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
JAXGPU_INLINE T widened(T x) {
  return x;
}

JAXGPU_INLINE float widened(BFloat16 x) { return same_bits<float>(u32(x.bits) << 16); }

JAXGPU_INLINE float widened(Float16 x) {
#ifdef __CUDA_ARCH__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
#else
  const u32 sign = u32(x.bits & 0x8000) << 16, rest = u32(x.bits & 0x7fff) << 13;
  // An infinity or a NaN keeps an exponent of all ones.
  if (rest >= 0x0f800000) return same_bits<float>(sign | rest | 0x7f800000);
  // The exponent biases of the two types differ by 112.
  if (rest >= 0x00800000) return same_bits<float>(sign | (rest + (112u << 23)));
  return (sign ? -0x1p-24f : 0x1p-24f) * float(x.bits & 0x3ff);
#endif
}

// `Nearest<To>::of(x)` rounds x to the nearest To, with ties to even.
template <class To>
struct Nearest {
  template <class From>
  static JAXGPU_INLINE To of(From x) {
    return To(x);
  }
};

template <class T>
struct Nearest<Complex<T>> {
  template <class From>
  static JAXGPU_INLINE Complex<T> of(From x) {
    return {T(x), T(0)};
  }
  template <class From>
  static JAXGPU_INLINE Complex<T> of(Complex<From> x) {
    return {Nearest<T>::of(widened(x.re)), Nearest<T>::of(widened(x.im))};
  }
};

template <>
struct Nearest<BFloat16> {
  static JAXGPU_INLINE BFloat16 of(float x) {
#if __CUDA_ARCH__ >= 800
    u16 bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return {bits};
#else
    const u32 bits = same_bits<u32>(x);
    return {u16(x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
  }
};

template <>
struct Nearest<Float16> {
  static JAXGPU_INLINE Float16 of(float x) {
#ifdef __CUDA_ARCH__
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return {bits};
#else
    const u32 sign = same_bits<u32>(x) >> 16 & 0x8000, rest = same_bits<u32>(x) & 0x7fffffff;
    const float size = same_bits<float>(rest);
    if (x != x) return {0x7fff};
    if (size >= 65520.0f) return {u16(sign | 0x7c00)};
    // Floats from 0.5 to 1 have the same spacing as float16's subnormals, so the addition rounds.
    if (size < 0x1p-14f) return {u16(sign | (same_bits<u32>(size + 0.5f) - same_bits<u32>(0.5f)))};
    return {u16(sign | (rest - (112u << 23) + 0xfff + (rest >> 13 & 1)) >> 13)};
#endif
  }
};

template <class To, class From>
JAXGPU_INLINE To convert(From x) {
  return Nearest<To>::of(widened(x));
}

}  // namespace jaxgpu
