// Where the points of a transform lie.
//
// An array is viewed as (outer, length, inner). A kernel transforms *lines*. A one-pass transform
// has one line for each (outer, inner) pair; a pass of a longer one cuts the axis into `parts`
// lines. Point k of a line lies at the position along the axis that a *placement* gives.
//
// These are plain values. The stub writes a literal for whatever the plan fixes, and the compiler
// folds it, so the general arithmetic costs nothing in the simple cases.
#pragma once

#include "core/types.h"

namespace jaxgpu::fft {

struct Line {
  i64 outer, part, column;
  i64 inner;  // the distance in memory between neighbouring positions
  int slot;   // its number within the block
};

// All the lines of a pass. They are numbered with the column running fastest, so consecutive lines
// are neighbours in memory whenever the points of one line are not. A pipeline takes them `group`
// at a time, and no block has lines of two groups.
struct Lines {
  i64 count, group, parts, inner;

  JAXGPU_INLINE Line at(i64 index, int slot) const {
    const u64 row = u64(index) / u64(inner);
    return {i64(row / u64(parts)), i64(row % u64(parts)), index - i64(row) * inner, inner, slot};
  }
};

// Lines numbered so that each even one is followed by its twin: the line that holds position m - p
// for each position p of its own, where p = part + k * parts. A line that is its own twin appears
// twice, so an axis has `pairs` pairs. `rest` is m % parts.
struct Twins {
  i64 count, group, parts, inner, pairs, rest;

  JAXGPU_INLINE Line at(i64 index, int slot) const {
    Line line = Lines{count, group, pairs, inner}.at(i64(u64(index) / 2), slot);
    const u64 part = u64((rest + 1) / 2 + line.part) % u64(parts);
    line.part = i64(index & 1 ? (u64(rest + parts) - part) % u64(parts) : part);
    return line;
  }
};

// Other lines in another order. Each `together` of those are rows of `columns`, which are taken a
// strip of `width` at a time. A pipeline's group can then be a strip.
struct Strips {
  Lines lines;
  i64 together, columns, width;
  i64 count = lines.count, group = lines.group;

  JAXGPU_INLINE Line at(i64 index, int slot) const {
    const u64 rows = u64(together) / u64(columns), within = u64(index) % u64(together);
    const u64 row = within / u64(width) % rows, strip = within / u64(width) / rows;
    const u64 column = strip * u64(width) + within % u64(width);
    return lines.at(index - i64(within) + i64(row * u64(columns) + column), slot);
  }
};

// Position `first + number * step`, as input or output `number` of a butterfly. Most adapters take
// it as a plain position. The last two fields are constants once the loops are unrolled.
template <int Radix>
struct Point {
  i64 first;
  int number;
  i64 step;

  JAXGPU_INLINE operator i64() const { return first + number * step; }
};

// Which tile a block works on.
struct Place {
  i64 group, tile;
};

// The lines of a block, of which there are Count except at the end of a group.
template <int Count, class Numbering>
struct Window {
  Numbering lines;
  i64 first;
  int last;  // counted from `first`

  JAXGPU_INLINE Window(Numbering all, Place place)
      : lines(all), first(place.group * all.group + place.tile * Count), last(Count - 1) {
    const i64 end = smaller(all.count, (place.group + 1) * all.group);
    if (Count > 1) last = int(smaller<i64>(end - first, Count)) - 1;
  }

  JAXGPU_INLINE bool has(int slot) const { return Count == 1 || slot <= last; }
  JAXGPU_INLINE Line operator[](int slot) const { return lines.at(first + slot, slot); }
  JAXGPU_INLINE Line nearest(int slot) const { return (*this)[has(slot) ? slot : last]; }
};

// The axis is viewed as (groups, points, stride), and a line runs along the middle.
struct Strided {
  i64 points, stride;

  JAXGPU_INLINE i64 position(const Line& line, i64 k) const {
    const u64 part = u64(line.part);
    return i64(part / u64(stride)) * points * stride + i64(part % u64(stride)) + k * stride;
  }
  template <int Radix>
  JAXGPU_INLINE Point<Radix> position(const Line& line, Point<Radix> k) const {
    return {position(line, k.first), k.number, k.step * stride};
  }
};

// Lines are contiguous, and line (a, b) of a rows x columns grid is stored as line (b, a). This is
// the digit reversal that lets the later passes of a long transform work in place.
struct Transposed {
  i64 points, rows, columns;

  JAXGPU_INLINE i64 position(const Line& line, i64 k) const {
    const u64 part = u64(line.part);
    return (i64(part % u64(columns)) * rows + i64(part / u64(columns))) * points + k;
  }
};

// Any order, from a table.
struct Listed {
  const u16* positions;

  JAXGPU_INLINE i64 position(const Line&, i64 k) const { return positions[k]; }
};

}  // namespace jaxgpu::fft
