// This file has the arithmetic of filters, in which a real coefficient may meet a complex signal.
// It also has double-double numbers, whose 106 bits serve to make a filter's tables.
#pragma once

#include "core/convert.h"

namespace jaxgpu::filter {

// A DoubleDouble is the number head + tail. Only `normalised` makes the tail as small as it can be.
struct DoubleDouble {
  double head, tail;
};

JAXGPU_INLINE double multiply_add(double a, double x, double sum) { return a * x + sum; }

// This is Dekker's exact product followed by Knuth's exact sum. The product is written as an fma so
// that the compiler cannot merge it with the sum.
JAXGPU_INLINE DoubleDouble multiply_add(double a, DoubleDouble x, DoubleDouble sum) {
  const double product = fma(a, x.head, 0.0), head = sum.head + product, taken = head - sum.head;
  const double lost = (sum.head - (head - taken)) + (product - taken);
  return {head, sum.tail + (lost + fma(a, x.tail, fma(a, x.head, -product)))};
}

JAXGPU_INLINE DoubleDouble multiply_add(DoubleDouble a, DoubleDouble x, DoubleDouble sum) {
  const DoubleDouble most = multiply_add(a.head, x, sum);
  return {most.head, most.tail + a.tail * x.head};
}

JAXGPU_INLINE double negated(double x) { return -x; }
JAXGPU_INLINE DoubleDouble negated(DoubleDouble x) { return {-x.head, -x.tail}; }

template <class R>
JAXGPU_INLINE Complex<R> negated(Complex<R> x) {
  return {negated(x.re), negated(x.im)};
}

template <class A, class R>
JAXGPU_INLINE Complex<R> multiply_add(A a, Complex<R> x, Complex<R> sum) {
  return {multiply_add(a, x.re, sum.re), multiply_add(a, x.im, sum.im)};
}

template <class A, class R>
JAXGPU_INLINE Complex<R> multiply_add(Complex<A> a, Complex<R> x, Complex<R> sum) {
  return multiply_add(a.im, Complex<R>{negated(x.im), x.re}, multiply_add(a.re, x, sum));
}

template <class A, class X>
JAXGPU_INLINE X times(A a, X x) {
  return multiply_add(a, x, X{});
}

template <class R>
JAXGPU_INLINE R real_part(R x) {
  return x;
}

template <class R>
JAXGPU_INLINE R real_part(Complex<R> x) {
  return x.re;
}

template <class R>
JAXGPU_INLINE R conjugated(R x) {
  return x;
}

template <class R>
JAXGPU_INLINE Complex<R> conjugated(Complex<R> x) {
  return {x.re, negated(x.im)};
}

// Division takes dozens of instructions and is rarely needed, so it is called out of line.
JAXGPU_NO_INLINE double divided(double x, double by) { return x / by; }

JAXGPU_INLINE Complex<double> divided(Complex<double> x, double by) {
  return {divided(x.re, by), divided(x.im, by)};
}

JAXGPU_INLINE Complex<double> divided(Complex<double> x, Complex<double> by) {
  const double size = larger(fabs(by.re), fabs(by.im));
  const Complex<double> unit = divided(by, size);
  return divided(x * conjugate(unit), size * (unit.re * unit.re + unit.im * unit.im));
}

JAXGPU_INLINE DoubleDouble extended(double x) { return {x, 0}; }
JAXGPU_INLINE Complex<DoubleDouble> extended(Complex<double> x) {
  return {extended(x.re), extended(x.im)};
}

JAXGPU_INLINE double rounded(double x) { return x; }
JAXGPU_INLINE double rounded(DoubleDouble x) { return x.head + x.tail; }

template <class R>
JAXGPU_INLINE Complex<double> rounded(Complex<R> x) {
  return {rounded(x.re), rounded(x.im)};
}

// Normalising also holds a number that has overflowed at the largest double. The powers of an
// unstable filter then still take a state of zero to zero, as a loop does.
JAXGPU_INLINE double normalised(double x) {
  constexpr double kLargest = 0x1.fffffffffffffp1023;
  return fabs(x) <= kLargest ? x : kLargest;
}

JAXGPU_INLINE DoubleDouble normalised(DoubleDouble x) {
  const double head = rounded(x), taken = head - x.head;
  if (normalised(head) != head) return extended(normalised(head));
  return {head, (x.head - (head - taken)) + (x.tail - taken)};
}

template <class R>
JAXGPU_INLINE Complex<R> normalised(Complex<R> x) {
  return {normalised(x.re), normalised(x.im)};
}

JAXGPU_INLINE DoubleDouble reciprocal(DoubleDouble x) {
  const double guess = divided(1.0, rounded(x));
  return normalised(DoubleDouble{guess, guess * rounded(multiply_add(-guess, x, extended(1.0)))});
}

}  // namespace jaxgpu::filter
