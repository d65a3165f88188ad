// These types say where the points of a transform lie.
//
// An array is viewed as (outer, length, inner), and a kernel transforms *lines*. A one-pass
// transform has one line for each (outer, inner) pair. A pass of a longer transform cuts the axis
// into `parts` lines. A *numbering* puts the lines of a pass in order, and a *placement* gives the
// position along the axis of a line's point k.
//
// They are all plain values. The stub writes a literal for whatever the plan fixes, and the
// compiler folds it, so the general arithmetic costs nothing in the simple cases.
#pragma once

#include "core/types.h"
#include "cuda/intrinsics.cuh"

namespace jaxgpu::fft {

// A LineId names one line of an array.
struct LineId {
  i64 outer, part, column;
  i64 inner;  // Neighbouring positions are this many elements apart in memory.
  int slot;   // The line has this number within its block.
};

// This is the plain numbering of all the lines of a pass. The column runs fastest, so consecutive
// lines are neighbours in memory whenever the points of one line are not. A pipeline takes the
// lines `group` at a time, and no block has lines of two groups.
struct Lines {
  i64 count, group, parts, inner;

  JAXGPU_INLINE LineId at(i64 index, int slot) const {
    const u64 row = u64(index) / u64(inner);
    return {i64(row / u64(parts)), i64(row % u64(parts)), index - i64(row) * inner, inner, slot};
  }
};

// This is the plain numbering, except that each tile starts with the last Overlap lines of the one
// before.
template <int Overlap>
struct OverlappingLines : Lines {};

template <class Numbering>
constexpr int kOverlap = 0;
template <int Overlap>
constexpr int kOverlap<OverlappingLines<Overlap>> = Overlap;

// In this numbering each even line is followed by its mirror image. That is the line which holds
// position m - p for each of its own positions p = part + k * parts. A line that mirrors itself
// appears twice, and an axis has `pairs` pairs in all. `rest` is m % parts.
struct MirroredLines {
  i64 count, group, parts, inner, pairs, rest;

  JAXGPU_INLINE LineId at(i64 index, int slot) const {
    LineId line = Lines{count, group, pairs, inner}.at(i64(u64(index) / 2), slot);
    const u64 part = u64((rest + 1) / 2 + line.part) % u64(parts);
    line.part = i64(index & 1 ? (u64(rest + parts) - part) % u64(parts) : part);
    return line;
  }
};

// This numbering reorders another, so that a pipeline's group can be a strip of columns. It views
// every `together` consecutive lines of `lines` as rows of `columns` lines each, and takes those
// rows one strip of `width` columns at a time.
struct Strips {
  Lines lines;
  i64 together, columns, width;
  i64 count = lines.count, group = lines.group;

  JAXGPU_INLINE LineId at(i64 index, int slot) const {
    const u64 rows = u64(together) / u64(columns), within = u64(index) % u64(together);
    const u64 row = within / u64(width) % rows, strip = within / u64(width) / rows;
    const u64 column = strip * u64(width) + within % u64(width);
    return lines.at(index - i64(within) + i64(row * u64(columns) + column), slot);
  }
};

// A Point is position `first + number * stride`, as input or output `number` of a butterfly. Most
// adapters take it as a plain position. The last two fields are constants once the loops are
// unrolled.
template <int Radix>
struct Point {
  i64 first;
  int number;
  i64 stride;

  JAXGPU_INLINE operator i64() const { return first + number * stride; }
};

// A TileId names the tile that a block works on. Only a pipeline has more than one group.
struct TileId {
  i64 group, tile;
};

// A block has these lines. There are Count of them, except at the end of a group.
template <int Count, class Numbering>
struct BlockLines {
  Numbering lines;
  i64 first;
  int last;  // The last line is this many after `first`.

  JAXGPU_INLINE BlockLines(Numbering all, TileId id)
      : lines(all),
        first(id.group * all.group + id.tile * (Count - kOverlap<Numbering>)),
        last(Count - 1) {
    const i64 end = smaller(all.count, (id.group + 1) * all.group);
    if (Count > 1) last = int(smaller<i64>(end - first, Count)) - 1;
  }

  JAXGPU_INLINE int thread() const { return thread_index(); }
  JAXGPU_INLINE bool has(int slot) const { return Count == 1 || slot <= last; }
  JAXGPU_INLINE LineId operator[](int slot) const { return lines.at(first + slot, slot); }
  // Returns the line in `slot`, or the last line if that slot is empty.
  JAXGPU_INLINE LineId nearest(int slot) const { return (*this)[has(slot) ? slot : last]; }
};

// This placement views the axis as (groups, points, stride), and a line runs along `points`.
struct Strided {
  i64 points, stride;

  JAXGPU_INLINE i64 position(const LineId& line, i64 k) const {
    const u64 part = u64(line.part);
    return i64(part / u64(stride)) * points * stride + i64(part % u64(stride)) + k * stride;
  }
  template <int Radix>
  JAXGPU_INLINE Point<Radix> position(const LineId& line, Point<Radix> k) const {
    return {position(line, k.first), k.number, k.stride * stride};
  }
};

// In this placement lines are contiguous, and line (a, b) of a rows x columns grid is stored as
// line (b, a). That is the digit reversal which lets the later passes of a four-step FFT work in
// place.
struct Transposed {
  i64 points, rows, columns;

  JAXGPU_INLINE i64 position(const LineId& line, i64 k) const {
    const u64 part = u64(line.part);
    return (i64(part % u64(columns)) * rows + i64(part / u64(columns))) * points + k;
  }
};

// This placement reads its positions from a table.
struct Listed {
  const u16* positions;

  JAXGPU_INLINE i64 position(const LineId&, i64 k) const { return positions[k]; }
};

}  // namespace jaxgpu::fft
