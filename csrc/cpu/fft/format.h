// The records in the bytecode of `fft_passes`. jaxgpu/_fft/cpu/encoding.py writes them, and exports
// hold them, so a record never changes: a new meaning takes a new Code or a new kernel.
//
//   bytecode   Header, Storage for each storage, then the passes
//   pass       Pass, the size of each dimension, then the operations
//   operation  Code, the count of words after that one, its record, and what the record says
//   follows
//
// A pass's *lines* are numbered by its first dimensions, and the *terms* of a sum by the others. An
// *affine* is a start, a step for each position, and then a coefficient for each dimension.
#pragma once

#include "cpu/bytecode.h"

namespace jaxgpu::cpu::fft {

// Each pass's lines divide evenly among the pieces, and no piece depends on another. A task takes
// `granule` pieces at a time through all the passes.
struct Header {
  i64 is_double, pieces, granule, scratch_bytes, storages, passes;
};

// For a storage that is too large for the caches. It changes no result.
enum class Advice : i64 { kNone, kFetch, kStream };

struct Storage {
  i64 argument;  // or -1 for the task's scratch
  i64 offset;    // in bytes
  i64 piece;     // scratch holds only the pieces in hand, which are this many numbers each
  Advice advice;
};

struct Pass {
  i64 line_dimensions, term_dimensions;
  i64 width;     // the fewest lines to move together
  i64 slots;     // in a tile. Slot 0 is zero, and slot 1 takes what is discarded.
  i64 longest;   // of its transforms
  i64 repeated;  // the words of the first operations, which run once for each term
  i64 words;     // of all its operations
};

// Position p of a line is in slot start + p * step.
struct View {
  i64 start, step;
};

struct Pair {
  View re, im;
};

// In the tile if `storage` is -1. Otherwise all lines share it, and the views count its numbers.
struct Factor {
  i64 storage;
  Pair at;
};

enum class Code : i64 {
  kLoad,
  kStore,
  kCopy,
  kAdd,
  kAccumulate,
  kProduct,
  kTwiddle,
  kUntangle,
  kPermute,
  kRoots,
  kTransform,
  kScaledTransform,
};

// Loads or stores `parts` neighbouring numbers for each position, times their scales. An affine
// for their address follows, and then a size and an affine for each limit. A position exists only
// where every limit's affine is from 0 up to its size: others load as zero and are not stored.
struct Transfer {
  i64 count, storage;
  Type type;
  i64 parts, limits;
  View views[2];
  double scales[2];
};

struct Copy {
  i64 count;
  View to, from;
  double scale;
};

struct Add {
  i64 count;
  View to, a, b;
};

// Adds `from` to `total`, which the first term sets. `error` has what rounding has added so far.
struct Accumulate {
  i64 count;
  View total, error, from;
};

struct Product {
  i64 count, conjugates_b;
  Pair to, a;
  Factor b;
};

// Multiplies position p by coarse[p / run] * (1 + fine[p % run]).
struct Twiddle {
  i64 count, run;
  Pair values, coarse, fine;
};

// `untangled_pair` of core/real.h, times `scale`.
struct Untangle {
  i64 count;
  double scale;
  Pair to, to_mirror, from, from_mirror;
  Factor roots;
};

// `to[p] = from[index[p]]`, or `to[index[p]] = from[p]`. The storage holds uint16.
struct Permute {
  i64 count, storage, scatters;
  Pair to, from;
};

// exp(-2 pi i u v / order) - less. Affines for u and v follow, and neither is ever negative. The
// storage holds 2^bits fine steps less one, and then the coarse steps, in complex128.
struct Roots {
  i64 count, order, storage, bits;
  double less;
  Pair to;
};

// A forward DFT. Both parts of a Pair have one step. The radix of each stage follows, and
// stages.h says what the storage holds. In a kScaledTransform, a double for each stage follows
// those: what the stage multiplies its inputs by. That of the innermost is 1.
struct Transform {
  i64 count, storage, stages;
  Pair to, from;
};

}  // namespace jaxgpu::cpu::fft
