// This file lays out the bytecode of the scans' kernels, which jaxgpu/_scan/cpu/plans.py writes.
// Exports hold bytecode, so a record never changes: a new meaning takes a new Function or a new
// kernel.
//
// The bytecode is a Header followed by six arrays: the gates, terms, initial states, resets,
// results and last states. Each array is an ArrayRecord followed by its Dimensions.
//
// The terms and results are (outer, length, inner), and the states are (outer, 1, inner). Gates
// and resets broadcast to the terms. A cumulative function's input is its terms. Only `scan_lines`
// is given results and last states, and the bytecode of `scan_prefixes` ends after its Header.
//
// `scan_gains` takes a forward kProduct of floats in one chunk, whose terms may broadcast. For each
// slice, it writes a mantissa to its first argument and an int32 exponent to its second.
#pragma once

#include "cpu/bytecode.h"

namespace jaxgpu::cpu::scan {

enum class Function : i64 { kSum, kProduct, kMaximum, kMinimum, kLogSumExp, kAffine };

// The workspace of totals has kTotalNumbers numbers for each column of every chunk except a slice's
// last, with the columns rounded up to a multiple of kMostLanes. The kernels decide what those
// numbers mean.
constexpr i64 kTotalNumbers = 3;
constexpr i64 kMostLanes = 16;

// A Header describes the scan and how it is divided. The tasks share out pieces, and there is one
// piece for each outer index, chunk (a range of steps) and strip (a range of columns). A scan may
// have several chunks or several strips, but never both.
struct Header {
  Function function;
  // The scan computes in this type, which is at least 32 bits wide.
  Type number;
  i64 outer, length, inner;
  i64 reverse;
  // Only a cumulative function can be exclusive.
  i64 exclusive;
  // An exclusive scan starts from this value. It is an integer if `number` is an integer type, and
  // otherwise the bits of a double.
  i64 identity;
  // A transposed kAffine computes y = h + b, h = a y, in place of h = a h + b, y = h.
  i64 transposed;
  // The steps in a chunk are a multiple of kMostLanes, or else the whole length. The last chunk may
  // be shorter.
  i64 chunk_steps;
  // If there are several strips, each has at least kMostLanes columns.
  i64 strips;
  // If there are several chunks, the launch's argument with this index holds their totals.
  i64 totals;
};

struct ArrayRecord {
  // The launch's argument with this index holds the array. The index is -1 if the array is absent.
  i64 argument;
  Type type;
  // The array stores this many elements.
  i64 size;
  // The array stores this many columns, which is fewer than `inner` if it broadcasts across them.
  i64 columns;
  // One step is this many elements from the next. It is 0 if the array is constant along the axis.
  i64 step_stride;
  // This many Dimensions follow the record.
  i64 dimensions;
};

// A Dimension is one factor of the full array's flat index, and the fastest comes first. They
// alternate between those that the array stores and those that it broadcasts along, whose stride is
// 0. Strides count elements.
struct Dimension {
  i64 size, stride;
};

}  // namespace jaxgpu::cpu::scan
