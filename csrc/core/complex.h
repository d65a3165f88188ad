// This file defines complex numbers. They have NumPy's layout, and are aligned so that one
// instruction moves both parts.
#pragma once

#include "core/types.h"

namespace jaxgpu {

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T re, im;
};

template <class T>
JAXGPU_INLINE Complex<T> operator+(Complex<T> a, Complex<T> b) {
  return {a.re + b.re, a.im + b.im};
}

template <class T>
JAXGPU_INLINE Complex<T> operator-(Complex<T> a, Complex<T> b) {
  return {a.re - b.re, a.im - b.im};
}

template <class T>
JAXGPU_INLINE Complex<T> operator*(Complex<T> a, Complex<T> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

template <class T>
JAXGPU_INLINE T scaled(T a, double factor) {
  return a * T(factor);
}

template <class T>
JAXGPU_INLINE Complex<T> scaled(Complex<T> a, double factor) {
  return {a.re * T(factor), a.im * T(factor)};
}

template <class T>
JAXGPU_INLINE Complex<T> conjugate(Complex<T> a) {
  return {a.re, -a.im};
}

template <class T>
JAXGPU_INLINE bool is_zero(T a) {
  return a == T(0);
}

template <class T>
JAXGPU_INLINE bool is_zero(Complex<T> a) {
  return is_zero(a.re) && is_zero(a.im);
}

// Swapping the parts before and after a forward transform gives the inverse transform for free.
template <class T>
JAXGPU_INLINE Complex<T> swapped(Complex<T> a) {
  return {a.im, a.re};
}

template <class T>
JAXGPU_INLINE Complex<T> times_minus_i(Complex<T> a) {
  return {a.im, -a.re};
}

}  // namespace jaxgpu
