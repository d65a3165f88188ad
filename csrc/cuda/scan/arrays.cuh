// An accessor is the way in which a scan's kernel reaches one array. An element of an array is a
// number or a Pack of numbers, and a slot is the place of one step of one column.
//
// An input has these members:
//
//   fetch(...)     brings a tile, or an iteration of serial.cuh, into shared memory. The whole
//                  block calls it.
//   prefetch(...)  asks the L2 cache for a tile. The whole block calls it.
//   enter(line)    tells the accessor which line this thread is about to read.
//   at(slot)       returns an element.
//
// An output has `put`, which stores an element, and `flush` if that passes through shared memory.
#pragma once

#include "cuda/scan/copy.cuh"
#include "cuda/scan/serial_layout.cuh"

namespace jaxgpu::scan {

// A DenseInput has an element for every step of every line, and is copied in vectors.
template <class T>
struct DenseInput {
  const T* data;
  Slots<T> slots;

  template <int Threads>
  JAXGPU_INLINE void fetch(const Tile& tile, const ThreadCoordinates<Threads>&) const {
    start_copy_in<Threads>(tile, data, slots);
  }

  template <int Threads>
  JAXGPU_INLINE void fetch(const SerialIteration<Threads>& iteration) const {
    iteration.for_each_unit(slots, reinterpret_cast<const Unit<T>*>(data),
                            [](Unit<T>* to, const Unit<T>* from) { start_copy_of(to, from); });
  }

  // The tile must have the array's full width.
  template <int Threads>
  JAXGPU_INLINE void prefetch(const Tile& tile, const ThreadCoordinates<Threads>&) const {
    constexpr int kCount = kCacheLineBytes / sizeof(Unit<T>);
    const TileUnits units(tile, kUnits<T>);
    JAXGPU_NO_UNROLL
    for (int i = thread_index() * kCount; i < units.steps * units.columns; i += Threads * kCount) {
      prefetch_line(reinterpret_cast<const Unit<T>*>(data) + units.origin + i);
    }
  }

  JAXGPU_INLINE void enter(LineIndex) {}
  JAXGPU_INLINE T at(int slot) const { return slots.get(slot); }
};

// A VaryingAxis is an outer or inner axis along which a broadcast input varies. The input has
// `Size` values along it, `Stride` elements apart, and each value serves `Period` consecutive
// indices of the scan. A `Size` of 0 marks the outermost axis, whose index cannot wrap round.
template <u64 Period, u64 Size, u64 Stride>
struct VaryingAxis {
  static JAXGPU_INLINE i64 offset(i64 index) {
    const u64 position = u64(index) / Period;
    if constexpr (Size == 0) {
      return i64(position * Stride);
    } else {
      return i64(position % Size * Stride);
    }
  }
};

// A BroadcastMap turns an outer or inner index of the scan into that of a broadcast input.
template <class... Axes>
struct BroadcastMap {
  static JAXGPU_INLINE i64 offset([[maybe_unused]] i64 index) {
    return (i64(0) + ... + Axes::offset(index));
  }
};

// A GatheredInput varies along the scanned axis and is fetched element by element, with a copy in
// every slot. It serves an input that several lines share, and a dense input whose steps in a tile
// are too short to be copied in vectors.
template <class T, class Outer, class Inner>
struct GatheredInput {
  // A thread has up to this many loads in flight, in up to this many bytes of registers.
  static constexpr int kMostLoads = 8, kLoadBytes = 64;

  const T* data;
  i64 inner;
  Slots<T> slots;

  template <int Threads>
  JAXGPU_INLINE void prefetch(const Tile&, const ThreadCoordinates<Threads>&) const {}

  template <int Threads>
  JAXGPU_INLINE void fetch(const Tile& tile, const ThreadCoordinates<Threads>& coords) const {
    constexpr int kBatch = larger(1, smaller(int(kMostLoads), int(kLoadBytes / sizeof(T))));
    if (coords.chunk == coords.chunks) return;
    JAXGPU_NO_UNROLL
    for (int column = coords.column; column < tile.columns; column += coords.columns) {
      const T* top = data + Inner::offset(tile.first.column + column);
      const auto load = [&](int step) {
        const int earlier_lines = tile.lines_before(step);
        const i64 outer = Outer::offset(tile.line(earlier_lines, column).outer);
        return top[(outer * tile.tiling.length +
                    tile.position(step - earlier_lines * tile.line_steps)) *
                   inner];
      };
      JAXGPU_NO_UNROLL
      for (int first = coords.chunk; first < tile.steps; first += kBatch * coords.chunks) {
        T values[kBatch];
        JAXGPU_UNROLL
        for (int i = 0; i < kBatch; ++i) {
          values[i] = load(smaller(first + i * coords.chunks, tile.steps - 1));
        }
        JAXGPU_UNROLL
        for (int i = 0; i < kBatch; ++i) {
          const int step = first + i * coords.chunks;
          if (step < tile.steps) slots.put(tile.slot(step, column), values[i]);
        }
      }
    }
  }

  template <int Threads>
  JAXGPU_INLINE void fetch(const SerialIteration<Threads>& iteration) const {
    if (!iteration.has_step()) return;
    const i64 step =
        Outer::offset(iteration.line.outer) * iteration.chunks.length + iteration.position();
    slots.put(thread_index(), data[step * inner + Inner::offset(iteration.line.column)]);
  }

  JAXGPU_INLINE void enter(LineIndex) {}
  JAXGPU_INLINE T at(int slot) const { return slots.get(slot); }
};

// A PerLineInput is constant along the scanned axis, so a thread keeps its line's value in a
// register.
template <class T, class Outer, class Inner>
struct PerLineInput {
  static constexpr bool kExists = true;
  const T* data;
  i64 inner;
  T value{};

  template <class... Where>
  JAXGPU_INLINE void fetch(const Where&...) const {}
  template <int Threads>
  JAXGPU_INLINE void prefetch(const Tile&, const ThreadCoordinates<Threads>&) const {}
  JAXGPU_INLINE void enter(LineIndex line) {
    value = data[Outer::offset(line.outer) * inner + Inner::offset(line.column)];
  }
  JAXGPU_INLINE T at(int) const { return value; }
};

// A DenseOutput has an element for every step of every line. It may reuse the slots of an input.
// It leaves in vectors only if it is `Aligned`, as copy_out describes.
template <class T, bool Aligned>
struct DenseOutput {
  static constexpr bool kExists = true;
  using Element = T;
  T* data;
  Slots<T> slots;

  JAXGPU_INLINE void put(int slot, T value) const { slots.put(slot, value); }

  template <int Threads>
  JAXGPU_INLINE void flush(const Tile& tile) const {
    copy_out<Threads, Aligned>(tile, slots, data);
  }

  template <int Threads>
  JAXGPU_INLINE void flush(const SerialIteration<Threads>& iteration) const {
    iteration.for_each_unit(slots, reinterpret_cast<Unit<T>*>(data),
                            [](const Unit<T>* from, Unit<T>* to) { *to = *from; });
  }
};

// A DirectArray is a dense input or output of the small scan, which uses no shared memory. A slot
// is then an index into the array itself.
template <class T>
struct DirectArray {
  static constexpr bool kExists = true;
  using Element = T;
  T* data;

  JAXGPU_INLINE void enter(LineIndex) {}
  JAXGPU_INLINE auto at(int slot) const { return data[slot]; }
  JAXGPU_INLINE void put(int slot, T value) const { data[slot] = value; }
};

// A PerLineOutput has one element for each line.
template <class T>
struct PerLineOutput {
  T* data;
  i64 inner;

  JAXGPU_INLINE void put(LineIndex line, T value) const {
    data[line.outer * inner + line.column] = value;
  }
};

// An AbsentArray stands for an input that is false throughout, or an output that is not wanted.
struct AbsentArray {
  static constexpr bool kExists = false;

  template <int Threads>
  JAXGPU_INLINE void fetch(const Tile&, const ThreadCoordinates<Threads>&) const {}
  template <int Threads>
  JAXGPU_INLINE void prefetch(const Tile&, const ThreadCoordinates<Threads>&) const {}
  JAXGPU_INLINE void enter(LineIndex) {}
  JAXGPU_INLINE bool at(int) const { return false; }
  template <class T>
  JAXGPU_INLINE void put(LineIndex, T) const {}
  template <int Threads, class Where>
  JAXGPU_INLINE void flush(const Where&) const {}
};

}  // namespace jaxgpu::scan
