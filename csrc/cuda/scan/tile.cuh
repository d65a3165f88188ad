// This file says how an (outer, length, inner) array is cut into tiles, and how a block's threads
// share a tile.
//
// With outer and length taken as one axis of steps, the array is a matrix of steps by columns, and
// a tile is a rectangle of it. A tile's steps are those of several whole lines, or a part of one
// line. Its columns are either all of them, which makes it contiguous, or a strip. The tiles that
// continue one another's lines are a sequence. Steps and tiles are counted in the direction of
// travel.
//
// Shared memory holds a tile in the order of global memory, in slots of one element. Thread
// `chunk * columns + column` scans one chunk, which is some consecutive steps of that column.
#pragma once

#include "cuda/intrinsics.cuh"

namespace jaxgpu::scan {

// A Tiling holds the choices of jaxgpu/_scan/cuda/tiling.py.
struct Tiling {
  i64 outer, length, inner;
  i64 direction;       // This is 1, or -1 for a reverse scan.
  i64 lines;           // A full tile spans this many indices of the outer axis.
  i64 steps, columns;  // A full tile has this size.
  i64 pitch;           // One step lies this many slots after the previous one.
  i64 alignment;       // This power of two of slots makes whole vectors of every array.
  i64 chunk_steps;     // A thread scans this many steps.
  i64 strips, sequences;
  i64 tiles;           // Each sequence has this many tiles.
  bool several_lines;  // A tile may span several indices of the outer axis.
  bool full_width;     // A tile has all the columns.
  bool ragged;         // The steps of a strip may start or end within a vector.
};

// A TileInSequence names the tile that comes after `index` others in its sequence.
struct TileInSequence {
  u32 sequence, index;
};

// A LineIndex names a line by its positions along the outer and inner axes.
struct LineIndex {
  i64 outer, column;
};

// ThreadCoordinates arranges a block as `chunks` rows of `columns` threads.
template <int Threads>
struct ThreadCoordinates {
  int columns, chunks;
  int column, chunk;  // The threads that are left over have chunk == chunks.

  JAXGPU_INLINE explicit ThreadCoordinates(const Tiling& tiling)
      : columns(int(smaller<i64>(tiling.columns, Threads))),
        chunks(int(u32(Threads) / u32(columns))),
        column(int(u32(thread_index()) % u32(columns))),
        chunk(int(u32(thread_index()) / u32(columns))) {}

  // A column's leader is the thread of its last chunk. It learns the column's total, and exchanges
  // that with other tiles.
  JAXGPU_INLINE bool is_leader() const { return chunk == chunks - 1; }
};

// A Tile has the position and the size of one tile, which is smaller at the edges of the array.
struct Tile {
  const Tiling& tiling;
  LineIndex first;
  i64 start;   // This many steps of the tile's lines lie in earlier tiles.
  i64 origin;  // This is the index of the tile's lowest element in a dense array.
  int steps, columns;
  int line_steps;  // The tile has this many steps of each of its lines.

  JAXGPU_INLINE Tile(const Tiling& t, TileInSequence id) : tiling(t) {
    const u32 strips = t.full_width ? 1 : u32(t.strips);
    const i64 outer = id.sequence / strips * (t.several_lines ? t.lines : 1);
    const i64 lines = t.several_lines ? smaller(t.lines, t.outer - outer) : 1;
    const i64 span = lines * t.length;
    first = {t.direction > 0 ? outer : outer + lines - 1, id.sequence % strips * t.columns};
    start = t.several_lines ? 0 : id.index * t.steps;
    steps = int(smaller(t.steps, span - start));
    columns = int(t.full_width ? t.columns : smaller(t.columns, t.inner - first.column));
    line_steps = t.several_lines ? int(t.length) : steps;
    const i64 lowest = t.direction > 0 ? start : span - start - steps;
    origin = (outer * t.length + lowest) * t.inner + first.column;
  }

  // With this offset and the planner's pitch, a slot is as far into its vector in shared memory as
  // its element is in global memory.
  JAXGPU_INLINE int lowest_slot() const { return int(origin & (tiling.alignment - 1)); }

  JAXGPU_INLINE int slot(int step, int column) const {
    const int row = tiling.direction > 0 ? step : steps - 1 - step;
    return lowest_slot() + row * int(tiling.pitch) + column;
  }

  // Returns the distance in slots from one step to the next, in the direction of travel.
  JAXGPU_INLINE int stride() const { return int(tiling.direction * tiling.pitch); }

  // Returns how many whole lines of a column precede that step in the tile.
  JAXGPU_INLINE int lines_before(int step) const {
    return tiling.several_lines ? int(u32(step) / u32(line_steps)) : 0;
  }

  // Returns the line that comes after `earlier_lines` others in that column of the tile.
  JAXGPU_INLINE LineIndex line(int earlier_lines, int column) const {
    return {first.outer + earlier_lines * tiling.direction, first.column + column};
  }

  // Returns the index along the scanned axis of the step that is `offset` steps into a line's part
  // of the tile.
  JAXGPU_INLINE i64 position(int offset) const {
    return tiling.direction > 0 ? start + offset : tiling.length - 1 - start - offset;
  }

  JAXGPU_INLINE bool starts_line(int offset) const { return start == 0 && offset == 0; }
  JAXGPU_INLINE bool ends_line(int offset) const { return start + offset == tiling.length; }
};

}  // namespace jaxgpu::scan
