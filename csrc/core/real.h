// A real FFT of 2 m values runs as a complex FFT of their m pairs. This file has the real-FFT
// post-processing, which turns the spectrum of the pairs into the spectrum of the values. The same
// arithmetic is the pre-processing of the inverse transform.
#pragma once

#include "core/complex.h"

namespace jaxgpu {

template <class T>
struct Bins {
  Complex<T> bin, mirror;
};

// Takes bins k and m - k of either spectrum, and returns twice those bins of the other spectrum.
// `root` is exp(-i pi k / m).
template <class T>
JAXGPU_INLINE Bins<T> real_fft_pair(Complex<T> bin, Complex<T> mirror, Complex<T> root) {
  const Complex<T> even = bin + conjugate(mirror);
  const Complex<T> odd = times_minus_i(bin - conjugate(mirror)) * root;
  return {even + odd, conjugate(even - odd)};
}

template <class T>
JAXGPU_INLINE Complex<T> real_fft_bin(Complex<T> bin, Complex<T> mirror, Complex<T> root) {
  return real_fft_pair(bin, mirror, root).bin;
}

}  // namespace jaxgpu
