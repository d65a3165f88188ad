// This file moves vectors of numbers between memory and registers. Complex numbers are interleaved
// in memory, while their real and imaginary parts have a register each.
#pragma once

#include "cpu/lanes.h"

namespace jaxgpu::cpu::scan {

template <class N>
struct VectorMemory {
  using Real = N;
  using InLanes = Lanes<N>;

  static JAXGPU_INLINE InLanes load(const char* from) {
    return InLanes::load(reinterpret_cast<const N*>(from));
  }
  static JAXGPU_INLINE void store(InLanes x, char* to) { x.store(reinterpret_cast<N*>(to)); }
  static JAXGPU_INLINE InLanes repeated(N x) { return InLanes(x); }
};

template <class T>
struct VectorMemory<Complex<T>> {
  using Real = T;
  using InLanes = Complex<Lanes<T>>;

  template <bool Second>
  using Pairs = Zip<1, Lanes<T>::kCount, Second>;

  static JAXGPU_INLINE InLanes load(const char* from) {
    Lanes<T> low = VectorMemory<T>::load(from), high = VectorMemory<T>::load(from + kVectorBytes);
    return {shuffled<Unzip<0>>(low, high), shuffled<Unzip<1>>(low, high)};
  }
  static JAXGPU_INLINE void store(const InLanes& x, char* to) {
    VectorMemory<T>::store(shuffled<Pairs<false>>(x.re, x.im), to);
    VectorMemory<T>::store(shuffled<Pairs<true>>(x.re, x.im), to + kVectorBytes);
  }
  static JAXGPU_INLINE InLanes repeated(Complex<T> x) { return {Lanes<T>(x.re), Lanes<T>(x.im)}; }
};

}  // namespace jaxgpu::cpu::scan
