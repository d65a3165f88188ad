// The bytecode of the scans' kernels. jaxgpu/_scan/cpu/plans.py writes it, and exports hold it, so
// a record never changes: a new meaning takes a new Function or a new kernel.
//
//   bytecode   Header, then six arrays: gates, terms, initial states, resets, results, last states
//   array   Array, then its Dimensions
//
// The terms and results are (outer, length, inner), and the states are (outer, 1, inner). Gates
// and resets broadcast to the terms. A cumulative function's input is its terms. Only `scan_lines`
// is given results and last states, and the bytecode of `scan_prefixes` ends after its Header.
//
// `scan_gains` takes a forward kProduct of floats in one chunk, whose terms may broadcast. Its
// first two arguments get a mantissa and an int32 exponent for each line.
#pragma once

#include "cpu/bytecode.h"

namespace jaxgpu::cpu::scan {

enum class Function : i64 { kSum, kProduct, kMaximum, kMinimum, kLogSumExp, kAffine };

// The totals have this many numbers for each chunk but a line's last and each column, with the
// columns rounded up to a multiple of kMostLanes. What those hold is up to the kernels.
constexpr i64 kTotalNumbers = 3;
constexpr i64 kMostLanes = 16;

// Tasks share out the *pieces*: one for each outer index, chunk and strip. There are several
// chunks or several strips, but never both.
struct Header {
  Function function;
  Type number;  // what it computes in, which is at least 32 bits wide
  i64 outer, length, inner;
  i64 reverse;
  i64 exclusive;    // for a cumulative function
  i64 identity;     // what that starts from: an integer if `number` is one, and else a double
  i64 transposed;   // for kAffine: y = h + b, h = a y, in place of h = a h + b, y = h
  i64 chunk_steps;  // a multiple of kMostLanes, or else the length. The last chunk may be shorter.
  i64 strips;       // of at least kMostLanes columns, if there are several
  i64 totals;       // the argument, if there are several chunks
};

struct Array {
  i64 argument;  // or -1 if the launch has no such array
  Type type;
  i64 size;
  i64 columns;  // its own `inner`
  i64 step;     // elements from one step to the next, which is 0 if it is constant along the axis
  i64 dimensions;
};

// A factor of the full array's flat index, the fastest first. Along every other one the array is
// broadcast, and the stride is 0.
struct Dimension {
  i64 size, stride;
};

}  // namespace jaxgpu::cpu::scan
