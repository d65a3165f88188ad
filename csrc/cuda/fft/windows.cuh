// These adapters lay a stretch of a signal over the positions of a circular convolution. Windowed
// does the padding and cropping, and cuts the segments of overlap-save. RightAnglePacked turns a
// real convolution into a right-angle convolution of half as many complex points.
#pragma once

#include "cuda/fft/roots.cuh"

namespace jaxgpu::fft {

JAXGPU_INLINE i64 shifted(i64 p, i64 by) { return p + by; }
template <int Radix>
JAXGPU_INLINE Point<Radix> shifted(Point<Radix> p, i64 by) {
  return {p.first + by, p.number, p.stride};
}

// Says whether p is one of the `count` positions from `first`. None of the three is over 2^31.
JAXGPU_INLINE bool within(i64 p, i64 first, i64 count) { return u32(p - first) < u32(count); }
template <int Radix>
JAXGPU_INLINE bool within(Point<Radix> p, i64 first, i64 count) {
  return u32(p.first - first) + u32(p.number * p.stride) < u32(count);
}

// This adapter presents each of an axis's `segments` windows as one more outer line. Position p of
// window q is position start + q * hop + p of the axis, modulo `period` unless that is 0. It exists
// if the axis has that position and p is one of the `count` positions from `first`. Other positions
// read as zero and are not written. `adapter` has to be a GlobalArray or a SharedArray.
template <class Adapter>
struct Windowed {
  Adapter adapter;
  i64 length, segments, start, hop, first, count, period;

  // Calls `use(line, position, exists)` with the line and the position in the underlying array.
  template <class Index, class Use>
  JAXGPU_INLINE auto visit(LineId line, Index p, Use use) const {
    const u64 outer = u64(line.outer) / u64(segments);
    const i64 origin = start + (line.outer - i64(outer) * segments) * hop;
    line.outer = i64(outer);
    if (period) {
      i64 position = origin + p;
      position += position < 0 ? period : position >= period ? -period : 0;
      return use(line, position, within(p, first, count) && u64(position) < u64(length));
    }
    const i64 low = smaller(larger(first, -origin), first + count);
    const i64 high = larger(smaller(first + count, length - origin), low);
    return use(line, shifted(p, origin), within(p, low, high - low));
  }

  template <class Index>
  JAXGPU_INLINE auto load(const LineId& line, Index p) const {
    return visit(line, p,
                 [&](LineId own, auto at, bool has) { return adapter.load_if(has, own, at); });
  }
  template <class Index, class Value>
  JAXGPU_INLINE void store(const LineId& line, Index p, Value value) const {
    visit(line, p, [&](LineId own, auto at, bool has) { adapter.store_if(has, own, at, value); });
  }
};
template <class Adapter>
Windowed(Adapter, i64, i64, i64, i64, i64, i64, i64) -> Windowed<Adapter>;

// This adapter does what With{adapter, SwapParts{}} does, but hands a Point on as a Point, which
// makes the adapters here faster.
template <class Adapter>
struct Swapped {
  Adapter adapter;

  template <class Index>
  JAXGPU_INLINE auto load(const LineId& line, Index p) const {
    return swapped(adapter.load(line, p));
  }
  template <class Index, class Value>
  JAXGPU_INLINE void store(const LineId& line, Index p, Value value) const {
    adapter.store(line, p, swapped(value));
  }
};
template <class Adapter>
Swapped(Adapter) -> Swapped<Adapter>;

// This adapter presents 2 m real values as the m points (x[p] - i x[p + m]) exp(-i pi p / 2 m).
// Their transform is the polynomial x at the roots of z^m = -i, so a product of such spectra is a
// convolution in which whatever wraps round at 2 m changes sign. That serves wherever the wrapped
// part is thrown away, and unlike the packing of real.cuh it never pairs one bin with another. Only
// the first `used` values can be other than zero.
template <class Adapter, class RootTable>
struct RightAnglePacked {
  Adapter real;
  RootTable roots;
  i64 m, used;

  template <class Index>
  JAXGPU_INLINE auto load(const LineId& line, Index p) const {
    const auto weight = arc_root<4>(roots, m, line, p);
    const auto low = real.load(line, p);
    using Value = Complex<decltype(low + low)>;
    if (used <= m) return Value{low * weight.re, low * weight.im};
    return Value{low, -real.load(line, shifted(p, m))} * weight;
  }
  template <class Index, class T>
  JAXGPU_INLINE void store(const LineId& line, Index p, Complex<T> value) const {
    const Complex<T> pair = conjugate(value) * arc_root<4>(roots, m, line, p);
    real.store(line, p, pair.re);
    if (used > m) real.store(line, shifted(p, m), pair.im);
  }
};
template <class Adapter, class RootTable>
RightAnglePacked(Adapter, RootTable, i64, i64) -> RightAnglePacked<Adapter, RootTable>;

}  // namespace jaxgpu::fft
