// Adapters that make Fourier transforms into cosine and sine transforms. jaxgpu/_fft/cuda/as_complex.py
// says how they combine.
#pragma once

#include "cuda/fft/adapters.cuh"

namespace jaxgpu::fft {

struct Reversed {
  i64 n;

  JAXGPU_INLINE i64 position(const Line&, i64 p) const { return n - 1 - p; }
};

// The even positions going up, and then the odd ones coming down.
struct UpAndDown {
  i64 n;

  JAXGPU_INLINE i64 position(const Line&, i64 p) const { return smaller(2 * p, 2 * (n - p) - 1); }
};

// For even n: the even positions going up, in turn with the odd ones coming down.
struct Folded {
  i64 n;

  JAXGPU_INLINE i64 position(const Line&, i64 p) const { return p & 1 ? n - p : p; }
};

// Negates the values at odd positions.
struct Alternate {
  template <class T>
  JAXGPU_INLINE T operator()(const Line&, i64 p, T value) const {
    return p & 1 ? -value : value;
  }
};

// Real values k and n - k as bin k of a half spectrum, with roots[k] = exp(-i pi k / 2 n).
template <class Adapter, class Phase>
struct CosinePairs {
  Adapter adapter;
  Phase roots;
  i64 n;

  JAXGPU_INLINE auto load(const Line& line, i64 k) const {
    const auto root = roots.load(line, k);
    auto pair = root;
    pair.re = adapter.load(line, k);
    pair.im = k > 0 ? adapter.load(line, n - k) : 0;
    return pair * root;
  }
  template <class T>
  JAXGPU_INLINE void store(const Line& line, i64 k, Complex<T> bin) const {
    const Complex<T> pair = bin * roots.load(line, k);
    adapter.store(line, k, pair.re);
    if (k > 0 && 2 * k < n) adapter.store(line, n - k, -pair.im);
  }
};
template <class Adapter, class Phase>
CosinePairs(Adapter, Phase, i64) -> CosinePairs<Adapter, Phase>;

// Loads n values as the odd sequence (0, x, 0, -reversed x), and stores its spectrum as n values.
template <class Adapter>
struct Odd {
  Adapter adapter;
  i64 n;

  JAXGPU_INLINE bool holds(i64 p) const { return p > 0 && p <= n; }
  JAXGPU_INLINE auto load(const Line& line, i64 p) const {
    const i64 reflected = smaller(p, 2 * (n + 1) - p);
    const auto value = holds(reflected) ? adapter.load(line, reflected - 1) : 0;
    return p > n ? -value : value;
  }
  template <class T>
  JAXGPU_INLINE void store(const Line& line, i64 k, Complex<T> bin) const {
    if (holds(k)) adapter.store(line, k - 1, -bin.im);
  }
};
template <class Adapter>
Odd(Adapter, i64) -> Odd<Adapter>;

}  // namespace jaxgpu::fft
