// This file defines the bytecode of the kernel `fft_passes`. schedule.py and encoding.py in
// jaxgpu/_fft/cpu/ write it, and passes.py there repeats this file's numbers. Exports hold the
// bytecode, so a record never changes: a new meaning takes a new Opcode or a new kernel.
//
// The bytecode is a list of 64-bit words, in this layout:
//
//   bytecode     a Header, a StorageRecord for each storage, and then the passes
//   pass         a PassHeader, the size of each dimension, and then the instructions
//   instruction  an Opcode, the count of the words after that count, the Opcode's record, and any
//                words that the record's comment says follow it
//   affine       a start, a coefficient for the position, and a coefficient for each dimension
//
// A pass's first dimensions number its *lines*, and the others number the *terms* of a sum. An
// *affine* is an integer function of the position along a line, the line and the term.
//
// A *tile* is an array of SIMD vectors, which are called its *slots*. Each lane holds one line. An
// instruction acts on the first `count` positions of every line. A record's `storage` field is an
// index into the StorageRecords, or -1 if the instruction needs no storage.
#pragma once

#include "cpu/bytecode.h"

namespace jaxgpu::cpu::fft {

// The kernel has unrolled butterflies for these radices. A stage may also have any larger prime
// radix up to kLargestRadix.
constexpr bool is_unrolled(i64 radix) { return radix <= 16 || radix == 20 || radix == 25; }
constexpr int kLargestRadix = 127;
// A pass loads at most this many lines together.
constexpr int kMaxLinesAtOnce = 128;

// A row DFT spreads each row over this many lanes.
constexpr int kRowLanes = 8;

// Each pass's lines divide evenly among the pieces, and no piece depends on another. A task takes
// `pieces_at_once` of them at a time through all the passes.
struct Header {
  i64 is_double, pieces, pieces_at_once, scratch_bytes, storages, passes;
};

// MemoryAdvice says how to treat a storage that is too large for the caches. It changes no result.
enum class MemoryAdvice : i64 { kNone, kPrefetch, kStream };

// A StorageRecord says where an array lies.
struct StorageRecord {
  // The array is in this argument of the launch, or in the task's scratch if this is -1.
  i64 argument;
  // The array starts this many bytes into that memory.
  i64 offset;
  // Scratch holds only the pieces that the task is working on, which have this many real numbers
  // each. The field is 0 for an array in an argument.
  i64 numbers_per_piece;
  MemoryAdvice advice;
};

struct PassHeader {
  i64 line_dimensions, term_dimensions;
  // The pass loads this many lines together, rounded up to whole tiles.
  i64 lines_at_once;
  // Each tile has this many slots. Slot 0 holds zero, and slot 1 takes discarded values.
  i64 slots;
  // The pass's longest DFT has this many points.
  i64 longest_dft;
  // The instructions in the first `term_words` words run once for each term, and the rest once.
  i64 term_words;
  // All the instructions together take this many words.
  i64 words;
};

// A SlotView puts position p of a line in slot `start + p * stride`.
struct SlotView {
  i64 start, stride;
};

struct ComplexView {
  SlotView re, im;
};

// A Multiplier is in the tile if `storage` is -1. Otherwise it is a table that all lines share, and
// the view counts that table's real numbers in place of slots.
struct Multiplier {
  i64 storage;
  ComplexView view;
};

// kLoad and kStore have a TransferRecord, and kScaledDft has a DftRecord. Every other Opcode has
// the record of its own name.
enum class Opcode : i64 {
  kLoad,
  kStore,
  kCopy,
  kAdd,
  kAccumulate,
  kMultiply,
  kTwiddle,
  kRealFftProcess,
  kPermute,
  kComputeRoots,
  kDft,
  kScaledDft,
  kRowDft,
  kButterflies,
};

// This instruction loads or stores `parts` adjacent numbers for each position, times their scales.
// An affine for their address follows the record, and then a size and an affine for each limit. A
// position exists only where `0 <= affine < size` for every limit. Any other position loads as
// zero and is not stored.
struct TransferRecord {
  i64 count, storage;
  Type type;
  i64 parts, limits;
  SlotView views[2];
  double scales[2];
};

// This instruction sets `to = from * scale`.
struct CopyRecord {
  i64 count;
  SlotView to, from;
  double scale;
};

// This instruction sets `to = a + b`.
struct AddRecord {
  i64 count;
  SlotView to, a, b;
};

// This instruction adds `from` to `total`, which starts from zero at the first term. `error` keeps
// what rounding has added to the total so far.
struct AccumulateRecord {
  i64 count;
  SlotView total, error, from;
};

// This instruction sets `to = a * b`, or `to = a * conjugate(b)`.
struct MultiplyRecord {
  i64 count, conjugates_b;
  ComplexView to, a;
  Multiplier b;
};

// This instruction multiplies `values[p]` by `coarse[p / fine_count] * (1 + fine[p % fine_count])`.
struct TwiddleRecord {
  i64 count, fine_count;
  ComplexView values, coarse, fine;
};

// This instruction does the real-FFT post-processing of core/real.h, or with other roots the
// pre-processing of the inverse, and multiplies by `scale`.
struct RealFftProcessRecord {
  i64 count;
  double scale;
  ComplexView to, to_mirror, from, from_mirror;
  Multiplier roots;
};

// This instruction sets `to[p] = from[index[p]]`, or `to[index[p]] = from[p]` if it scatters. The
// storage holds the index as uint16.
struct PermuteRecord {
  i64 count, storage, scatters;
  ComplexView to, from;
};

// This instruction sets `to = exp(-2 pi i u v / order) - minus`. Affines for u and v follow the
// record, and neither is ever negative. The storage holds complex128 roots of that order: first the
// 2^bits lowest powers, each less one, and then every power that is a multiple of 2^bits.
struct ComputeRootsRecord {
  i64 count, order, storage, bits;
  double minus;
  ComplexView to;
};

// This instruction is a forward DFT. The two parts of each view must have the same stride. The
// radix of each stage follows the record, and stages.h says what the storage holds. With
// kScaledDft, the radices are followed by a double for each stage, by which the stage multiplies
// its inputs. The innermost stage's scale is 1.
struct DftRecord {
  i64 count, storage, stages;
  ComplexView to, from;
};

// This instruction runs `count` forward DFTs of an unrolled radix, whose results do not overlap
// their inputs. A view has the first point of each, and its next points are a step of slots apart.
struct ButterfliesRecord {
  i64 count, radix;
  ComplexView to;
  i64 to_step;
  ComplexView from;
  i64 from_step;
};

// A row holds complex points, or else the DFT is that of a real row's pairs of values.
enum class RowKind : i64 { kComplex, kToHalf, kFromHalf };

// This instruction is the only one of its pass, and transforms lines whose numbers are adjacent in
// memory. `count` is the length of the complex DFT. The first stage has a `radix` from 5 to
// kRowLanes, and the later stages span `count / radix` points, which must be at least 8. Their
// radices and scales follow the record as with kScaledDft, and then the affines for the addresses
// of the source and the destination. A destination line may be its own source.
struct RowDftRecord {
  i64 count, destination, source, radix;
  RowKind kind;
  i64 sign;
  // Each source line has this many numbers, which go `source_stride` apart into a row of zeros.
  Type source_type;
  i64 source_numbers, source_stride;
  double source_scale, destination_scale;
  // The first of these storages has the twiddles of each butterfly of the first stage, as kRowLanes
  // real parts and then as many imaginary parts. The second has the roots of the real-FFT
  // processing for the bins from 1 to `count / 2`, and the third is the later stages' table.
  i64 twiddles, roots, stage_table;
  i64 stages;
};

}  // namespace jaxgpu::cpu::fft
