// This file lays out the bytecode of the selective scan's kernels, which
// jaxgpu/_selective/cpu/plans.py writes. Exports hold bytecode, so a record never changes: a new
// meaning takes a new kernel.
//
// The bytecode of `scan_selective_forward`, `scan_selective_tangent` and `scan_selective_backward`
// is a Header followed by two ArrayRecords for each Name: the array's, and then its tangent's or
// cotangent's. An absent input counts as zero, except that an absent z means no gate. An absent
// result is not written. One member of the batch has these shapes:
//
//   u, delta, z, y    length, groups, width
//   B, C              length, groups, states
//   A, h0, last       groups, width, states
//   D, bias           groups, width
//   resets            length, groups, width      or      length
//   checkpoints       tiles, states, groups, width
//
// A tile is 16 steps, counted in the scan's direction, and its checkpoint is the state before it.
//
// The bytecode of `scan_selective_sums` is a SumsHeader followed by its SumRecords.
#pragma once

#include "cpu/bytecode.h"

namespace jaxgpu::cpu::scan::selective {

enum Name : i64 {
  kU,
  kDelta,
  kA,
  kB,
  kC,
  kD,
  kZ,
  kBias,
  kH0,
  kResets,
  kY,
  kLast,
  kCheckpoints,
  kNames,
};

// A Header describes the scan and how it is divided. A *strip* is some whole groups, or a range of
// one group's channels, in one member of the batch. The strips of a group are divided evenly into
// *parts*, and the tasks share out the parts.
struct Header {
  // The scan computes in this type, which is kFloat32 or kFloat64.
  Type number;
  i64 batch, length, groups, width, states;
  i64 reverse, softplus;
  // If this is set, each channel has its own resets.
  i64 resets_by_channel;
  // If this is set, a vector holds states of one channel. Otherwise it holds channels of one group.
  i64 across_states;
  // A strip has at most this many groups, and this many channels of each. With several groups it
  // has their whole width, which must be a multiple of 64 bytes unless `across_states` is set.
  i64 strip_groups, strip_width;
  // A group has this many parts. The cotangents of B and C have an axis of parts before the batch,
  // and each part writes the sum over its own channels. If a part has several strips, those two
  // arrays must have the type `number`.
  i64 parts;
};

struct ArrayRecord {
  // The launch's argument with this index holds the array. The index is -1 if the array is absent.
  i64 argument;
  Type type;
  // One member of the batch is this many elements from the next. It is 0 if they share the array.
  i64 batch_stride;
};

// Each of the `count` sums adds up `parts` consecutive arrays of `size` elements of type `number`.
struct SumsHeader {
  Type number;
  i64 parts, size, count;
};

// Neither array has a batch stride.
struct SumRecord {
  ArrayRecord terms, total;
};

}  // namespace jaxgpu::cpu::scan::selective
