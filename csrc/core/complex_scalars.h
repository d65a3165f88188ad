// This file implements the primitives of jax.lax on complex numbers, with NumPy's branch cuts.
//
// The templates in scalars.h already serve for add, sub, mul and select.
#pragma once

#include "core/scalars.h"

namespace jaxgpu::op {

// Adding 1 to kHuge changes nothing in either precision, yet its square is a finite float.
constexpr float kHuge = 0x1p60f;
constexpr double kLogOfTwo = 0.6931471805599453, kRightAngle = 1.5707963267948966;

// Starts the definition of a function from `z` to another complex number.
#define JAXGPU_OF_Z(name) \
  template <class T>      \
  JAXGPU_INLINE Complex<T> name(Complex<T> z)

#define JAXGPU_OF_A_B(Result, name) \
  template <class T>                \
  JAXGPU_INLINE Result name(Complex<T> a, Complex<T> b)

template <class T>
JAXGPU_INLINE Complex<T> complex(T re, T im) {
  return {re, im};
}

template <class T>
JAXGPU_INLINE T real(Complex<T> z) {
  return z.re;
}

template <class T>
JAXGPU_INLINE T imag(Complex<T> z) {
  return z.im;
}

template <class T>
JAXGPU_INLINE T abs(Complex<T> z) {
  return hypot(z.re, z.im);
}

// lax.convert_element_type drops the imaginary part, even when it converts to bool.
template <class To, class T>
JAXGPU_INLINE To cast(Complex<T> z) {
  if constexpr (is_complex<To>)
    return convert<To>(z);
  else
    return cast<To>(z.re);
}

template <class T>
JAXGPU_INLINE bool exceeds(Complex<T> z, float bound) {
  return abs(z.re) > T(bound) || abs(z.im) > T(bound);
}

// Returns log |z| without computing |z|, which can overflow and loses the digits that matter
// near 1.
template <class T>
JAXGPU_INLINE T log_abs(Complex<T> z) {
  const T x = abs(z.re), y = abs(z.im), high = x > y ? x : y, low = x > y ? y : x;
  const T ratio = low == high ? T(1) : low / high;  // 0 / 0 and inf / inf would be NaN.
  return log(high) + log1p(ratio * ratio) / 2;
}

// A zero size gives zero at any angle, and a zero angle gives a real number at any size.
template <class T>
JAXGPU_INLINE Complex<T> polar(T size, T angle) {
  if (size == 0 && !is_finite(angle)) return {T(0), T(0)};
  return {size * cos(angle), angle == 0 ? angle : size * sin(angle)};
}

JAXGPU_OF_A_B(bool, eq) { return a.re == b.re && a.im == b.im; }
JAXGPU_OF_A_B(bool, ne) { return !eq(a, b); }
JAXGPU_OF_A_B(Complex<T>, max) { return (a.re == b.re ? a.im > b.im : a.re > b.re) ? a : b; }
JAXGPU_OF_A_B(Complex<T>, min) { return (a.re == b.re ? a.im < b.im : a.re < b.re) ? a : b; }
JAXGPU_OF_Z(neg) { return {-z.re, -z.im}; }
JAXGPU_OF_Z(conj) { return conjugate(z); }
JAXGPU_OF_Z(times_i) { return {-z.im, z.re}; }

JAXGPU_OF_Z(sign) {
  const T size = abs(z);
  return size == 0 ? z : complex(z.re / size, z.im / size);
}

// Divides by Smith's method, which squares nothing.
JAXGPU_OF_A_B(Complex<T>, div) {
  if (b.re == 0 && b.im == 0) return {a.re / b.re, a.im / b.re};
  if (abs(b.re) < abs(b.im)) a = times_minus_i(a), b = times_minus_i(b);
  if ((isinf(b.re) || isinf(b.im)) && is_finite(a.re) && is_finite(a.im)) return {T(0), T(0)};
  // Halving keeps the sums below from overflowing.
  if (exceeds(a, kHuge) || exceeds(b, kHuge)) a = scaled(a, 0.5), b = scaled(b, 0.5);
  const T ratio = b.im / b.re, size = b.re + b.im * ratio;
  return {(a.re + a.im * ratio) / size, (a.im - a.re * ratio) / size};
}

JAXGPU_OF_Z(sqrt) {
  if (isinf(z.im)) return {abs(z.im), z.im};
  if (z.re == 0 && z.im == 0) return {T(0), z.im};
  // Scaling keeps the sum clear of both overflow and subnormals.
  const bool huge = exceeds(z, kHuge);
  const T in = huge ? T(0x1p-3) : T(0x1p59), out = huge ? T(2) : T(0x1p-30);
  const T high = sqrt(abs(z.re * in) + hypot(z.re * in, z.im * in)) * out, low = z.im / (2 * high);
  return z.re < 0 ? complex(abs(low), copysign(high, z.im)) : complex(high, low);
}

JAXGPU_OF_Z(rsqrt) { return div(complex(T(1), T(0)), sqrt(z)); }

JAXGPU_OF_Z(exp) {
  // The parts may be finite though the size is not, so a large size is applied as two factors.
  const bool halved = z.re > (sizeof(T) == 4 ? 88 : 709) && z.im != 0;
  const T size = exp(halved ? z.re / 2 : z.re);
  const Complex<T> w = polar(size, z.im);
  return halved ? complex(w.re * size, w.im * size) : w;
}

JAXGPU_OF_Z(exp2) { return polar(exp2(z.re), z.im * T(kLogOfTwo)); }

JAXGPU_OF_Z(expm1) {
  if (abs(z.re) > 1) return exp(z) - complex(T(1), T(0));
  // `fall` equals 1 - cos(z.im).
  const T rise = expm1(z.re), sine = sin(z.im / 2), fall = 2 * sine * sine;
  return {rise * (1 - fall) - fall, (1 + rise) * sin(z.im)};
}

JAXGPU_OF_Z(logistic) {
  const Complex<T> one{T(1), T(0)};
  return div(one, one + exp(neg(z)));
}

JAXGPU_OF_Z(log) { return {log_abs(z), atan2(z.im, z.re)}; }

JAXGPU_OF_Z(log1p) {
  const Complex<T> w{1 + z.re, z.im};
  const T re = exceeds(z, 0.5f) ? log_abs(w) : log1p(z.re * (2 + z.re) + z.im * z.im) / 2;
  return {re, atan2(w.im, w.re)};
}

JAXGPU_OF_A_B(Complex<T>, pow) {
  if ((b.re == 0 && b.im == 0) || (a.re == 1 && a.im == 0)) return {T(1), T(0)};
  if (a.re == 0 && a.im == 0 && b.re > 0) return {T(0), T(0)};
  if (b.im == 0) return polar(pow(abs(a), b.re), b.re * atan2(a.im, a.re));
  return exp(b * log(a));
}

// On the real axis the imaginary part is zero, even if the real part overflows.
JAXGPU_OF_Z(sinh) { return {sinh(z.re) * cos(z.im), z.im == 0 ? z.im : cosh(z.re) * sin(z.im)}; }
JAXGPU_OF_Z(cosh) {
  return {cosh(z.re) * cos(z.im), z.im == 0 ? z.im * sign(z.re) : sinh(z.re) * sin(z.im)};
}

// The denominator is a sum of squares, so nothing cancels near the poles.
JAXGPU_OF_Z(tanh) {
  const T c = cos(z.im), s = sin(z.im);
  if (abs(z.re) > 20) return {sign(z.re), isinf(z.re) ? T(0) : 4 * s * c * exp(-2 * abs(z.re))};
  const T h = sinh(z.re), size = h * h + c * c;
  return {h * sqrt(1 + h * h) / size, s * c / size};
}

// The inverse functions use Kahan's formulas, from "Branch cuts for complex elementary functions".
JAXGPU_OF_Z(asin) {
  if (exceeds(z, kHuge)) return {atan2(z.re, abs(z.im)), copysign(log_abs(z) + T(kLogOfTwo), z.im)};
  const Complex<T> p = sqrt(complex(1 + z.re, z.im)), m = sqrt(complex(1 - z.re, -z.im));
  return {atan2(z.re, m.re * p.re - m.im * p.im), asinh(m.re * p.im - m.im * p.re)};
}

JAXGPU_OF_Z(acos) {
  if (exceeds(z, kHuge))
    return {atan2(abs(z.im), z.re), copysign(log_abs(z) + T(kLogOfTwo), -z.im)};
  const Complex<T> p = sqrt(complex(1 + z.re, z.im)), m = sqrt(complex(1 - z.re, -z.im));
  return {2 * atan2(m.re, p.re), asinh(p.re * m.im - p.im * m.re)};
}

JAXGPU_OF_Z(acosh) {
  const Complex<T> w = acos(z);
  return {abs(w.im), copysign(w.re, z.im)};
}

JAXGPU_OF_Z(atanh) {
  if (exceeds(z, kHuge)) return {div(complex(T(1), T(0)), z).re, copysign(T(kRightAngle), z.im)};
  const T x = abs(z.re), y = z.im, gap = (1 - x) * (1 - x) + y * y;
  // Close to the pole, the squared distance from the pole underflows.
  const T re = gap < T(1 / kHuge) ? (log1p(x) - log(hypot(1 - x, y))) / 2 : log1p(4 * x / gap) / 4;
  return {copysign(re, z.re), atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2};
}

JAXGPU_OF_Z(sin) { return times_minus_i(sinh(times_i(z))); }
JAXGPU_OF_Z(cos) { return cosh(times_i(z)); }
JAXGPU_OF_Z(tan) { return times_minus_i(tanh(times_i(z))); }
JAXGPU_OF_Z(asinh) { return times_minus_i(asin(times_i(z))); }
JAXGPU_OF_Z(atan) { return times_minus_i(atanh(times_i(z))); }

#undef JAXGPU_OF_Z
#undef JAXGPU_OF_A_B

}  // namespace jaxgpu::op
