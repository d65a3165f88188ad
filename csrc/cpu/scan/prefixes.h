// Keeps the total of a growing sequence of runs.
#pragma once

#include "cpu/scan/routines.h"

namespace jaxgpu::cpu::scan {

// Runs are combined pairwise, as a binary counter carries, so rounding errors grow with the
// logarithm of their number. Each level has the total of some power of two of them, and the prefix
// that ends with those.
class Prefixes {
 public:
  static i64 bytes(i64 most_added, i64 row_bytes) {
    return 2 * (65 - __builtin_clzll(u64(most_added))) * padded(row_bytes);
  }

  Prefixes(const Routines& routines, char* memory, i64 runs, const void* base)
      : routines_(routines),
        memory_(memory),
        runs_(runs),
        stride_(padded(runs * routines.run_bytes)),
        base_(base) {}

  // The base and all that has been added, or null if there is neither.
  const void* all() const { return base_ || depth_ > 0 ? before(depth_) : nullptr; }

  // Where to put the runs that `add` takes.
  char* next() const { return total(depth_); }

  void add() {
    for (i64 count = ++added_; count % 2 == 0; count /= 2, --depth_) {
      routines_.join(total(depth_ - 1), total(depth_), total(depth_ - 1), runs_);
    }
    if (all()) routines_.join(all(), total(depth_), total(depth_) + stride_, runs_);
    ++depth_;
  }

 private:
  static i64 padded(i64 row_bytes) { return row_bytes + 128; }

  char* total(i64 level) const { return memory_ + 2 * level * stride_; }

  const void* before(i64 level) const {
    return level == 0 ? base_ : level == 1 && !base_ ? total(0) : total(level - 1) + stride_;
  }

  const Routines& routines_;
  char* const memory_;
  const i64 runs_, stride_;
  const void* const base_;
  i64 added_ = 0, depth_ = 0;
};

}  // namespace jaxgpu::cpu::scan
