// These accessors serve arrays that lie only in shared memory. Fused code computes an input's tile
// in place of the copy in, and takes an output's tile in place of the copy out. arrays.cuh
// describes an accessor's members.
//
// One piece of code serves several arrays, which then share its loads and arithmetic. The first of
// those arrays has the FusedArrays, and each of the others is a plain StagedArray.
#pragma once

#include "cuda/scan/serial_layout.cuh"

namespace jaxgpu::scan {

// A StagedArray moves nothing to or from global memory.
template <class T>
struct StagedArray {
  static constexpr bool kExists = true;
  using Element = T;

  Slots<T> slots;

  template <class... Where>
  JAXGPU_INLINE void fetch(const Where&...) const {}
  template <class... Where>
  JAXGPU_INLINE void prefetch(const Where&...) const {}
  template <int Threads, class Where>
  JAXGPU_INLINE void flush(const Where&) const {}
  JAXGPU_INLINE void enter(LineIndex) {}
  JAXGPU_INLINE T at(int slot) const { return slots.get(slot); }
  JAXGPU_INLINE void put(int slot, T value) const { slots.put(slot, value); }
};

// A StagedRun holds Width neighbouring elements of type T, each made of Numbers. If an element has
// several units, they may be swizzled, and Width must be 1.
template <int Width, class T, class Number>
struct StagedRun {
  using Numbers = Pack<Number, Width * sizeof(T) / sizeof(Number)>;

  static JAXGPU_INLINE Numbers get(i64 start, int slot) {
    if constexpr (Width == 1) {
      return same_bits<Numbers>(Slots<T>{start}.get(slot));
    } else {
      return *reinterpret_cast<const Numbers*>(Slots<T>{start}.unit(slot));
    }
  }

  static JAXGPU_INLINE void put(i64 start, int slot, Numbers numbers) {
    if constexpr (Width == 1) {
      Slots<T>{start}.put(slot, same_bits<T>(numbers));
    } else {
      *reinterpret_cast<Numbers*>(Slots<T>{start}.unit(slot)) = numbers;
    }
  }
};

// `code` takes the index of a run of Width elements, and a pointer to the numbers of each of Runs.
// A thread takes Batch runs with no branch between them, so that their loads overlap. The arrays
// lie at `starts` in shared memory.
template <class T, int Width, int Batch, class Code, class... Runs>
struct FusedArrays : StagedArray<T> {
  Code code;
  i64 starts[sizeof...(Runs)];

  template <int Threads>
  JAXGPU_INLINE void fetch(const Tile& tile, const ThreadCoordinates<Threads>&) const {
    for_each_run<Threads>(tile,
                          [&](i64 run, int slot, bool is_own) { compute(run, slot, is_own); });
  }

  template <int Threads>
  JAXGPU_INLINE void flush(const Tile& tile) const {
    for_each_run<Threads>(tile, [&](i64 run, int slot, bool) { consume(run, slot); });
  }

  template <int Threads>
  JAXGPU_INLINE void fetch(const SerialIteration<Threads>& iteration) const {
    if (iteration.has_step()) compute(iteration.element(), thread_index(), true);
  }

  template <int Threads>
  JAXGPU_INLINE void flush(const SerialIteration<Threads>& iteration) const {
    if (iteration.has_step()) consume(iteration.element(), thread_index());
  }

  JAXGPU_INLINE void compute(i64 run, int slot, bool is_own) const {
    [&](auto... numbers) {
      code(run, numbers.at...);
      int i = 0;
      if (is_own) (Runs::put(starts[i++], slot, numbers), ...);
    }(typename Runs::Numbers{}...);
  }

  JAXGPU_INLINE void consume(i64 run, int slot) const {
    [&](auto... numbers) {
      int i = 0;
      ((numbers = Runs::get(starts[i++], slot)), ...);
      code(run, numbers.at...);
    }(typename Runs::Numbers{}...);
  }

  // Calls `visit(run, slot, is_own)` for this thread's runs. A batch that passes the end of the
  // tile repeats the last run, which is then not the thread's own.
  template <int Threads, class Visit>
  static JAXGPU_INLINE void for_each_run(const Tile& tile, Visit visit) {
    const Tiling& tiling = tile.tiling;
    const u32 across = u32(tiling.columns) / Width, columns = u32(tile.columns) / Width;
    const u32 count =
        tiling.full_width ? u32(tile.steps * tile.columns) / Width : u32(tile.steps) * across;
    const i64 first = i64(u64(tile.origin) / Width), pitch = i64(u64(tiling.inner) / Width);
    JAXGPU_NO_UNROLL
    for (u32 start = thread_index(); start < count; start += Batch * Threads) {
      JAXGPU_UNROLL
      for (int i = 0; i < Batch; ++i) {
        const u32 wanted = start + i * Threads, index = smaller(wanted, count - 1);
        const u32 step = tiling.full_width ? 0 : index / across, place = index - step * across;
        const u32 column = tiling.full_width ? place : smaller(place, columns - 1);
        const int slot = tile.lowest_slot() + int(step * u32(tiling.pitch) + column * Width);
        visit(first + step * pitch + column, slot, wanted == index && place == column);
      }
    }
  }
};

}  // namespace jaxgpu::scan
