// This file describes the tiles of filters, and moves them between global and shared memory.
//
// A *tile* is some consecutive lines by some steps, and each thread takes one *chunk* of the steps
// of one line. Tiles and chunks start at multiples of their lengths in memory, whichever way a
// filter runs. A thread goes through its chunk in unrolled *runs* of a few steps.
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
  // A scan asks the L2 cache for the tile whose number is this much higher. A block that takes a
  // whole strip asks for its next tile, unless this is 0.
  i64 ahead;
};

// Lines are Columns if `inner` is over 1. Chunks and Steps are powers of two, and so is Lines
// unless the lines are columns.
//
// Shared memory has zeros for the steps past the end of a line. A filter may run through those too,
// unless it has a state to take or to give at the line's Ends.
template <int Lines, int Chunks, int Steps, int Run, bool Columns, bool Reverse, bool Ends>
struct Shape {
  static constexpr int kLines = Lines, kChunks = Chunks, kSteps = Steps, kRun = Run;
  static constexpr int kThreads = Lines * Chunks, kSpan = Chunks * Steps, kRuns = Steps / Run;
  static constexpr bool kColumns = Columns, kReverse = Reverse, kEnds = Ends;
  // In an *interleaved* tile, adjacent threads and adjacent slots of shared memory take adjacent
  // columns. In any other they take one line's chunks and steps, and copies transpose any columns.
  static constexpr bool kInterleaved = Columns && Chunks < kWarpSize;

  static JAXGPU_INLINE int thread_of(int line, int chunk) {
    return kInterleaved ? chunk * Lines + line : line * Chunks + ordered(chunk, Chunks);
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
  u32 rank;  // The filter reaches this tile after that many others of its strip.
  i64 first_line, first_step;
  // The thread's chunk has these coordinates within the tile, and this many steps within the array.
  int line, chunk, count;

  JAXGPU_INLINE Tile(const Extent& whole, i64 strip, i64 earlier)
      : extent(whole),
        rank(u32(earlier)),
        first_line(strip * S::kLines),
        first_step(S::ordered(earlier, whole.tiles) * S::kSpan),
        line(S::kInterleaved ? thread_index() % S::kLines : thread_index() / S::kChunks),
        chunk(S::kInterleaved ? thread_index() / S::kLines
                              : S::ordered(thread_index() % S::kChunks, S::kChunks)),
        count(line < lines() ? larger(0, smaller(steps() - chunk * S::kSteps, S::kSteps)) : 0) {}

  // Tiles are numbered through all the strips, and then in the filter's order.
  static JAXGPU_INLINE Tile numbered(const Extent& whole, u32 number) {
    return {whole, number % u32(whole.strips), number / u32(whole.strips)};
  }

  JAXGPU_INLINE int lines() const {
    return int(smaller<i64>(extent.lines - first_line, S::kLines));
  }
  JAXGPU_INLINE int steps() const {
    return int(smaller<i64>(extent.length - first_step, S::kSpan));
  }

  // Returns a line of the array for each line of the tile, even for one past the array's end.
  JAXGPU_INLINE i64 line_in_array(int own) const { return first_line + smaller(own, lines() - 1); }
  JAXGPU_INLINE i64 chunk_in_array() const {
    const i64 chunks = (extent.length + S::kSteps - 1) / S::kSteps;
    return (first_line + line) * chunks + first_step / S::kSteps + chunk;
  }

  JAXGPU_INLINE bool is_full() const { return count == S::kSteps || (count > 0 && !S::kEnds); }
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
  using Element = T;
  using Run = Pack<T, S::kRun>;
  static constexpr int kVector = sizeof(Vector) / sizeof(T);
  // One chunk, and one line, is this many elements from the next.
  static constexpr int kStride =
      S::kInterleaved ? (S::kSteps + 1) * S::kLines : S::kSteps + kVector;
  static constexpr int kLineStride =
      S::kInterleaved ? 1 : S::kChunks * kStride + S::kColumns * larger(1, 8 / S::kLines) * kVector;
  static constexpr int kBytes =
      sizeof(Pack < T, S::kInterleaved ? S::kChunks * kStride : S::kLines * kLineStride >);

  T* data;

  JAXGPU_INLINE void start_loading(const Tile<S>& tile, const T* array) const {
    for_each_access<Width>(tile, [&](int slot, i64 offset, bool exists) {
      auto* const to = reinterpret_cast<Access*>(data + slot);
      exists ? start_copy_of(to, reinterpret_cast<const Access*>(array + offset)) : void(*to = {});
    });
  }

  JAXGPU_INLINE void store(const Tile<S>& tile, T* array) const {
    for_each_access<Width>(tile, [&](int slot, i64 offset, bool exists) {
      const Access* const from = reinterpret_cast<const Access*>(data + slot);
      if (exists) store_whole<true>(reinterpret_cast<Access*>(array + offset), *from);
    });
  }

  // Asks the L2 cache for a tile, unless its rows are so narrow that there would be many requests.
  static JAXGPU_INLINE void prefetch(const Tile<S>& tile, const T* array) {
    constexpr int kRow = S::kColumns ? S::kLines : S::kSteps;
    constexpr int kEach =
        smaller(kRow & -kRow, smaller(S::kSteps, kCacheLineBytes / int(sizeof(T))));
    if constexpr (kEach * sizeof(T) >= kCacheLineBytes) {
      for_each_access<kEach>(tile, [&](int, i64 offset, bool exists) {
        if (exists) prefetch_line(array + offset);
      });
    }
  }

  // Returns the Count steps of a chunk that the filter reaches after `rank` such groups.
  template <int Count>
  JAXGPU_INLINE Pack<T, Count> read(int line, int chunk, int rank) const {
    const T* const first = start_of<Count>(line, chunk, rank);
    Pack<T, Count> stored, values;
    if constexpr (!S::kInterleaved) stored = *reinterpret_cast<const Pack<T, Count>*>(first);
    JAXGPU_UNROLL
    for (int i = 0; i < Count; ++i) {
      values.at[S::ordered(i, Count)] = S::kInterleaved ? first[i * S::kLines] : stored.at[i];
    }
    return values;
  }

  JAXGPU_INLINE Run read(const Tile<S>& tile, int run) const {
    return read<S::kRun>(tile.line, tile.chunk, run);
  }

  JAXGPU_INLINE void write(const Tile<S>& tile, int run, const Run& values) const {
    T* const first = start_of<S::kRun>(tile.line, tile.chunk, run);
    Run stored;
    JAXGPU_UNROLL
    for (int i = 0; i < S::kRun; ++i) {
      (S::kInterleaved ? first[i * S::kLines] : stored.at[i]) = values.at[S::ordered(i, S::kRun)];
    }
    if constexpr (!S::kInterleaved) *reinterpret_cast<Run*>(first) = stored;
  }

 private:
  using Access = Pack<T, Width>;
  struct Place {
    int line, step;
  };

  static JAXGPU_INLINE Place place_of(u32 element) {
    if (S::kColumns) return {int(element % S::kLines), int(element / S::kLines)};
    return {int(element / S::kSpan), int(element % S::kSpan)};
  }

  static JAXGPU_INLINE int slot_of(Place place) {
    const int chunk = int(u32(place.step) / S::kSteps), step = int(u32(place.step) % S::kSteps);
    return place.line * kLineStride + chunk * kStride + step * (S::kInterleaved ? S::kLines : 1);
  }

  template <int Count>
  JAXGPU_INLINE T* start_of(int line, int chunk, int rank) const {
    const int step = S::ordered(rank, S::kSteps / Count) * Count;
    return data + slot_of({line, chunk * S::kSteps}) + step * (S::kInterleaved ? S::kLines : 1);
  }

  // A thread's place and a round's add up without a carry, so a round adds only constants.
  template <int Each, class Visit>
  static JAXGPU_INLINE void for_each_access(const Tile<S>& tile, Visit visit) {
    constexpr int kRounds = S::kSteps / Each, kTogether = smaller(kRounds, 16);
    const Extent& extent = tile.extent;
    const Place own = place_of(u32(thread_index()) * Each);
    const i64 line = tile.first_line + own.line, outer = line / extent.inner;
    const i64 start = outer * extent.length + tile.first_step + own.step;
    const i64 offset = start * extent.inner + (line - outer * extent.inner);
    const auto place = [](int round) { return place_of(u32(round * S::kThreads * Each)); };
    const auto distance = [&](Place by) {
      return by.line * extent.length + by.step * extent.inner;
    };
    const int lines = tile.lines() - own.line, steps = tile.steps() - own.step;
    const auto each_round = [&](auto exists) {
      JAXGPU_NO_UNROLL
      for (int first = 0; first < kRounds; first += kTogether) {
        const Place most = place(first);
        const int slot = slot_of(own) + slot_of(most);
        const i64 base = opaque(offset + distance(most));
        JAXGPU_UNROLL
        for (int i = 0; i < kTogether; ++i) {
          const Place rest = place(i);
          visit(slot + slot_of(rest), base + distance(rest),
                exists(rest.line < lines - most.line && rest.step < steps - most.step));
        }
      }
    };
    if (tile.lines() == S::kLines && tile.steps() == S::kSpan) {
      each_round([](bool) { return true; });
    } else {
      each_round([](bool is_within) { return is_within; });
    }
  }
};

// Calls `visit(has)`, where `has(run, step)` says whether the thread's chunk has that step. A full
// chunk gets code of its own, without those tests.
template <class S, class Visit>
JAXGPU_INLINE void with_steps(const Tile<S>& tile, Visit visit) {
  if (tile.is_full()) {
    visit([](int, int) { return true; });
  } else if (S::kEnds && tile.count > 0) {
    visit([&](int run, int step) { return tile.has(run, step); });
  }
}

}  // namespace jaxgpu::filter
