// This file adds up the parts of sums that the blocks of backward.cuh have written.
#pragma once

#include "cuda/selective/arrays.cuh"

namespace jaxgpu::selective {

// Each of the `count` rows of `parts` has `size` numbers. Threads from `first` on take one each.
template <class Parts, class Sums>
struct SumOfParts {
  Parts parts;
  Sums sums;
  i64 count, size, first;

  template <class T>
  JAXGPU_INLINE void add(i64 thread) const {
    constexpr int kAhead = 16;
    const i64 column = thread - first;
    if (column < 0 || column >= size) return;
    T total = 0;
    JAXGPU_NO_UNROLL
    for (i64 row = 0; row < count; row += kAhead) {
      const auto run = pack_of<kAhead>([&](int i) {
        return parts.template fetch<1>(row + i, column, row + i < count)
            .template numbers<T>()
            .at[0];
      });
      T sum = 0;
      JAXGPU_UNROLL
      for (int i = 0; i < kAhead; ++i) sum += run.at[i];
      total += sum;
    }
    sums.put(0, column, true, Pack<T, 1>{total});
  }
};
template <class Parts, class Sums>
SumOfParts(Parts, Sums, i64, i64, i64) -> SumOfParts<Parts, Sums>;

template <class T, int Threads, class... Each>
JAXGPU_INLINE void add_parts(Each... sums) {
  (sums.template add<T>(block_index() * Threads + thread_index()), ...);
}

}  // namespace jaxgpu::selective
