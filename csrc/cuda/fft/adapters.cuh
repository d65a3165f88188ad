// Load and store adapters do everything in a transform besides its butterflies.
//
// An adapter has `load(line, p)`, `store(line, p, value)` or both. Most adapters wrap another, and
// change the position or the value on its way, so a stub nests them from the memory outwards.
// roots.cuh, real.cuh, cosine.cuh, windows.cuh and batches.cuh have more of them.
#pragma once

#include "core/convert.h"
#include "cuda/fft/lines.cuh"
#include "cuda/intrinsics.cuh"

namespace jaxgpu::fft {

// This adapter reaches an (outer, length, inner) array in global memory, and converts its elements
// to Values. Fixed says that `inner` is compiled in. The other flags are the cache hints of
// load_hinted and store_whole.
template <class Stored, class Value, bool Fixed, bool Once, bool WholeLine>
struct GlobalArray {
  Stored* data;
  i64 length;

  JAXGPU_INLINE i64 offset(const LineId& line, i64 p) const {
    return line.outer * length * line.inner + line.column + p * line.inner;
  }
  // A butterfly's points are constant distances apart only if Fixed is set. Distances that depend
  // on `inner` would be kept in registers from the loads to the stores, and would spill.
  template <int Radix>
  JAXGPU_INLINE i64 offset(const LineId& line, Point<Radix> p) const {
    if (!Fixed) return offset(line, i64(p));
    return opaque(offset(line, p.first)) + p.number * p.stride * line.inner;
  }

  template <class Index>
  JAXGPU_INLINE Value load(const LineId& line, Index p) const {
    return convert<Value>(load_hinted<Once, WholeLine>(data + offset(line, p)));
  }
  template <class Index>
  JAXGPU_INLINE void store(const LineId& line, Index p, Value value) const {
    store_whole<Once>(data + offset(line, p), convert<Stored>(value));
  }

  // The offset comes before the test, so that points share its arithmetic.
  template <class Index>
  JAXGPU_INLINE Value load_if(bool exists, const LineId& line, Index p) const {
    const i64 at = offset(line, p);
    return exists ? convert<Value>(load_hinted<Once, WholeLine>(data + at)) : Value{};
  }
  template <class Index>
  JAXGPU_INLINE void store_if(bool exists, const LineId& line, Index p, Value value) const {
    const i64 at = offset(line, p);
    if (exists) store_whole<Once>(data + at, convert<Stored>(value));
  }
};

// This adapter reaches the block's own lines in shared memory, as slabs of Columns interleaved
// lines.
template <class Value, int Columns, int SlabStride, int PositionStride>
struct SharedArray {
  JAXGPU_INLINE Value& at(const LineId& line, i64 p) const {
    // With signed arithmetic, the compiler turns constants into offsets of one address.
    if (Columns == 1)
      return shared_memory<Value>()[line.slot * SlabStride + int(p) * PositionStride];
    const u32 slab = u32(line.slot) / Columns, column = u32(line.slot) % Columns;
    return shared_memory<Value>()[int(slab * SlabStride + column) + int(p) * PositionStride];
  }
  JAXGPU_INLINE Value load(const LineId& line, i64 p) const { return at(line, p); }
  JAXGPU_INLINE void store(const LineId& line, i64 p, Value value) const { at(line, p) = value; }

  JAXGPU_INLINE Value load_if(bool exists, const LineId& line, i64 p) const {
    return exists ? at(line, p) : Value{};
  }
  JAXGPU_INLINE void store_if(bool exists, const LineId& line, i64 p, Value value) const {
    if (exists) at(line, p) = value;
  }
};

// In this adapter only the first `count` positions exist. The others read as zero and are not
// written.
template <class Adapter>
struct Truncated {
  Adapter adapter;
  i64 count;

  JAXGPU_INLINE auto load(const LineId& line, i64 p) const {
    return p < count ? adapter.load(line, p) : decltype(adapter.load(line, p)){};
  }
  template <class Value>
  JAXGPU_INLINE void store(const LineId& line, i64 p, Value value) const {
    if (p < count) adapter.store(line, p, value);
  }
};
template <class Adapter>
Truncated(Adapter, i64) -> Truncated<Adapter>;

// This adapter is for rows that fused code stores as the columns of (length, width) matrices. If a
// sector holds Sector elements, the tiles overlap by one line fewer, and so some tile of Count
// lines has the whole of any sector. That tile alone stores it, since stores to parts of sectors
// are slow.
template <class Adapter, int Count, int Sector>
struct WholeSectors {
  Adapter adapter;
  i64 length, width;

  template <class Value>
  JAXGPU_INLINE void store(const LineId& line, i64 p, Value value) const {
    const u32 index = u32(line.outer), matrix = index / u32(width);
    const u32 offset = index + (matrix * u32(length - 1) + u32(p)) * u32(width);
    // The first tile also takes the sectors that start before its lines.
    const u32 early = line.outer == line.slot ? Sector : 0;
    const u32 start = early + u32(line.slot) - offset % Sector;
    adapter.store_if(start <= early + Count - Sector, line, p, value);
  }
};

// This adapter reads an array whose last axis is `own` long as if that axis were `padded` long. The
// extra columns repeat the last one.
template <class Adapter>
struct Widened {
  Adapter adapter;
  i64 own, padded;

  JAXGPU_INLINE auto load(LineId line, i64 p) const {
    const u64 rows = u64(line.inner) / u64(padded), row = u64(line.column) / u64(padded);
    line.column = i64(row) * own + smaller(line.column - i64(row) * padded, own - 1);
    line.inner = i64(rows) * own;
    return adapter.load(line, p);
  }
};
template <class Adapter>
Widened(Adapter, i64, i64) -> Widened<Adapter>;

// This adapter keeps an array as strips of Width columns, each of which is contiguous.
template <class Adapter, int Width>
struct InStrips {
  Adapter adapter;

  JAXGPU_INLINE LineId in_strip(const LineId& line) const {
    const u64 column = u64(line.outer * line.inner + line.column);
    return {i64(column / Width), line.part, i64(column % Width), Width, line.slot};
  }
  template <class Index>
  JAXGPU_INLINE auto load(const LineId& line, Index p) const {
    return adapter.load(in_strip(line), p);
  }
  template <class Index, class Value>
  JAXGPU_INLINE void store(const LineId& line, Index p, Value value) const {
    adapter.store(in_strip(line), p, value);
  }
};

// This adapter reads rows through a radix-2 butterfly. The rows come in runs of 2 * half, and rows
// 2 j and 2 j + 1 of a run read as the sum and the difference of its rows j and j + half.
template <class Adapter>
struct Radix2PrePass {
  Adapter adapter;
  i64 half;

  template <class Index>
  JAXGPU_INLINE auto load(LineId line, Index p) const {
    const i64 row = i64(u64(line.outer) % u64(2 * half));
    line.outer += row / 2 - row;
    const auto first = adapter.load(line, p);
    line.outer += half;
    return first + scaled(adapter.load(line, p), row % 2 ? -1.0 : 1.0);
  }
};
template <class Adapter>
Radix2PrePass(Adapter, i64) -> Radix2PrePass<Adapter>;

// This adapter goes to the position that a placement gives.
template <class Adapter, class Placement>
struct At {
  Adapter adapter;
  Placement placement;

  template <class Index>
  JAXGPU_INLINE auto load(const LineId& line, Index p) const {
    return adapter.load(line, placement.position(line, p));
  }
  template <class Index, class Value>
  JAXGPU_INLINE void store(const LineId& line, Index p, Value value) const {
    adapter.store(line, placement.position(line, p), value);
  }
};
template <class Adapter, class Placement>
At(Adapter, Placement) -> At<Adapter, Placement>;

// This adapter applies `change(line, p, value)` to whatever passes through. A *change* is such a
// function object, and the rest of this file defines the general ones.
template <class Adapter, class Change>
struct With {
  Adapter adapter;
  Change change;

  JAXGPU_INLINE auto load(const LineId& line, i64 p) const {
    return change(line, p, adapter.load(line, p));
  }
  template <class Value>
  JAXGPU_INLINE void store(const LineId& line, i64 p, Value value) const {
    adapter.store(line, p, change(line, p, value));
  }
};
template <class Adapter, class Change>
With(Adapter, Change) -> With<Adapter, Change>;

// A forward DFT between two swaps of the real and imaginary parts is an inverse DFT.
struct SwapParts {
  template <class T>
  JAXGPU_INLINE Complex<T> operator()(const LineId&, i64, Complex<T> value) const {
    return swapped(value);
  }
};

struct Conjugate {
  template <class T>
  JAXGPU_INLINE Complex<T> operator()(const LineId&, i64, Complex<T> value) const {
    return conjugate(value);
  }
};

struct ToComplex {
  template <class T>
  JAXGPU_INLINE Complex<T> operator()(const LineId&, i64, T value) const {
    return {value, T(0)};
  }
};

struct RealPart {
  template <class T>
  JAXGPU_INLINE T operator()(const LineId&, i64, Complex<T> value) const {
    return value.re;
  }
};

struct Scale {
  double factor;

  template <class Value>
  JAXGPU_INLINE Value operator()(const LineId&, i64, Value value) const {
    return scaled(value, factor);
  }
};

// This change scales the value at one position.
struct Weight {
  i64 position;
  double factor;

  template <class Value>
  JAXGPU_INLINE Value operator()(const LineId&, i64 p, Value value) const {
    return p == position ? scaled(value, factor) : value;
  }
};

// This change multiplies by what another adapter loads for the same position.
template <class Factor>
struct Times {
  Factor factor;

  template <class T>
  JAXGPU_INLINE Complex<T> operator()(const LineId& line, i64 p, Complex<T> value) const {
    return value * factor.load(line, p);
  }
};
template <class Factor>
Times(Factor) -> Times<Factor>;

}  // namespace jaxgpu::fft
