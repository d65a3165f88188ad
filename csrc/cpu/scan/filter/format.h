// This file lays out the bytecode of the filters' kernels, which jaxgpu/_filter/cpu/plans.py
// writes. Exports hold bytecode, so a record never changes: a new meaning takes a new kernel.
//
// The bytecode of `scan_filter_forward` and `scan_filter_backward` is a Header followed by two
// ArrayRecords for each Name: the array's, and then its cotangent's. An absent state or cotangent
// of a state counts as zero, and an absent result is not written. The arrays have these shapes:
//
//   x, y      outer, length, inner
//   zi, zf    outer, inner, sections, order
//   b, a      filters, sections, order + 1
//
// The cotangents of b and a have a filter for each line. They need x, and an order of 1 or 2.
#pragma once

#include "cpu/bytecode.h"

namespace jaxgpu::cpu::scan::filter {

enum Name : i64 { kX, kB, kA, kZi, kY, kZf, kNames };

// A Header describes the filter and how it is divided. A *channel* is a real line, or the real or
// the imaginary parts of a complex line. Channels are numbered in the order of their addresses. A
// *strip* is a range of channels, and the tasks share out the strips.
struct Header {
  // The signals and their cotangents have this type, which is real or complex, of either precision.
  Type signal;
  i64 outer, length, inner;
  i64 sections, order;
  // If this is set, the filter runs from the last step to the first.
  i64 reverse;
  // This many consecutive lines share a filter.
  i64 lines_per_filter;
  // A strip has at most this many channels, which is an even number.
  i64 strip_channels;
  // A *tile* is at most this many steps of a strip.
  i64 tile_steps;
  // The backward kernel keeps at most this many checkpoints on each level. It is at least 2.
  i64 checkpoints;
};

struct ArrayRecord {
  // The launch's argument with this index holds the array. The index is -1 if the array is absent.
  i64 argument;
  // A state is complex if the signal is. Coefficients are all real or all complex, and are complex
  // only if the signal is. Each of those arrays may have either precision.
  Type type;
};

}  // namespace jaxgpu::cpu::scan::filter
