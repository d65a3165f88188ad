// This file describes the tiles of filters, and moves them between global and shared memory.
//
// A *tile* is some consecutive lines by some steps, and each thread takes one *chunk* of the steps of
// one line. Tiles and chunks start at multiples of their lengths in memory, whichever way a filter
// runs. A thread goes through its chunk in unrolled *runs* of a few steps.
#pragma once

#include "cuda/filter/cascade.cuh"
#include "cuda/intrinsics.cuh"

namespace jaxgpu::filter {

template <class T, int Count>
struct alignas(smaller(sizeof(T) * Count, sizeof(Vector))) Pack {
  T at[Count];
};

// An array is (outer, length, inner), and has `lines` lines. A *strip* is the lines of one tile.
struct Extent {
  i64 lines, length, inner, strips, tiles;
};

// Lines are Columns if `inner` is over 1. Chunks and Steps are powers of two, and so is Lines unless the lines are columns.
template <int Lines, int Chunks, int Steps, int Run, bool Columns, bool Reverse>
struct Shape {
  static constexpr int kLines = Lines, kChunks = Chunks, kSteps = Steps, kRun = Run;
  static constexpr int kThreads = Lines * Chunks, kSpan = Chunks * Steps, kRuns = Steps / Run;
  static constexpr bool kColumns = Columns, kReverse = Reverse;

  static JAXGPU_INLINE int thread_of(int line, int chunk) {
    return Columns ? chunk * Lines + line : line * Chunks + chunk;
  }
  // Returns the index in memory of the one that the filter reaches after `rank` of `count` others.
  template <class Index>
  static JAXGPU_INLINE Index ordered(Index rank, Index count) {
    return Reverse ? count - 1 - rank : rank;
  }
};

// A Tile is one thread's view of its block's tile.
template <class S>
struct Tile {
  const Extent& extent;
  i64 first_line, first_step;
  // The thread's chunk has these coordinates within the tile, and this many steps within the array.
  int line, chunk, count;

  JAXGPU_INLINE Tile(const Extent& whole, i64 strip, i64 rank)
      : extent(whole),
        first_line(strip * S::kLines),
        first_step(S::ordered(rank, whole.tiles) * S::kSpan),
        line(S::kColumns ? thread_index() % S::kLines : thread_index() / S::kChunks),
        chunk(S::kColumns ? thread_index() / S::kLines : thread_index() % S::kChunks),
        count(line < lines() ? larger(0, smaller(steps() - chunk * S::kSteps, S::kSteps)) : 0) {}

  JAXGPU_INLINE int lines() const { return int(smaller<i64>(extent.lines - first_line, S::kLines)); }
  JAXGPU_INLINE int steps() const { return int(smaller<i64>(extent.length - first_step, S::kSpan)); }

  // Returns a line of the array for each line of the tile, even for one past the array's end.
  JAXGPU_INLINE i64 line_in_array(int own) const { return first_line + smaller(own, lines() - 1); }
  JAXGPU_INLINE i64 chunk_in_array() const {
    const i64 chunks = (extent.length + S::kSteps - 1) / S::kSteps;
    return (first_line + line) * chunks + first_step / S::kSteps + chunk;
  }

  JAXGPU_INLINE bool is_full() const { return count == S::kSteps; }
  JAXGPU_INLINE bool starts_line() const { return count > 0 && holds_end(S::kReverse); }
  JAXGPU_INLINE bool ends_line() const { return count > 0 && holds_end(!S::kReverse); }
  JAXGPU_INLINE bool holds_end(bool far) const {
    const i64 start = first_step + chunk * S::kSteps;
    return far ? start + count == extent.length : start == 0;
  }

  // Runs, and the steps of a run, are numbered in the filter's order.
  JAXGPU_INLINE bool has(int run, int step) const {
    return S::ordered(run * S::kRun + step, S::kSteps) < count;
  }
};

// A Stage holds one array's tile in shared memory. Each chunk is padded so that the threads of a
// warp read different banks. One access to global memory moves Width elements.
template <class S, class T, int Width>
struct Stage {
  using Run = Pack<T, S::kRun>;
  static constexpr int kStride =
      S::kColumns ? (S::kSteps + 1) * S::kLines : S::kSteps + int(sizeof(Vector) / sizeof(T));
  static constexpr int kBytes = sizeof(Pack<T, (S::kColumns ? S::kChunks : S::kThreads) * kStride>);

  T* data;

  JAXGPU_INLINE void start_loading(const Tile<S>& tile, const T* array) const {
    for_each_access(tile, [&](int slot, i64 offset) {
      start_copy_of(reinterpret_cast<Pack<T, Width>*>(data + slot),
                    reinterpret_cast<const Pack<T, Width>*>(array + offset));
    });
  }

  JAXGPU_INLINE void store(const Tile<S>& tile, T* array) const {
    for_each_access(tile, [&](int slot, i64 offset) {
      store_whole<true>(reinterpret_cast<Pack<T, Width>*>(array + offset),
                        *reinterpret_cast<const Pack<T, Width>*>(data + slot));
    });
  }

  JAXGPU_INLINE Run read(const Tile<S>& tile, int run) const {
    const T* const first = start_of(tile, run);
    Run stored, values;
    if constexpr (!S::kColumns) stored = *reinterpret_cast<const Run*>(first);
    JAXGPU_UNROLL
    for (int i = 0; i < S::kRun; ++i) {
      values.at[S::ordered(i, S::kRun)] = S::kColumns ? first[i * S::kLines] : stored.at[i];
    }
    return values;
  }

  JAXGPU_INLINE void write(const Tile<S>& tile, int run, const Run& values) const {
    T* const first = start_of(tile, run);
    Run stored;
    JAXGPU_UNROLL
    for (int i = 0; i < S::kRun; ++i) {
      (S::kColumns ? first[i * S::kLines] : stored.at[i]) = values.at[S::ordered(i, S::kRun)];
    }
    if constexpr (!S::kColumns) *reinterpret_cast<Run*>(first) = stored;
  }

 private:
  struct Place {
    int line, step;
  };

  static JAXGPU_INLINE Place place_of(u32 element) {
    if (S::kColumns) return {int(element % S::kLines), int(element / S::kLines)};
    return {int(element / S::kSpan), int(element % S::kSpan)};
  }

  static JAXGPU_INLINE int slot_of(Place place) {
    const int chunk = int(u32(place.step) / S::kSteps), step = int(u32(place.step) % S::kSteps);
    if (S::kColumns) return chunk * kStride + step * S::kLines + place.line;
    return (place.line * S::kChunks + chunk) * kStride + step;
  }

  JAXGPU_INLINE T* start_of(const Tile<S>& tile, int run) const {
    const int within = S::ordered(run, S::kRuns) * S::kRun * (S::kColumns ? S::kLines : 1);
    return data + slot_of({tile.line, tile.chunk * S::kSteps}) + within;
  }

  // A thread's place and a round's add up without a carry, so the rounds need only constants.
  template <class Visit>
  static JAXGPU_INLINE void for_each_access(const Tile<S>& tile, Visit visit) {
    const Extent& extent = tile.extent;
    const Place own = place_of(u32(thread_index()) * Width);
    const i64 line = tile.first_line + own.line, outer = line / extent.inner;
    const i64 start = outer * extent.length + tile.first_step + own.step;
    const i64 offset = start * extent.inner + (line - outer * extent.inner);
    const int lines = tile.lines() - own.line, steps = tile.steps() - own.step;
    JAXGPU_UNROLL
    for (int i = 0; i < S::kSteps / Width; ++i) {
      const Place round = place_of(u32(i * S::kThreads * Width));
      if (round.line >= lines || round.step >= steps) continue;
      visit(slot_of(own) + slot_of(round),
            offset + round.line * extent.length + round.step * extent.inner);
    }
  }
};

// Calls `visit(has)`, where `has(run, step)` says whether the thread's chunk has that step. A full
// chunk gets code of its own, without those tests.
template <class S, class Visit>
JAXGPU_INLINE void with_steps(const Tile<S>& tile, Visit visit) {
  if (tile.is_full()) {
    visit([](int, int) { return true; });
  } else if (tile.count > 0) {
    visit([&](int run, int step) { return tile.has(run, step); });
  }
}

}  // namespace jaxgpu::filter
