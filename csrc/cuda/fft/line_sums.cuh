// These tasks add up the lines of a one-pass transform, which an earlier task has left in shared
// memory. The lines are the *frames* of some signals. `overlap_add` puts each frame a hop after the
// one before, and `add_frames` puts them all in one place.
//
// A block takes a *stretch* of consecutive frames, one tile in each of its steps, and carries its
// unfinished sums from step to step in shared memory. No block needs another's results, so there
// are no atomic additions, and the sizes fix the order of every sum.
#pragma once

#include "cuda/fft/tasks.cuh"

namespace jaxgpu::fft {

// This numbering gives each signal `places` consecutive numbers, of which the first `count` are its
// frames. The others repeat a frame, and add nothing to any sum. A stretch starts `halo` numbers
// early, so that it has all the frames which cover its first sample.
struct Frames {
  i64 signals, count, places, stretch, halo, inner;
};

// The TileId has the number of a stretch, and of a step within it.
template <int Count>
struct BlockLines<Count, Frames> {
  Frames frames;
  u32 first;  // Numbers before the first signal wrap round, and so lie past the last.
  i64 step;
  static constexpr int last = Count - 1;

  JAXGPU_INLINE BlockLines(Frames all, TileId id)
      : frames(all),
        first(u32(id.group * all.stretch - all.halo + id.tile * Count)),
        step(id.tile) {}

  // The compiler must not see that this is the same in every step. It would otherwise keep every
  // twiddle in a register from one step to the next.
  JAXGPU_INLINE int thread() const { return int(opaque(step + thread_index()) - step); }

  JAXGPU_INLINE u32 signal(int slot) const { return (first + u32(slot)) / u32(frames.places); }
  JAXGPU_INLINE int frame(int slot) const { return int((first + u32(slot)) % u32(frames.places)); }

  JAXGPU_INLINE bool has(int) const { return true; }
  JAXGPU_INLINE LineId operator[](int slot) const {
    const u32 count = u32(frames.count), inner = u32(frames.inner);
    const u32 index = smaller(signal(slot), u32(frames.signals - 1)) * count +
                      smaller(u32(frame(slot)), count - 1);
    return {index / inner, 0, index % inner, frames.inner, slot};
  }
  JAXGPU_INLINE LineId nearest(int slot) const { return (*this)[slot]; }
};

// A block's threads take Size positions of several rows at a time.
template <class Tile, int Size>
struct Sweep {
  static constexpr int kBlock = Tile::kThreads * Tile::kLines;
  static constexpr int kColumns = smaller(Size, kBlock);
  static constexpr int kRows = smaller(kBlock / kColumns, Tile::kLines);

  // Calls `visit(row, position)` with the thread's first row, for each of its positions.
  template <class Visit>
  static JAXGPU_INLINE void each_position(int thread, Visit visit) {
    if (kRows * kColumns < kBlock && thread >= kRows * kColumns) return;
    const int row = int(u32(thread) / kColumns % kRows), column = int(u32(thread) % kColumns);
    JAXGPU_UNROLL
    for (int start = 0; start < Size; start += kColumns) {
      if (start + kColumns <= Size || start + column < Size) visit(row, start + column);
    }
  }
};

// Adds position p of frame f to position f * Hop + p of its signal, and stores the first `size`
// positions. Frames have Length positions, and earlier frames are added first.
//
// A *row* is the Hop positions from the start of one frame to that of the next. A tile finishes a
// row for each of its lines, and begins kHalo more. Steps leave those in two places in turn, from
// byte Carry of shared memory on.
template <class Tile, bool FromShared, bool ToShared, int Length, int Hop, int Steps, int Carry,
          class Load, class Store>
JAXGPU_INLINE void overlap_add(TileId id, Frames frames, i64 size, Load load, Store store) {
  static_assert(FromShared && !ToShared);
  using Total = decltype(load.load(LineId{}, 0));
  using Threads = Sweep<Tile, Hop>;
  constexpr int kLines = Tile::kLines, kHalo = (Length - 1) / Hop;
  constexpr int kRows = kLines + (Steps > 1 ? kHalo : 0);
  const BlockLines<kLines, Frames> lines(frames, id);
  const int step = int(id.tile);
  Total* carries = reinterpret_cast<Total*>(shared_memory<char>() + Carry);
  const Total* begun = carries + step % 2 * kHalo * Hop;
  Total* unfinished = carries + (1 - step % 2) * kHalo * Hop;

  // Most tiles lie within one signal. Their rows then need few tests, and their loads overlap.
  const auto add_row = [&](bool within, int row, int column) {
    const int frame = within ? lines.frame(0) + row : lines.frame(row);
    const i64 signal = lines.signal(within ? 0 : row), position = i64(frame) * Hop + column;
    Total total = {};
    if (step > 0 && row < kHalo) total = begun[row * Hop + column];
    JAXGPU_UNROLL
    for (int back = kHalo; back >= 0; --back) {
      const int slot = row - back, p = column + back * Hop;
      const bool is_held = slot >= 0 && slot < kLines;
      const auto term = load.load(lines[is_held ? slot : 0], smaller(p, Length - 1));
      const bool exists = within || u32(frame - back) < u32(frames.count);
      if (is_held && exists && p < Length) total = total + term;
    }
    const bool is_own = row >= kHalo || step * kLines + row >= kHalo;
    if (row >= kLines) {
      unfinished[(row - kLines) * Hop + column] = total;
    } else if (is_own && (within || (signal < frames.signals && position < size))) {
      store.store(LineId{signal, 0, 0, 1, 0}, position, total);
    }
  };

  const bool within = lines.signal(0) < frames.signals &&
                      lines.frame(0) + kLines <= smaller(frames.count, size / Hop);
  block_barrier();
  if (within) {
    Threads::each_position(lines.thread(), [&](int first, int column) {
      JAXGPU_UNROLL
      for (int start = 0; start < kRows; start += Threads::kRows) {
        if (first + start < kRows) add_row(true, first + start, column);
      }
    });
  } else {
    Threads::each_position(lines.thread(), [&](int first, int column) {
      JAXGPU_NO_UNROLL
      for (int row = first; row < kRows; row += Threads::kRows) add_row(false, row, column);
    });
  }
}

// Adds up the frames of a stretch, which has no halo and lies within one signal. Each row of
// threads makes a partial sum of its own, and keeps that from byte Carry of shared memory on.
template <class Tile, bool FromShared, bool ToShared, int Length, int Steps, int Carry, class Load,
          class Store>
JAXGPU_INLINE void add_frames(TileId id, Frames frames, Load load, Store store) {
  static_assert(FromShared && !ToShared);
  using Total = decltype(load.load(LineId{}, 0));
  using Threads = Sweep<Tile, Length>;
  const BlockLines<Tile::kLines, Frames> lines(frames, id);
  const int remaining = int(frames.count) - lines.frame(0);
  Total* totals = reinterpret_cast<Total*>(shared_memory<char>() + Carry);
  block_barrier();
  Threads::each_position(lines.thread(), [&](int row, int p) {
    Total total = {};
    JAXGPU_UNROLL
    for (int start = 0; start < Tile::kLines; start += Threads::kRows) {
      const int slot = row + start;
      const auto term = load.load(lines[smaller(slot, Tile::kLines - 1)], p);
      if (slot < Tile::kLines && slot < remaining) total = total + term;
    }
    if (id.tile > 0) total = totals[row * Length + p] + total;
    if (id.tile < Steps - 1) {
      totals[row * Length + p] = total;
    } else {
      store.store(LineId{id.group * Threads::kRows + row, 0, 0, 1, 0}, p, total);
    }
  });
}

// Runs `pass` on each tile of the block's stretch, with a barrier between two steps.
template <int Steps, class Pass>
JAXGPU_INLINE void each_stretch(Pass pass) {
  JAXGPU_NO_UNROLL
  for (int step = 0; step < Steps; ++step) {
    if (step > 0) block_barrier();
    pass(TileId{block_index(), step});
  }
}

}  // namespace jaxgpu::fft
