// Moves a tile between global and shared memory, in vectors.
//
// A tile that has all the columns is one contiguous stretch, and a strip is one for each step.
// A stretch may start and end within a vector.
#pragma once

#include "cuda/scan/tile.cuh"

namespace jaxgpu::scan {

template <class T>
constexpr int kPerVector = sizeof(Vector) / sizeof(T);

// Deals out the vectors of `Count` elements that hold any of a tile. `move(slot, address, before,
// count)` gets where one starts, whether that is before its stretch, and how many elements from
// there are not past it.
template <int Threads, int Count, class T, class Move>
JAXGPU_INLINE void for_each_vector(const Tile& tile, T* data, Move move) {
  const Tiling& tiling = tile.tiling;
  const int lowest = tile.lowest_slot(), thread = thread_index();
  const auto sweep = [&](int slot, int end, int slot_stride, T* address, i64 stride, bool before,
                         int count) {
    JAXGPU_UNROLL_4
    for (; slot < end; slot += slot_stride, address += stride) move(slot, address, before, count);
  };

  if (tiling.whole) {
    const int end = lowest + tile.steps * tile.columns;
    const int head = (lowest + Count - 1) & -Count, tail = end & -Count;
    const int slot = head + thread * Count, edge = thread == 0 ? head - Count : tail;
    T* zero = data + (tile.origin - lowest);
    sweep(slot, tail, Threads * Count, zero + slot, Threads * Count, false, Count);
    if (thread == 0 ? lowest < head : thread == 1 && head <= tail && tail < end) {
      move(edge, zero + edge, thread == 0, smaller(end - edge, Count));
    }
    return;
  }

  // Steps that are Count apart are aligned alike, so a thread's vectors in a column have one shape.
  const int group = tiling.ragged ? Count : 1, pitch = int(tiling.pitch);
  const int vectors = (int(tiling.columns) + Count - 1) / Count + (group > 1);
  const u32 team = u32(smaller(vectors, Threads / group));
  const int teams = int(Threads / team) & -group, step = int(u32(thread) / team);
  if (step >= teams) return;
  const int begin = lowest + step * pitch;
  T* top = data + tile.origin + step * tiling.inner;
  int column = int(u32(thread) % team) * Count - (begin & (group - 1));
  JAXGPU_NO_UNROLL
  for (; column < tile.columns; column += int(team) * Count) {
    sweep(begin + column, lowest + tile.steps * pitch + column, teams * pitch, top + column,
          teams * tiling.inner, tiling.ragged && column < 0,
          tiling.ragged ? smaller(tile.columns - column, Count) : Count);
  }
}

// This may read a few elements from before a stretch, but none from after it.
template <int Threads, class T>
JAXGPU_INLINE void start_copy_in(const Tile& tile, const T* data, T* slots) {
  for_each_vector<Threads, kPerVector<T>>(
      tile, data, [&](int slot, const T* address, bool, int count) {
        start_copy(slots + slot, address, count * int(sizeof(T)));
      });
}

template <int Threads, class T>
JAXGPU_INLINE void copy_out(const Tile& tile, const T* slots, T* data) {
  constexpr int kCount = kPerVector<T>;
  const Tiling& tiling = tile.tiling;
  if (tiling.ragged && sizeof(T) >= 4) {  // one instruction then covers each sector that is split
    return for_each_vector<Threads, 1>(
        tile, data, [&](int slot, T* address, bool, int) { *address = slots[slot]; });
  }
  for_each_vector<Threads, kCount>(tile, data, [&](int slot, T* address, bool before, int count) {
    if (before || count < kCount) return;
    *reinterpret_cast<Vector*>(address) = *reinterpret_cast<const Vector*>(slots + slot);
  });
  if (kCount == 1 || !(tiling.whole || tiling.ragged)) return;

  // The ends that share a vector with another tile go by element, a thread for each.
  const int stretches = tiling.whole ? 1 : tile.steps;
  const int size = tiling.whole ? tile.steps * tile.columns : tile.columns;
  const int rank = int(u32(thread_index()) % (2 * kCount));
  int stretch = int(u32(thread_index()) / (2 * kCount));
  JAXGPU_NO_UNROLL
  for (; stretch < stretches; stretch += Threads / (2 * kCount)) {
    const int begin = tile.lowest_slot() + stretch * int(tiling.pitch), end = begin + size;
    const int head = smaller((begin + kCount - 1) & -kCount, end);
    const int slot = rank < kCount ? begin + rank : larger(end & -kCount, head) + rank - kCount;
    if (slot < (rank < kCount ? head : end)) {
      data[tile.origin + stretch * tiling.inner + (slot - begin)] = slots[slot];
    }
  }
}

}  // namespace jaxgpu::scan
