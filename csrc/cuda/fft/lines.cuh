// Where the points of a transform lie.
//
// An array is viewed as (outer, length, inner). A kernel transforms *lines*. A one-kernel transform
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
};

// All the lines of a launch. They are numbered with the column running fastest, so consecutive
// lines are neighbours in memory whenever the points of one line are not.
struct Lines {
  i64 count, parts, inner;

  JAXGPU_INLINE Line operator[](i64 index) const {
    const u64 row = u64(index) / u64(inner);
    return {i64(row / u64(parts)), i64(row % u64(parts)), index - i64(row) * inner, inner};
  }
};

// The axis is viewed as (groups, points, stride), and a line runs along the middle.
struct Strided {
  i64 points, stride;

  JAXGPU_INLINE i64 position(const Line& line, int k) const {
    const u64 part = u64(line.part);
    return i64(part / u64(stride)) * points * stride + i64(part % u64(stride)) + k * stride;
  }
};

// Lines are contiguous, and line (a, b) of a rows x columns grid is stored as line (b, a). This is
// the digit reversal that lets the later passes of a long transform work in place.
struct Transposed {
  i64 points, rows, columns;

  JAXGPU_INLINE i64 position(const Line& line, int k) const {
    const u64 part = u64(line.part);
    return (i64(part % u64(columns)) * rows + i64(part / u64(columns))) * points + k;
  }
};

}  // namespace jaxgpu::fft
