// The arithmetic between the spectrum of 2 m real values and that of their m pairs.
#pragma once

#include "core/complex.h"

namespace jaxgpu {

template <class T>
struct Bins {
  Complex<T> bin, mirror;
};

// From bins k and m - k of either spectrum to twice those of the other, with
// root = exp(-i pi k / m).
template <class T>
JAXGPU_INLINE Bins<T> untangled_pair(Complex<T> bin, Complex<T> mirror, Complex<T> root) {
  const Complex<T> even = bin + conjugate(mirror);
  const Complex<T> odd = times_minus_i(bin - conjugate(mirror)) * root;
  return {even + odd, conjugate(even - odd)};
}

template <class T>
JAXGPU_INLINE Complex<T> untangled(Complex<T> bin, Complex<T> mirror, Complex<T> root) {
  return untangled_pair(bin, mirror, root).bin;
}

}  // namespace jaxgpu
