// This file lays out the bytecode of `scan_tree`, which jaxgpu/_associative/cpu/ writes. Exports
// hold bytecode, so a record never changes: a new meaning takes a new Op or a new kernel.
//
// All the launches of a Program share one bytecode. It has a Header, the three functions that the
// Header describes, and then the work of each launch. A launch's first argument says how many words
// after the functions its work starts. That work is a count, and as many Passes.
#pragma once

#include "cpu/bytecode.h"

namespace jaxgpu::cpu::scan::tree {

// A *row* holds one state or cotangent for each of many lanes, as one array of lanes for each of
// its numbers. Numbers of 8 bytes come first and take two *slots* each, and all others take one.
// Booleans and narrow integers are extended to 4 bytes, and a complex number is two real ones.
struct RowLayout {
  i64 wide, narrow;

  i64 slots() const { return 2 * wide + narrow; }
};

// A function's code is a list of 32-bit words, which is padded to a whole number of 64-bit words.
struct FunctionRecord {
  // The code starts with this many words that write the constants, and need to run only once.
  i64 setup_words;
  i64 words;
  // The function's constants and temporaries take this many slots.
  i64 slots;
};

struct Header {
  RowLayout state, cotangent;
  // The last two undo a combination of the down-sweep and of the up-sweep. A scan leaves them
  // empty.
  FunctionRecord combine, undo_down, undo_up;
};

// An operand of an instruction is `kFrames * slot + frame`, where a *frame* is one of these rows.
enum Frame : u32 {
  kTemporaries,
  kEarlier,
  kLater,
  // The combine writes the combined state here. A pullback writes the later state's cotangent.
  kResult,
  // A pullback reads the combined state's cotangent here.
  kCotangent,
  // A pullback adds to the earlier state's cotangent here.
  kEarlierCotangent,
  kFrames = 8,
};

// An instruction computes in one of these types, which is that of its last operand.
enum class LaneType : u32 { kI32, kU32, kI64, kU64, kF32, kF64, kC64, kC128, kCount };

// An instruction is the word `LaneType::kCount * op + type`, its result, and its operands. A
// complex result or operand takes two words. Most operations are those of core/scalars.h, and a
// boolean is a 32-bit 0 or 1.
// clang-format off
enum class Op : u32 {
  // The operands of kFill are the low and the high word of a constant.
  kFill, kCopy,
  // kDot sums products from left to right. A count follows its result, and then three words for
  // each product: whether to subtract it, and its two factors. kDotAdd has one more operand before
  // the count, from which the sum starts.
  kDot, kDotAdd,
  kToI32, kToU32, kToI64, kToU64, kToF32, kToF64,
  kAdd, kSub, kMul, kDiv, kRem, kNeg, kAbs, kSign, kMax, kMin, kPow, kAtan2, kNextafter,
  kSqrt, kRsqrt, kExp, kExp2, kExpm1, kLog, kLog1p, kLogistic,
  kSin, kCos, kTan, kSinh, kCosh, kTanh, kAsin, kAcos, kAtan, kAsinh, kAcosh, kAtanh,
  kCbrt, kErf, kErfc, kLgamma, kFloor, kCeil, kRoundAway, kRoundEven, kToFloat16, kToBFloat16,
  kEq, kNe, kLt, kLe, kSelect, kBitAnd, kBitOr, kBitXor,
  kShiftLeft, kShiftRightLogical, kShiftRightArithmetic, kPopulationCount, kClz,
  // kPick has a signed 32-bit index, a count, and that many options. It clamps the index.
  kPick,
  // kMatmul starts with its numbers of rows and of columns, each from 2 to 4. Its results follow row
  // by row, and then a count of terms. Each term has a factor for each row and for each column.
  kMatmul,
  kCount,
};
// clang-format on

constexpr u32 kMostMatmulTerms = 64;

// A Pass applies the tree to many *chunks*, each of which is a range of the steps of one line. The
// sizes of its dimensions follow it, the fastest first, and there is a chunk for each of their
// indices. Then come its arrays, in the order of ArrayRole.
struct Pass {
  // Each chunk has this many steps.
  i64 steps;
  // A tile holds this many of those steps at a time. If they are fewer than all, they are a power
  // of two, and the pass is a forward scan of whole lines.
  i64 block_steps;
  // If this is set, `steps` is a power of two, and another pass scans the totals of the chunks.
  i64 is_subtree;
  // If this is set, chunks continue from the result before their first step.
  i64 has_prefix;
  // Chunks whose index in this dimension is 0 start their lines, and so have no prefix after all.
  // The number is -1 if there are no such chunks.
  i64 chunk_dimension;
  // A pass that undoes either sweep is a *pullback*, which runs the tree backwards on cotangents.
  i64 undoes_down, undoes_up;
  // A *tile* is this many chunks, which are scanned side by side, one in each lane.
  i64 lanes;
  // A function runs on up to this many lanes at once, a multiple of kMostLanes. It either equals
  // `lanes`, or is a multiple of `lanes`, which is then a power of two up to kMostLanes.
  i64 batch;
  i64 dimensions;

  bool is_pullback() const { return undoes_down || undoes_up; }
};

// An array is a count and that many FieldRecords. It is absent if the count is 0. A cotangent is
// zero in the fields that its array lacks.
enum ArrayRole {
  // A pass reads these states, for each step and for the result before the first.
  kElements,
  kPrefixes,
  // A pullback reads these cotangents, for the same steps.
  kCotangents,
  kPrefixCotangents,
  // A subtree reads what the scan of the totals gives its last step: a result or a cotangent.
  kEnds,
  // A pass writes each step's result, or its cotangent once the sweeps have been undone.
  kResults,
  // A pass writes its part of the input of the next level. For a scan that is the chunk's total,
  // and for a pullback it is the prefix's cotangent, to which the chunk's steps have added.
  kSummaries,
  kArrayRoles,
};

// A FieldRecord locates the numbers of one field. Its stride in each dimension of the pass follows
// it. Offsets and strides count bytes, and may be negative.
struct FieldRecord {
  // The launch's argument with this index holds the field.
  i64 argument;
  // The array stores the first of these real types, and a row holds the second.
  Type stored, held;
  // The field has this many adjacent numbers in each step, and they start at this slot of a row.
  i64 numbers, slot;
  i64 offset, step_stride;
  // A chunk that starts its line adds this to its offset, so that it reads within the array.
  i64 first_chunk_shift;
};

}  // namespace jaxgpu::cpu::scan::tree
