// These adapters make a complex DFT into a transform between a real axis and its half spectrum.
//
// A real axis of even length n = 2 m is packed as z[j] = x[2 j] + i x[2 j + 1], and z is
// transformed at length m. Bins k and m - k of the two spectra then determine one another. That
// relation is the real-FFT post-processing, or the pre-processing of the inverse. An axis of odd
// length is transformed whole. Two lines are never packed as one, since a NaN in either would spoil
// both.
#pragma once

#include "core/real.h"
#include "cuda/fft/adapters.cuh"
#include "cuda/fft/roots.cuh"

namespace jaxgpu::fft {

// This adapter presents two neighbouring real values as one complex value.
template <class Adapter>
struct Packed {
  Adapter adapter;

  JAXGPU_INLINE auto load(const LineId& line, i64 p) const {
    const auto re = adapter.load(line, 2 * p), im = adapter.load(line, 2 * p + 1);
    return Complex<decltype(re + im)>{re, im};
  }
  template <class T>
  JAXGPU_INLINE void store(const LineId& line, i64 p, Complex<T> value) const {
    adapter.store(line, 2 * p, value.re);
    adapter.store(line, 2 * p + 1, value.im);
  }
};
template <class Adapter>
Packed(Adapter) -> Packed<Adapter>;

// This change makes bins 0 and n / 2 real. It selects and does not multiply, so even a NaN is
// dropped.
struct RealEnds {
  i64 n;

  template <class T>
  JAXGPU_INLINE Complex<T> operator()(const LineId&, i64 p, Complex<T> value) const {
    const bool end = u32(p) == 0 || (n % 2 == 0 && u32(p) == u32(n / 2));
    return {value.re, end ? T(0) : value.im};
  }
};

// This adapter loads the whole spectrum of n real values from its first half.
template <class Adapter>
struct Hermitian {
  Adapter half;
  i64 n;

  JAXGPU_INLINE auto load(const LineId& line, i64 p) const {
    const auto value = half.load(line, smaller(p, n - p));
    return 2 * p > n ? conjugate(value) : value;
  }
};
template <class Adapter>
Hermitian(Adapter, i64) -> Hermitian<Adapter>;

// This adapter reads the conjugate of the half spectrum, and loads the points whose forward DFT is
// the conjugate of z.
template <class Adapter, class RootTable>
struct RealPreProcessed {
  Adapter half;
  RootTable roots;
  i64 m;

  template <class Index>
  JAXGPU_INLINE auto load(const LineId& line, Index p) const {
    return real_fft_bin(half.load(line, p), half.load(line, m - p), arc_root<2>(roots, m, line, p));
  }
};
template <class Adapter, class RootTable>
RealPreProcessed(Adapter, RootTable, i64) -> RealPreProcessed<Adapter, RootTable>;

// This adapter loads bin p = part + k * parts of the half spectrum. It reads z's spectrum, divided
// by two, from `held`, where the block keeps it by line and point. The lines are numbered as
// MirroredLines unless there is one part. Past bin m the result is meaningless.
template <class Adapter, class RootTable>
struct RealPostProcessed {
  Adapter held;
  RootTable roots;
  i64 m, parts;

  JAXGPU_INLINE auto load(const LineId& line, i64 k) const {
    LineId mirrored_line = line;
    mirrored_line.slot ^= parts > 1;
    const u32 p = u32(line.part + k * parts);
    const int mirrored = int(m / parts) - (line.part > m % parts) - int(k);
    const auto bin = held.load(line, k);
    const auto mirror = held.load(mirrored_line, parts > 1 ? larger(mirrored, 0) : mirrored);
    // The spectrum of z has period m, and no bin m of its own.
    return real_fft_bin(p == u32(m) ? mirror : bin, p == 0 ? bin : mirror,
                        roots.load(line, line.part + k * parts));
  }
};
template <class Adapter, class RootTable>
RealPostProcessed(Adapter, RootTable, i64, i64) -> RealPostProcessed<Adapter, RootTable>;

// A MirroredPair holds the values at positions j and m - j. A task that takes positions 0 to m / 2
// as such pairs loads each bin once, and does half the arithmetic of the two adapters above.
template <class Value>
struct MirroredPair {
  Value low, high;

  JAXGPU_INLINE MirroredPair operator+(MirroredPair other) const {
    return {low + other.low, high + other.high};
  }
};

// This adapter loads and stores MirroredPairs. If the axis has only m positions, `end` is 0, which
// then stands for position m. Otherwise `end` is m.
template <class Adapter>
struct InPairs {
  Adapter adapter;
  i64 m, end;

  JAXGPU_INLINE auto load(const LineId& line, i64 j) const {
    using Pair = MirroredPair<decltype(adapter.load(line, j))>;
    return Pair{adapter.load(line, j), adapter.load(line, end != m && j == 0 ? end : m - j)};
  }
  template <class Value>
  JAXGPU_INLINE void store(const LineId& line, i64 j, MirroredPair<Value> pair) const {
    adapter.store(line, j, pair.low);
    if (2 * j != m && (j > 0 || end == m)) adapter.store(line, m - j, pair.high);
  }
};
template <class Adapter>
InPairs(Adapter, i64, i64) -> InPairs<Adapter>;

// This change does the post-processing or the pre-processing of a MirroredPair.
template <class RootTable>
struct RealFftPair {
  RootTable roots;

  template <class Value>
  JAXGPU_INLINE MirroredPair<Value> operator()(const LineId& line, i64 j,
                                               MirroredPair<Value> pair) const {
    const auto bins = real_fft_pair(pair.low, pair.high, roots.load(line, j));
    return {bins.bin, bins.mirror};
  }
};
template <class RootTable>
RealFftPair(RootTable) -> RealFftPair<RootTable>;

// This change applies another to both values of a MirroredPair.
template <class Change>
struct OnBoth {
  Change change;
  i64 m;

  template <class Value>
  JAXGPU_INLINE auto operator()(const LineId& line, i64 j, MirroredPair<Value> pair) const {
    using Pair = MirroredPair<decltype(change(line, j, pair.low))>;
    return Pair{change(line, j, pair.low), change(line, m - j, pair.high)};
  }
};
template <class Change>
OnBoth(Change, i64) -> OnBoth<Change>;

}  // namespace jaxgpu::fft
