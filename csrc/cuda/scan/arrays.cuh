// The ways in which a scan reaches its arrays.
//
// An input has `fetch` and `prefetch`, which the block calls for a tile or a round; `enter`, which
// a thread calls for each line; and `at`, which gives the element for a slot. An element is a
// number, or a Pack of them.
#pragma once

#include "cuda/scan/copy.cuh"
#include "cuda/scan/rounds.cuh"

namespace jaxgpu::scan {

// An input with an element for every step of every line.
template <class T>
struct Dense {
  const T* data;
  Slots<T> slots;

  template <int Threads>
  JAXGPU_INLINE void fetch(const Tile& tile, const Seat<Threads>&) const {
    start_copy_in<Threads>(tile, data, slots);
  }

  template <int Threads>
  JAXGPU_INLINE void fetch(const Round<Threads>& round) const {
    round.for_each_unit(slots, reinterpret_cast<const Unit<T>*>(data),
                        [](Unit<T>* to, const Unit<T>* from) { start_copy_of(to, from); });
  }

  // For a tile that has all the columns.
  template <int Threads>
  JAXGPU_INLINE void prefetch(const Tile& tile, const Seat<Threads>&) const {
    constexpr int kCount = kCacheLineBytes / sizeof(Unit<T>);
    const Box box(tile, kUnits<T>);
    JAXGPU_NO_UNROLL
    for (int i = thread_index() * kCount; i < box.steps * box.columns; i += Threads * kCount) {
      prefetch_line(reinterpret_cast<const Unit<T>*>(data) + box.origin + i);
    }
  }

  JAXGPU_INLINE void enter(Line) {}
  JAXGPU_INLINE T at(int slot) const { return slots.get(slot); }
};

// Axes along which an input varies, among the outer or the inner ones: `Size` values, or as many as
// there are if it is 0, each repeated `Period` times.
template <u64 Period, u64 Size, u64 Stride>
struct Varies {
  static JAXGPU_INLINE i64 offset(i64 index) {
    const u64 place = u64(index) / Period;
    if constexpr (Size == 0) {
      return i64(place * Stride);
    } else {
      return i64(place % Size * Stride);
    }
  }
};

// From an outer or inner index of the scan to that of an input that is broadcast.
template <class... Axes>
struct Map {
  static JAXGPU_INLINE i64 offset([[maybe_unused]] i64 index) {
    return (i64(0) + ... + Axes::offset(index));
  }
};

// An input that varies along the axis, and that lines share. It is spread out in shared memory.
// It also serves for one whose rows in a tile are too short to be copied in vectors.
template <class T, class Outer, class Inner>
struct Spread {
  const T* data;
  i64 inner;
  Slots<T> slots;

  template <int Threads>
  JAXGPU_INLINE void prefetch(const Tile&, const Seat<Threads>&) const {}

  template <int Threads>
  JAXGPU_INLINE void fetch(const Tile& tile, const Seat<Threads>& seat) const {
    constexpr int kBatch = larger(1, smaller(8, int(64 / sizeof(T))));  // loads in flight
    if (seat.chunk == seat.chunks) return;
    JAXGPU_NO_UNROLL
    for (int column = seat.lane; column < tile.columns; column += seat.lanes) {
      const T* top = data + Inner::offset(tile.first.column + column);
      const auto load = [&](int step) {
        const int passed = tile.lines_before(step);
        const i64 outer = Outer::offset(tile.line(passed, column).outer);
        return top[(outer * tile.tiling.length + tile.position(step - passed * tile.period)) *
                   inner];
      };
      JAXGPU_NO_UNROLL
      for (int first = seat.chunk; first < tile.steps; first += kBatch * seat.chunks) {
        T values[kBatch];
        JAXGPU_UNROLL
        for (int i = 0; i < kBatch; ++i) {
          values[i] = load(smaller(first + i * seat.chunks, tile.steps - 1));
        }
        JAXGPU_UNROLL
        for (int i = 0; i < kBatch; ++i) {
          const int step = first + i * seat.chunks;
          if (step < tile.steps) slots.put(tile.slot(step, column), values[i]);
        }
      }
    }
  }

  template <int Threads>
  JAXGPU_INLINE void fetch(const Round<Threads>& round) const {
    if (!round.has_step()) return;
    const i64 step = Outer::offset(round.line.outer) * round.chunks.length + round.position();
    slots.put(thread_index(), data[step * inner + Inner::offset(round.line.column)]);
  }

  JAXGPU_INLINE void enter(Line) {}
  JAXGPU_INLINE T at(int slot) const { return slots.get(slot); }
};

// An input that is constant along the axis.
template <class T, class Outer, class Inner>
struct Constant {
  static constexpr bool kExists = true;
  const T* data;
  i64 inner;
  T value{};

  template <class... Where>
  JAXGPU_INLINE void fetch(const Where&...) const {}
  template <int Threads>
  JAXGPU_INLINE void prefetch(const Tile&, const Seat<Threads>&) const {}
  JAXGPU_INLINE void enter(Line line) {
    value = data[Outer::offset(line.outer) * inner + Inner::offset(line.column)];
  }
  JAXGPU_INLINE T at(int) const { return value; }
};

// An output with an element for every step of every line. It may reuse the slots of an input.
template <class T, bool Aligned = true>
struct Results {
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
  JAXGPU_INLINE void flush(const Round<Threads>& round) const {
    round.for_each_unit(slots, reinterpret_cast<Unit<T>*>(data),
                        [](const Unit<T>* from, Unit<T>* to) { *to = *from; });
  }
};

// An input or output with an element for every step, for a schedule that has no tiles.
template <class T>
struct Direct {
  static constexpr bool kExists = true;
  using Element = T;
  T* data;

  JAXGPU_INLINE void enter(Line) {}
  JAXGPU_INLINE auto at(int slot) const { return data[slot]; }
  JAXGPU_INLINE void put(int slot, T value) const { data[slot] = value; }
};

// An output with one element for each line.
template <class T>
struct LineResults {
  T* data;
  i64 inner;

  JAXGPU_INLINE void put(Line line, T value) const {
    data[line.outer * inner + line.column] = value;
  }
};

// An input that is false throughout, or an output that is not wanted.
struct Absent {
  static constexpr bool kExists = false;

  template <int Threads>
  JAXGPU_INLINE void fetch(const Tile&, const Seat<Threads>&) const {}
  template <int Threads>
  JAXGPU_INLINE void prefetch(const Tile&, const Seat<Threads>&) const {}
  JAXGPU_INLINE void enter(Line) {}
  JAXGPU_INLINE bool at(int) const { return false; }
  template <class T>
  JAXGPU_INLINE void put(Line, T) const {}
  template <int Threads, class Where>
  JAXGPU_INLINE void flush(const Where&) const {}
};

}  // namespace jaxgpu::scan
