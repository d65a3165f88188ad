// This file declares the interpreter of a compiled combine's instructions. Each instruction runs
// over a whole batch of lanes, so the cost of decoding it is shared among them.
#pragma once

#include "cpu/scan/tree/format.h"

namespace jaxgpu::cpu::scan::tree {

// A Batch says where the operands of instructions are. Every slot has room for whole vectors.
struct Batch {
  char* frames[kFrames];
  i64 slot_bytes;
  i64 lanes;
  // The code that runs on the batch ends here.
  const u32* end;

  template <class T>
  JAXGPU_INLINE T* at(u32 operand) const {
    return reinterpret_cast<T*>(frames[operand % kFrames] + operand / kFrames * slot_bytes);
  }
};

// A Handler executes the instruction whose opcode is `words[-1]`, and returns the next instruction.
using Handler = const u32* (*)(const u32* words, const Batch& batch);

// Each of these returns null for an instruction that it lacks. Each has a file of its own.
Handler vector_handler(Op op, LaneType type);
Handler product_handler(Op op, LaneType type);
Handler double_handler(Op op, LaneType type);
Handler scalar_handler(Op op, LaneType type);

void execute(const u32* begin, const Batch& batch);

}  // namespace jaxgpu::cpu::scan::tree
