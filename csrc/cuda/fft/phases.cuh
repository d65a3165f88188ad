// Load adapters for factors that depend on the position alone: tables, and roots of unity of an
// order too large for one.
#pragma once

#include "core/butterfly.h"
#include "cuda/fft/lines.cuh"

namespace jaxgpu::fft {

template <class T>
struct Table {
  const Complex<T>* values;

  JAXGPU_INLINE Complex<T> load(const Line&, i64 p) const { return values[p]; }
};
template <class T>
Table(const Complex<T>*) -> Table<T>;

// Evenly spaced points of the unit circle, from two tables of about the square root of their
// number. The first 2^bits entries are fine steps, stored less one so that their rounding error is
// negligible; coarse steps follow. There are at most 2^32 points.
template <class T>
struct Roots {
  const Complex<T>* table;
  i64 bits;

  JAXGPU_INLINE Complex<T> load(const Line&, i64 p) const {
    const u32 fine_count = u32(1) << bits;
    const Complex<T> coarse = (table + fine_count)[u32(p) >> bits];
    return coarse + coarse * table[u32(p) & (fine_count - 1)];
  }
};
template <class T>
Roots(const Complex<T>*, i64) -> Roots<T>;

// Root p of the m that `roots` spreads over one in Arcs of the circle.
template <int Arcs, class Phase>
JAXGPU_INLINE auto arc(const Phase& roots, i64, const Line& line, i64 p) {
  return roots.load(line, p);
}
// Points that are m / Radix apart need only one read of the table.
template <int Arcs, class Phase, int Radix>
JAXGPU_INLINE auto arc(const Phase& roots, i64 m, const Line& line, Point<Radix> p) {
  if (p.step * Radix != m) return roots.load(line, p);
  return rotated<Arcs * Radix>(roots.load(line, p.first), p.number);
}

// Multiplies by the twiddle between two passes, for lines placed by Strided{points, stride}.
// `roots` has order points * stride.
template <class Adapter, class Phase>
struct Twiddled {
  Adapter adapter;
  Phase roots;
  i64 stride;

  JAXGPU_INLINE auto twiddle(const Line& line, i64 k) const {
    return roots.load(line, i64(u32(u64(line.part) % u64(stride)) * u32(k)));
  }
  // Scattered reads of the tables are slow. As a product, a butterfly's twiddles need one of them,
  // and a few that all the threads of a line share.
  template <int Radix>
  JAXGPU_INLINE auto twiddle(const Line& line, Point<Radix> k) const {
    const int low = k.number % 4, high = k.number - low;
    auto product = twiddle(line, k.first);
    if (low > 0) product = product * twiddle(line, low * k.step);
    return high > 0 ? product * twiddle(line, high * k.step) : product;
  }

  template <class Index>
  JAXGPU_INLINE auto load(const Line& line, Index k) const {
    return adapter.load(line, k) * twiddle(line, k);
  }
  template <class Index, class Value>
  JAXGPU_INLINE void store(const Line& line, Index k, Value value) const {
    adapter.store(line, k, value * twiddle(line, k));
  }
};
template <class Adapter, class Phase>
Twiddled(Adapter, Phase, i64) -> Twiddled<Adapter, Phase>;

// As a placement in the roots of order 2 n: Bluestein's chirp exp(-pi i p^2 / n). Positions stay
// below 2^32, so the square is exact.
struct Chirp {
  i64 n;

  JAXGPU_INLINE i64 position(const Line&, i64 p) const { return i64(u64(p) * u64(p) % u64(2 * n)); }
};

// The distance from the start of a circular axis, either way round.
struct Reflected {
  i64 length;

  JAXGPU_INLINE i64 position(const Line&, i64 p) const { return smaller(p, length - p); }
};

}  // namespace jaxgpu::fft
