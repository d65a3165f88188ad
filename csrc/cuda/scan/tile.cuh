// How an (outer, length, inner) array is cut into tiles, and a tile dealt to threads.
//
// Taking outer and length as one axis of steps, the array is a matrix of steps by columns, and a
// tile is a box of it. Its steps are those of several whole lines, or a part of one. Its columns
// are all of them, which makes it contiguous, or a strip. The tiles that continue one another's
// lines are a sequence. Steps and tiles are counted in the direction of travel.
//
// Shared memory holds a tile in the order of global memory, in slots of one element.
// Thread `chunk * lanes + lane` scans `items` consecutive steps of column `lane`.
#pragma once

#include "cuda/intrinsics.cuh"

namespace jaxgpu::scan {

// The planner's choices: see jaxgpu/_scan/cuda/tiling.py.
struct Tiling {
  i64 outer, length, inner;
  i64 direction;       // 1, or -1 for a reverse scan
  i64 lines;           // along the outer axis, in a tile
  i64 steps, columns;  // in a full tile
  i64 pitch;           // slots from one step to the next
  i64 alignment;       // slots, and a power of two, that make whole vectors of every array
  i64 items;
  i64 strips, sequences;
  i64 tiles;    // in each sequence
  bool packed;  // whether a tile may have several lines along the outer axis
  bool whole;   // whether it has all the columns
  bool ragged;  // whether the steps of a strip may start or end within a vector
};

struct Place {
  u32 sequence, index;
};

struct Line {
  i64 outer, column;
};

template <int Threads>
struct Seat {
  int lanes, chunks;
  int lane, chunk;  // threads that are left over have chunk == chunks

  JAXGPU_INLINE explicit Seat(const Tiling& tiling)
      : lanes(int(smaller<i64>(tiling.columns, Threads))),
        chunks(int(u32(Threads) / u32(lanes))),
        lane(int(u32(thread_index()) % u32(lanes))),
        chunk(int(u32(thread_index()) / u32(lanes))) {}

  // The last chunk's threads learn their columns' totals, and speak for them to other tiles.
  JAXGPU_INLINE bool leads() const { return chunk == chunks - 1; }
};

struct Tile {
  const Tiling& tiling;
  Line first;
  i64 start;   // steps of its lines that lie in earlier tiles
  i64 origin;  // its lowest element
  int steps, columns;
  int period;  // steps of one line in it

  JAXGPU_INLINE Tile(const Tiling& t, Place place) : tiling(t) {
    const u32 strips = t.whole ? 1 : u32(t.strips);
    const i64 outer = place.sequence / strips * (t.packed ? t.lines : 1);
    const i64 lines = t.packed ? smaller(t.lines, t.outer - outer) : 1, span = lines * t.length;
    first = {t.direction > 0 ? outer : outer + lines - 1, place.sequence % strips * t.columns};
    start = t.packed ? 0 : place.index * t.steps;
    steps = int(smaller(t.steps, span - start));
    columns = int(t.whole ? t.columns : smaller(t.columns, t.inner - first.column));
    period = t.packed ? int(t.length) : steps;
    const i64 lowest = t.direction > 0 ? start : span - start - steps;
    origin = (outer * t.length + lowest) * t.inner + first.column;
  }

  // With this and the planner's pitch, a slot is as far into its vector as its element is.
  JAXGPU_INLINE int lowest_slot() const { return int(origin & (tiling.alignment - 1)); }

  JAXGPU_INLINE int slot(int step, int column) const {
    const int row = tiling.direction > 0 ? step : steps - 1 - step;
    return lowest_slot() + row * int(tiling.pitch) + column;
  }

  JAXGPU_INLINE int stride() const { return int(tiling.direction * tiling.pitch); }

  JAXGPU_INLINE int lines_before(int step) const {
    return tiling.packed ? int(u32(step) / u32(period)) : 0;
  }

  // The line that comes after `passed` others in the tile.
  JAXGPU_INLINE Line line(int passed, int column) const {
    return {first.outer + passed * tiling.direction, first.column + column};
  }

  // Where along the axis a line is, `offset` steps into its part of the tile.
  JAXGPU_INLINE i64 position(int offset) const {
    return tiling.direction > 0 ? start + offset : tiling.length - 1 - start - offset;
  }

  JAXGPU_INLINE bool opens_line(int offset) const { return start == 0 && offset == 0; }
  JAXGPU_INLINE bool closes_line(int offset) const { return start + offset == tiling.length; }
};

}  // namespace jaxgpu::scan
