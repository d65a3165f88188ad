// These adapters supply roots of unity: the twiddles between the passes of a four-step FFT, and the
// chirp of Bluestein's algorithm. A short list of roots is a Table. A long list would crowd the
// cache, and scattered reads of it are slow, so Roots and Chirp compute theirs.
#pragma once

#include "core/butterfly.h"
#include "cuda/fft/lines.cuh"
#include "cuda/fft/phases.cuh"

namespace jaxgpu::fft {

// A Table loads values that depend on the position alone.
template <class T>
struct Table {
  const Complex<T>* values;

  JAXGPU_INLINE Complex<T> load(const LineId&, i64 p) const { return values[p]; }
};
template <class T>
Table(const Complex<T>*) -> Table<T>;

// Roots loads up to 2^32 evenly spaced points of a circle whose radius is `scale`.
template <class T>
struct Roots {
  u64 first;
  PhaseStep step;
  double scale;

  JAXGPU_INLINE Complex<T> load(const LineId&, i64 p) const {
    return scaled(root_at<T>(first + step.times<T>(u32(p))), scale);
  }
};

// Chirp loads Bluestein's chirp, whose phase is p^2 steps. Positions stay below 2^32, so the square
// is exact.
template <class T>
struct Chirp {
  PhaseStep step;
  double scale;

  JAXGPU_INLINE Complex<T> load(const LineId&, i64 p) const {
    return scaled(root_at<T>(step.times<T>(u64(u32(p)) * u32(p))), scale);
  }
};

// Returns root p of the m that `roots` spreads over an arc of 1 / Arcs of the circle.
template <int Arcs, class RootTable>
JAXGPU_INLINE auto arc_root(const RootTable& roots, i64, const LineId& line, i64 p) {
  return roots.load(line, p);
}
// A butterfly's points need only one of the roots if they are m / Radix apart.
template <int Arcs, class RootTable, int Radix>
JAXGPU_INLINE auto arc_root(const RootTable& roots, i64 m, const LineId& line, Point<Radix> p) {
  if (p.stride * Radix != m) return roots.load(line, p);
  return rotated<Arcs * Radix>(roots.load(line, p.first), p.number);
}

// This adapter multiplies lines that lie at Strided{points, stride} by the twiddles between two
// passes. `roots` has order points * stride.
template <class Adapter, class RootTable>
struct Twiddled {
  Adapter adapter;
  RootTable roots;
  i64 stride;

  JAXGPU_INLINE auto twiddle(const LineId& line, i64 k) const {
    return roots.load(line, i64(u32(u64(line.part) % u64(stride)) * u32(k)));
  }
  // A root is slow to compute, or to read from a scattered place. Made as products, a butterfly's
  // twiddles need one root of their own, and a few that all the butterflies of a line share.
  template <int Radix>
  JAXGPU_INLINE auto twiddle(const LineId& line, Point<Radix> k) const {
    const int low = k.number % 4, high = k.number - low;
    auto product = twiddle(line, k.first);
    if (low > 0) product = product * twiddle(line, low * k.stride);
    return high > 0 ? product * twiddle(line, high * k.stride) : product;
  }

  template <class Index>
  JAXGPU_INLINE auto load(const LineId& line, Index k) const {
    return adapter.load(line, k) * twiddle(line, k);
  }
  template <class Index, class Value>
  JAXGPU_INLINE void store(const LineId& line, Index k, Value value) const {
    adapter.store(line, k, value * twiddle(line, k));
  }
};
template <class Adapter, class RootTable>
Twiddled(Adapter, RootTable, i64) -> Twiddled<Adapter, RootTable>;

// This adapter lays an even filter over a circle of `length` positions, for a convolution that
// takes `inputs` points to `outputs`. The taps that no result needs are zero.
template <class Adapter>
struct TwoSided {
  Adapter taps;
  i64 length, inputs, outputs;

  JAXGPU_INLINE auto load(const LineId& line, i64 p) const {
    const auto tap = taps.load(line, p < outputs ? p : length - p);
    return p < outputs || length - p < inputs ? tap : decltype(tap){};
  }
};
template <class Adapter>
TwoSided(Adapter, i64, i64, i64) -> TwoSided<Adapter>;

}  // namespace jaxgpu::fft
