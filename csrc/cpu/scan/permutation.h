// This file applies permutations of lanes that are known only at run time. They move 32-bit words
// whatever the width of a lane, because every instruction set that has such permutations can do
// that.
#pragma once

#include "cpu/scan/lane_masks.h"

namespace jaxgpu::cpu {

class IndexedPermutation {
 public:
  IndexedPermutation() = default;
  explicit IndexedPermutation(const i32* sources) : sources_(Lanes<i32>::load(sources)) {}

  JAXGPU_INLINE Lanes<i32> operator()(Lanes<i32> x) const {
#ifdef __clang__
    Vector<i32> moved;
    JAXGPU_UNROLL
    for (int i = 0; i < Lanes<i32>::kCount; ++i) moved[i] = x.v[sources_.v[i]];
    return moved;
#else
    return __builtin_shuffle(x.v, sources_.v);
#endif
  }

 private:
  Lanes<i32> sources_;
};

// A SwitchedPermutation serves vectors of four words, for which SSE2 has no variable permutation.
// Each word may be replaced by its counterpart in the other half, and then by its neighbour. That
// does not give every permutation, but it gives all shifts and repeats.
class SwitchedPermutation {
 public:
  SwitchedPermutation() = default;
  explicit SwitchedPermutation(const i32* sources) : far_{}, near_{} {
    for (int i = 0; i < 4; ++i) {
      const int differing = i ^ sources[i];
      near_.v[i] = -(differing & 1);
      far_.v[i ^ (differing & 1)] = -(differing >> 1);
    }
  }

  JAXGPU_INLINE Lanes<i32> operator()(Lanes<i32> x) const {
    x = chosen(far_, shuffled<Exchange<2>>(x, x), x);
    return chosen(near_, shuffled<Exchange<1>>(x, x), x);
  }

 private:
  template <int Bit>
  struct Exchange {
    static constexpr int source(int i, int) { return i ^ Bit; }
  };

  LaneMask<i32> far_, near_;
};

using Permutation = std::conditional_t<kVectorBytes == 16, SwitchedPermutation, IndexedPermutation>;

// Permutes the lanes of `x`, which is a vector, a mask or a pair of such values.
template <class S>
JAXGPU_INLINE S permuted(const S& x, const Permutation& permutation) {
  if constexpr (sizeof(S) == kVectorBytes) {
    return {decltype(S::v)(permutation(Vector<i32>(x.v)).v)};
  } else {
    const auto& [first, second] = x;
    return {permuted(first, permutation), permuted(second, permutation)};
  }
}

}  // namespace jaxgpu::cpu
