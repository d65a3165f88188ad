// Load and store adapters: everything a transform does besides its butterflies.
//
// An adapter has `load(line, k)`, `store(line, k, value)` or both. Wrappers change a value on its
// way from or to the adapter they hold, so a stub nests them from the memory outwards.
#pragma once

#include "core/complex.h"
#include "cuda/fft/lines.cuh"

namespace jaxgpu::fft {

// Bounds say which positions along the axis exist. The others read as zero and are not written.
struct Everywhere {
  JAXGPU_INLINE bool holds(i64) const { return true; }
};

struct Below {
  i64 limit;
  JAXGPU_INLINE bool holds(i64 position) const { return position < limit; }
};

// An (outer, length, inner) array. Its bound does the padding and cropping.
template <class T, class Placement, class Bound>
struct Memory {
  T* data;
  i64 length;
  Placement placement;
  Bound bound;

  JAXGPU_INLINE T& at(const Line& line, i64 position) const {
    return data[(line.outer * length + position) * line.inner + line.column];
  }
  JAXGPU_INLINE auto load(const Line& line, int k) const {
    const i64 position = placement.position(line, k);
    return bound.holds(position) ? at(line, position) : T{};
  }
  JAXGPU_INLINE void store(const Line& line, int k, T value) const {
    const i64 position = placement.position(line, k);
    if (bound.holds(position)) at(line, position) = value;
  }
};
template <class T, class Placement, class Bound>
Memory(T*, i64, Placement, Bound) -> Memory<T, Placement, Bound>;

// One axis's worth of values that the whole batch shares.
template <class Adapter>
struct Broadcast {
  Adapter adapter;

  JAXGPU_INLINE auto load(const Line& line, int k) const {
    return adapter.load(Line{0, line.part, 0, 1}, k);
  }
};
template <class Adapter>
Broadcast(Adapter) -> Broadcast<Adapter>;

// Applies `step(line, k, value)` to whatever passes through.
template <class Adapter, class Step>
struct With {
  Adapter adapter;
  Step step;

  JAXGPU_INLINE auto load(const Line& line, int k) const {
    return step(line, k, adapter.load(line, k));
  }
  template <class T>
  JAXGPU_INLINE void store(const Line& line, int k, Complex<T> value) const {
    adapter.store(line, k, step(line, k, value));
  }
};
template <class Adapter, class Step>
With(Adapter, Step) -> With<Adapter, Step>;

struct Swap {
  template <class T>
  JAXGPU_INLINE Complex<T> operator()(const Line&, int, Complex<T> value) const {
    return swapped(value);
  }
};

struct Scale {
  double factor;

  template <class T>
  JAXGPU_INLINE Complex<T> operator()(const Line&, int, Complex<T> value) const {
    return scaled(value, factor);
  }
};

// Multiplies by what another adapter loads for the same point.
template <class Factor>
struct Times {
  Factor factor;

  template <class T>
  JAXGPU_INLINE Complex<T> operator()(const Line& line, int k, Complex<T> value) const {
    return value * factor.load(line, k);
  }
};
template <class Factor>
Times(Factor) -> Times<Factor>;

}  // namespace jaxgpu::fft
