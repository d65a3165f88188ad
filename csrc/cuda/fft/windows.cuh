// Adapters that lay a stretch of a signal over the positions of a circular convolution.
#pragma once

#include "cuda/fft/phases.cuh"

namespace jaxgpu::fft {

JAXGPU_INLINE i64 shifted(i64 p, i64 by) { return p + by; }
template <int Radix>
JAXGPU_INLINE Point<Radix> shifted(Point<Radix> p, i64 by) {
  return {p.first + by, p.number, p.step};
}

// Whether p is one of `count` from `first`. None of them is over 2^31.
JAXGPU_INLINE bool within(i64 p, i64 first, i64 count) { return u32(p - first) < u32(count); }
template <int Radix>
JAXGPU_INLINE bool within(Point<Radix> p, i64 first, i64 count) {
  return u32(p.first - first) + u32(p.number * p.step) < u32(count);
}

// Each of an axis's `blocks` windows counts as one more outer line. Position p of window q is
// position start + q * hop + p of the axis, modulo `period` unless that is 0. It exists if the axis
// has that position and p is one of `count` from `first`. The others read as zero and are not
// written. The adapter is a Memory or a Shared.
template <class Adapter>
struct Windowed {
  Adapter adapter;
  i64 length, blocks, start, hop, first, count, period;

  // Calls `use(line, position, exists)` of the axis.
  template <class Index, class Use>
  JAXGPU_INLINE auto visit(Line line, Index p, Use use) const {
    const u64 outer = u64(line.outer) / u64(blocks);
    const i64 origin = start + (line.outer - i64(outer) * blocks) * hop;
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
  JAXGPU_INLINE auto load(const Line& line, Index p) const {
    return visit(line, p,
                 [&](Line own, auto at, bool has) { return adapter.load_if(has, own, at); });
  }
  template <class Index, class Value>
  JAXGPU_INLINE void store(const Line& line, Index p, Value value) const {
    visit(line, p, [&](Line own, auto at, bool has) { adapter.store_if(has, own, at, value); });
  }
};
template <class Adapter>
Windowed(Adapter, i64, i64, i64, i64, i64, i64, i64) -> Windowed<Adapter>;

// With{adapter, Swap{}}, except that a Point stays one, which the adapters here are faster with.
template <class Adapter>
struct Swapped {
  Adapter adapter;

  template <class Index>
  JAXGPU_INLINE auto load(const Line& line, Index p) const {
    return swapped(adapter.load(line, p));
  }
  template <class Index, class Value>
  JAXGPU_INLINE void store(const Line& line, Index p, Value value) const {
    adapter.store(line, p, swapped(value));
  }
};
template <class Adapter>
Swapped(Adapter) -> Swapped<Adapter>;

// 2 m real values as the m points (x[p] - i x[p + m]) exp(-i pi p / 2 m). Their transform is the
// polynomial x at the roots of z^m = -i, so products of such spectra are convolutions in which
// whatever wraps round at 2 m changes sign. That serves wherever the wrapped part is thrown away,
// and unlike real.cuh's packing it never pairs one bin with another. Only the first `used` values
// can be other than zero.
template <class Adapter, class Phase>
struct Twisted {
  Adapter real;
  Phase roots;
  i64 m, used;

  template <class Index>
  JAXGPU_INLINE auto load(const Line& line, Index p) const {
    const auto twist = arc<4>(roots, m, line, p);
    const auto low = real.load(line, p);
    using Value = Complex<decltype(low + low)>;
    if (used <= m) return Value{low * twist.re, low * twist.im};
    return Value{low, -real.load(line, shifted(p, m))} * twist;
  }
  template <class Index, class T>
  JAXGPU_INLINE void store(const Line& line, Index p, Complex<T> value) const {
    const Complex<T> pair = conjugate(value) * arc<4>(roots, m, line, p);
    real.store(line, p, pair.re);
    if (used > m) real.store(line, shifted(p, m), pair.im);
  }
};
template <class Adapter, class Phase>
Twisted(Adapter, Phase, i64, i64) -> Twisted<Adapter, Phase>;

}  // namespace jaxgpu::fft
