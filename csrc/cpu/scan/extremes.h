// This file defines the maximum and minimum operators for vectors of floats.
//
// XLA's threads treat subnormal numbers as zero, so floats are compared as integers that have the
// same order. As in the scalar operators, a NaN on either side wins, and -0 is below 0.
#pragma once

#include <limits>

#include "cpu/scan/lane_masks.h"

namespace jaxgpu::cpu::scan {

template <bool Highest, class L>
struct FloatExtreme;

template <bool Highest, class T>
struct FloatExtreme<Highest, Lanes<T>> {
  static constexpr int kCost = 1;
  using Number = Lanes<T>;
  using State = Lanes<Word<T>>;

  static JAXGPU_INLINE State state(Number x) {
    using Limits = std::numeric_limits<Word<T>>;
    State nan(Highest ? Limits::max() : Limits::min());
    return chosen(x != x, nan, State(mirrored(Words(x.v))));
  }
  static JAXGPU_INLINE Number number(State x) { return Vector<T>(mirrored(x.v)); }
  static JAXGPU_INLINE State combine(State earlier, State later) {
    return extreme<Highest>(earlier, later);
  }

 private:
  using Words = Vector<Word<T>>;

  // Reverses the order of the negative numbers. The function is its own inverse.
  static JAXGPU_INLINE Words mirrored(Words x) {
    return x ^ (x >> (8 * sizeof(T) - 1) & std::numeric_limits<Word<T>>::max());
  }
};

template <class L>
using FloatMaximum = FloatExtreme<true, L>;
template <class L>
using FloatMinimum = FloatExtreme<false, L>;

}  // namespace jaxgpu::cpu::scan
