// This file keeps the total of a growing sequence of partials, by pairwise summation.
#pragma once

#include "cpu/scan/operator_table.h"

namespace jaxgpu::cpu::scan {

// A PairwisePrefix combines partials in the pattern in which a binary counter carries, so rounding
// errors grow only with the logarithm of their number. Each level holds the total of a power of two
// of the partials, and the prefix that ends with that total.
class PairwisePrefix {
 public:
  static i64 bytes(i64 most_added, i64 row_bytes) {
    return 2 * (65 - __builtin_clzll(u64(most_added))) * padded(row_bytes);
  }

  PairwisePrefix(const OperatorTable& table, char* memory, i64 vectors, const void* base)
      : table_(table),
        memory_(memory),
        vectors_(vectors),
        stride_(padded(vectors * table.partial_bytes)),
        base_(base) {}

  // Returns the total of the base and all that has been added, or null if there is neither.
  const void* all() const { return base_ || depth_ > 0 ? before(depth_) : nullptr; }

  // Returns the place where the caller puts the partials for the next `add`.
  char* next() const { return total(depth_); }

  void add() {
    for (i64 count = ++added_; count % 2 == 0; count /= 2, --depth_) {
      table_.join(total(depth_ - 1), total(depth_), total(depth_ - 1), vectors_);
    }
    if (all()) table_.join(all(), total(depth_), total(depth_) + stride_, vectors_);
    ++depth_;
  }

 private:
  static i64 padded(i64 row_bytes) { return row_bytes + 128; }

  char* total(i64 level) const { return memory_ + 2 * level * stride_; }

  const void* before(i64 level) const {
    return level == 0 ? base_ : level == 1 && !base_ ? total(0) : total(level - 1) + stride_;
  }

  const OperatorTable& table_;
  char* const memory_;
  const i64 vectors_, stride_;
  const void* const base_;
  i64 added_ = 0, depth_ = 0;
};

}  // namespace jaxgpu::cpu::scan
