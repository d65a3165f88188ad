// These adapters make Fourier transforms into cosine and sine transforms. Types II and III use
// Makhoul's reordering, type I extends its axis to an even or an odd sequence, and type IV folds
// its axis into half as many complex points. jaxgpu/_fft/cuda/as_complex.py has the identities.
#pragma once

#include "cuda/fft/adapters.cuh"

namespace jaxgpu::fft {

struct Reversed {
  i64 n;

  JAXGPU_INLINE i64 position(const LineId&, i64 p) const { return n - 1 - p; }
};

// This placement takes the even positions going up, and then the odd positions coming down.
struct MakhoulOrder {
  i64 n;

  JAXGPU_INLINE i64 position(const LineId&, i64 p) const { return smaller(2 * p, 2 * (n - p) - 1); }
};

// This placement alternates the even positions going up with the odd positions coming down. It
// needs an even n.
struct Folded {
  i64 n;

  JAXGPU_INLINE i64 position(const LineId&, i64 p) const { return p & 1 ? n - p : p; }
};

// This change negates the values at odd positions.
struct Alternate {
  template <class T>
  JAXGPU_INLINE T operator()(const LineId&, i64 p, T value) const {
    return p & 1 ? -value : value;
  }
};

// This adapter presents real values k and n - k as bin k of a half spectrum. It needs roots[k] =
// exp(-i pi k / 2 n).
template <class Adapter, class RootTable>
struct CosinePairs {
  Adapter adapter;
  RootTable roots;
  i64 n;

  JAXGPU_INLINE auto load(const LineId& line, i64 k) const {
    const auto root = roots.load(line, k);
    auto pair = root;
    pair.re = adapter.load(line, k);
    pair.im = k > 0 ? adapter.load(line, n - k) : 0;
    return pair * root;
  }
  template <class T>
  JAXGPU_INLINE void store(const LineId& line, i64 k, Complex<T> bin) const {
    const Complex<T> pair = bin * roots.load(line, k);
    adapter.store(line, k, pair.re);
    if (k > 0 && 2 * k < n) adapter.store(line, n - k, -pair.im);
  }
};
template <class Adapter, class RootTable>
CosinePairs(Adapter, RootTable, i64) -> CosinePairs<Adapter, RootTable>;

// This adapter loads n values as the odd sequence (0, x, 0, -reversed x), and stores that
// sequence's spectrum as n values.
template <class Adapter>
struct OddExtension {
  Adapter adapter;
  i64 n;

  JAXGPU_INLINE bool holds(i64 p) const { return p > 0 && p <= n; }
  JAXGPU_INLINE auto load(const LineId& line, i64 p) const {
    const i64 reflected = smaller(p, 2 * (n + 1) - p);
    const auto value = holds(reflected) ? adapter.load(line, reflected - 1) : 0;
    return p > n ? -value : value;
  }
  template <class T>
  JAXGPU_INLINE void store(const LineId& line, i64 k, Complex<T> bin) const {
    if (holds(k)) adapter.store(line, k - 1, -bin.im);
  }
};
template <class Adapter>
OddExtension(Adapter, i64) -> OddExtension<Adapter>;

// This placement gives the distance from the start of a circular axis, the shorter way round.
struct Reflected {
  i64 length;

  JAXGPU_INLINE i64 position(const LineId&, i64 p) const { return smaller(p, length - p); }
};

}  // namespace jaxgpu::fft
