// These adapters supply roots of unity: the twiddles between the passes of a four-step FFT, and the
// chirp of Bluestein's algorithm. A short list of roots is a Table. A long list would crowd the
// cache, so Roots makes it from two short tables.
#pragma once

#include "core/butterfly.h"
#include "cuda/fft/lines.cuh"

namespace jaxgpu::fft {

// A Table loads values that depend on the position alone.
template <class T>
struct Table {
  const Complex<T>* values;

  JAXGPU_INLINE Complex<T> load(const LineId&, i64 p) const { return values[p]; }
};
template <class T>
Table(const Complex<T>*) -> Table<T>;

// Roots loads up to 2^32 evenly spaced points of the unit circle, as products from two tables that
// each have about the square root of that number. The first 2^bits entries are the fine rotations,
// which are stored less one so that their rounding error is negligible. The coarse rotations
// follow.
template <class T>
struct Roots {
  const Complex<T>* table;
  i64 bits;

  JAXGPU_INLINE Complex<T> load(const LineId&, i64 p) const {
    const u32 fine_count = u32(1) << bits;
    const Complex<T> coarse = (table + fine_count)[u32(p) >> bits];
    return coarse + coarse * table[u32(p) & (fine_count - 1)];
  }
};
template <class T>
Roots(const Complex<T>*, i64) -> Roots<T>;

// Returns root p of the m that `roots` spreads over an arc of 1 / Arcs of the circle.
template <int Arcs, class RootTable>
JAXGPU_INLINE auto arc_root(const RootTable& roots, i64, const LineId& line, i64 p) {
  return roots.load(line, p);
}
// A butterfly's points need only one read of the table if they are m / Radix apart.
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
  // Scattered reads of the tables are slow. Made as products, a butterfly's twiddles need one such
  // read, and a few reads that all the threads of a line share.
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

// Among the roots of order 2 n, this placement finds Bluestein's chirp exp(-pi i p^2 / n).
// Positions stay below 2^32, so the square is exact.
struct Chirp {
  i64 n;

  JAXGPU_INLINE i64 position(const LineId&, i64 p) const {
    return i64(u64(p) * u64(p) % u64(2 * n));
  }
};

// This placement gives the distance from the start of a circular axis, the shorter way round.
struct Reflected {
  i64 length;

  JAXGPU_INLINE i64 position(const LineId&, i64 p) const { return smaller(p, length - p); }
};

}  // namespace jaxgpu::fft
