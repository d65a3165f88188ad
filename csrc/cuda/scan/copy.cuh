// This file moves a tile between global and shared memory, in aligned vectors of 16 bytes.
//
// A tile of full width is one contiguous range of global memory, and a strip is one range for each
// step. A range may start and end within a vector.
#pragma once

#include "cuda/scan/packs.cuh"
#include "cuda/scan/tile.cuh"

namespace jaxgpu::scan {

template <class T>
constexpr int kPerVector = sizeof(Vector) / sizeof(Unit<T>);

// TileUnits describes one array's part of a tile, with columns and slots counted in the units of
// packs.cuh and not in elements.
struct TileUnits {
  i64 origin, inner;
  int lowest, steps, columns, full_columns, pitch;
  bool full_width, ragged;

  JAXGPU_INLINE TileUnits(const Tile& tile, int units)
      : origin(tile.origin * units),
        inner(tile.tiling.inner * units),
        lowest(tile.lowest_slot() * units),
        steps(tile.steps),
        columns(tile.columns * units),
        full_columns(int(tile.tiling.columns) * units),
        pitch(int(tile.tiling.pitch) * units),
        full_width(tile.tiling.full_width),
        ragged(tile.tiling.ragged) {}
};

// Shares out among the threads the vectors of `Count` units that hold any part of a tile. It calls
// `move(slot, address, before, count)` with the start of each vector, with whether that start is
// before the vector's range, and with the number of units from there that are not past the range.
template <int Threads, int Count, class T, class Move>
JAXGPU_INLINE void for_each_vector(const TileUnits& extent, T* data, Move move) {
  const int lowest = extent.lowest, thread = thread_index();
  const auto sweep = [&](int slot, int end, int slot_stride, T* address, i64 stride, bool before,
                         int count) {
    JAXGPU_UNROLL_4
    for (; slot < end; slot += slot_stride, address += stride) move(slot, address, before, count);
  };

  if (extent.full_width) {
    const int end = lowest + extent.steps * extent.columns;
    const int head = (lowest + Count - 1) & -Count, tail = end & -Count;
    const int slot = head + thread * Count, edge = thread == 0 ? head - Count : tail;
    T* zero = data + (extent.origin - lowest);
    sweep(slot, tail, Threads * Count, zero + slot, Threads * Count, false, Count);
    if (thread == 0 ? lowest < head : thread == 1 && head <= tail && tail < end) {
      move(edge, zero + edge, thread == 0, smaller(end - edge, Count));
    }
    return;
  }

  // Steps that are Count apart are aligned alike, so a thread's vectors in a column have one shape.
  const int group = extent.ragged ? Count : 1, pitch = extent.pitch;
  const int vectors = (extent.full_columns + Count - 1) / Count + (group > 1);
  const u32 step_threads = u32(smaller(vectors, Threads / group));
  const int steps_at_once = int(Threads / step_threads) & -group,
            step = int(u32(thread) / step_threads);
  if (step >= steps_at_once) return;
  const int begin = lowest + step * pitch;
  T* top = data + extent.origin + step * extent.inner;
  int column = int(u32(thread) % step_threads) * Count - (begin & (group - 1));
  JAXGPU_NO_UNROLL
  for (; column < extent.columns; column += int(step_threads) * Count) {
    sweep(begin + column, lowest + extent.steps * pitch + column, steps_at_once * pitch,
          top + column, steps_at_once * extent.inner, extent.ragged && column < 0,
          extent.ragged ? smaller(extent.columns - column, Count) : Count);
  }
}

// Starts an asynchronous copy of a tile into shared memory. It may read a few elements from before
// a range, but none from after one.
template <int Threads, class T>
JAXGPU_INLINE void start_copy_in(const Tile& tile, const T* data, Slots<T> slots) {
  constexpr int kCount = kPerVector<T>;
  const TileUnits extent(tile, kUnits<T>);
  const auto* units = reinterpret_cast<const Unit<T>*>(data);
  const Unit<T>* end = units + tile.tiling.outer * tile.tiling.length * extent.inner;
  for_each_vector<Threads, kCount>(
      extent, units, [&](int slot, const Unit<T>* from, bool, int count) {
        if (count == kCount || end - from >= kCount) {
          return start_copy(slots.unit(slot), from, count * int(sizeof *from));
        }
        // compute-sanitizer treats a short asynchronous copy as one of a whole vector, which here
        // would pass the array's end.
        JAXGPU_NO_UNROLL
        for (int i = 0; i < count; ++i) slots.unit(slot)[i] = from[i];
      });
}

// Copies a tile to global memory. The array is `Aligned` if each slot is as far into its vector as
// its element is. Otherwise it goes unit by unit.
template <int Threads, bool Aligned, class T>
JAXGPU_INLINE void copy_out(const Tile& tile, Slots<T> slots, T* elements) {
  constexpr int kCount = kPerVector<T>;
  const TileUnits extent(tile, kUnits<T>);
  Unit<T>* data = reinterpret_cast<Unit<T>*>(elements);
  // A ragged tile goes unit by unit too, so that one instruction covers each sector that is split.
  if (!Aligned || (extent.ragged && sizeof *data >= 4)) {
    return for_each_vector<Threads, 1>(
        extent, data, [&](int slot, Unit<T>* address, bool, int) { *address = *slots.unit(slot); });
  }
  for_each_vector<Threads, kCount>(
      extent, data, [&](int slot, Unit<T>* to, bool before, int count) {
        if (before || count < kCount) return;
        *reinterpret_cast<Vector*>(to) = *reinterpret_cast<const Vector*>(slots.unit(slot));
      });
  if (kCount == 1 || !(extent.full_width || extent.ragged)) return;

  // The ends of a range that share a vector with another tile go unit by unit, one to a thread.
  const int ranges = extent.full_width ? 1 : extent.steps;
  const int size = extent.full_width ? extent.steps * extent.columns : extent.columns;
  const int rank = int(u32(thread_index()) % (2 * kCount));
  int range = int(u32(thread_index()) / (2 * kCount));
  JAXGPU_NO_UNROLL
  for (; range < ranges; range += Threads / (2 * kCount)) {
    const int begin = extent.lowest + range * extent.pitch, end = begin + size;
    const int head = smaller((begin + kCount - 1) & -kCount, end);
    const int slot = rank < kCount ? begin + rank : larger(end & -kCount, head) + rank - kCount;
    if (slot < (rank < kCount ? head : end)) {
      data[extent.origin + range * extent.inner + (slot - begin)] = *slots.unit(slot);
    }
  }
}

}  // namespace jaxgpu::scan
