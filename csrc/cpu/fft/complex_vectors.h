// This file moves adjacent complex numbers between memory and a pair of vectors. It shuffles only
// within 16 bytes, which is the cheapest, so the points are not in order in the lanes.
#pragma once

#include "cpu/lanes.h"

namespace jaxgpu::cpu::fft {

// Each group of `Span` lanes takes the even lanes of that group in a and then in b, or with a
// `Part` of 1 their odd lanes.
template <int Span, int Part>
struct UnzipWithin {
  static constexpr int source(int i, int count) {
    return i / Span * Span + i % (Span / 2) * 2 + Part + i % Span / (Span / 2) * count;
  }
};

struct ReverseLanes {
  static constexpr int source(int i, int count) { return count - 1 - i; }
};

template <class T>
constexpr int kNearLanes = 16 / int(sizeof(T));

// Returns the real and the imaginary parts of the numbers in two vectors.
template <class T>
JAXGPU_INLINE Complex<Lanes<T>> separated(Lanes<T> low, Lanes<T> high) {
  return {shuffled<UnzipWithin<kNearLanes<T>, 0>>(low, high),
          shuffled<UnzipWithin<kNearLanes<T>, 1>>(low, high)};
}

// Returns which point `separated` puts in a lane, of vectors that have `lanes` lanes.
template <class T>
constexpr int point_in_lane(int lane, int lanes) {
  return UnzipWithin<kNearLanes<T>, 0>::source(lane, lanes) / 2;
}

template <class T>
JAXGPU_INLINE Complex<Lanes<T>> load_complex(const T* from) {
  return separated(Lanes<T>::load(from), Lanes<T>::load(from + Lanes<T>::kCount));
}

template <class T>
JAXGPU_INLINE void store_complex(T* to, Complex<Lanes<T>> z) {
  shuffled<Zip<1, kNearLanes<T>, false>>(z.re, z.im).store(to);
  shuffled<Zip<1, kNearLanes<T>, true>>(z.re, z.im).store(to + Lanes<T>::kCount);
}

// Reversing the lanes also reverses the order of the points in memory.
template <class T>
JAXGPU_INLINE Complex<Lanes<T>> reversed(Complex<Lanes<T>> z) {
  return {shuffled<ReverseLanes>(z.re, z.re), shuffled<ReverseLanes>(z.im, z.im)};
}

}  // namespace jaxgpu::cpu::fft
