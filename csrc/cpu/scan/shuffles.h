// This file has the shuffles that scan within a vector by recursive doubling, where the vector
// holds several steps of a few columns. layout.h says which lanes hold which steps.
#pragma once

#include "cpu/scan/permutation.h"

namespace jaxgpu::cpu::scan {

struct Shuffles {
  static constexpr int kMostRounds = __builtin_ctz(Lanes<i32>::kCount);

  // `earlier[round]` gives each lane the value of its column 2^round steps earlier.
  Permutation earlier[kMostRounds];
  // `no_earlier[round]` marks the lanes whose vector has no such earlier step.
  Vector<i32> no_earlier[kMostRounds];
  // These give each lane the value of its column at the vector's first step or at its last step.
  Permutation first, last;
  // Each lane holds this step of the vector.
  Vector<i32> step;
  // If there is one column, these shuffles serve the order of lanes that `regroup` gives.
  const Shuffles* grouped;
  bool reverse;
  // A vector holds 2^rounds steps, the most that fit.
  int rounds;

  template <class W>
  JAXGPU_INLINE LaneMask<W> no_earlier_in(int round) const {
    return {Vector<W>(no_earlier[round])};
  }

  // Returns a mask of the lanes that hold the first `count` steps.
  template <class W>
  JAXGPU_INLINE LaneMask<W> lanes_of(i64 count) const {
    return {Vector<W>(step < i32(count))};
  }
};

// Returns how many vectors of a single column are scanned together.
constexpr int group_size(i64 lanes) { return int(smaller<i64>(lanes, 4)); }

// Gives each lane `Count` consecutive steps, one in each vector. These are the cheapest shuffles
// that do so, and they leave the lanes out of order. The function is its own inverse. S is a
// vector, a mask or a pair of such values.
template <class S, int Count>
JAXGPU_INLINE void regroup(S (&vectors)[Count]) {
  if constexpr (sizeof(S) == kVectorBytes) {
    Lanes<std::decay_t<decltype(vectors->v[0])>> rows[Count];
    JAXGPU_UNROLL
    for (int k = 0; k < Count; ++k) rows[k] = vectors[k].v;
    transpose_squares<Count>(rows);
    JAXGPU_UNROLL
    for (int k = 0; k < Count; ++k) vectors[k].v = rows[k].v;
  } else {
    auto& [first, second] = *vectors;
    std::decay_t<decltype(first)> firsts[Count];
    std::decay_t<decltype(second)> seconds[Count];
    JAXGPU_UNROLL
    for (int k = 0; k < Count; ++k) {
      auto& [one, other] = vectors[k];
      firsts[k] = one, seconds[k] = other;
    }
    regroup(firsts), regroup(seconds);
    JAXGPU_UNROLL
    for (int k = 0; k < Count; ++k) vectors[k] = {firsts[k], seconds[k]};
  }
}

template <class S, int Count>
JAXGPU_INLINE void reverse_order(S (&vectors)[Count]) {
  JAXGPU_UNROLL
  for (int k = 0; k < Count / 2; ++k) {
    S other = vectors[k];
    vectors[k] = vectors[Count - 1 - k], vectors[Count - 1 - k] = other;
  }
}

// Returns null unless at least two steps fit in a vector.
const Shuffles* shuffles_for(i64 lanes, i64 columns, bool reverse);

}  // namespace jaxgpu::cpu::scan
