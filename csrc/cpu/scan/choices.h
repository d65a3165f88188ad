// Comparisons, choices and permutations of lanes. Those of a complex number or of an operator's
// state, which are pairs, apply to both members.
#pragma once

#include <type_traits>

#include "core/convert.h"
#include "core/operators.h"
#include "cpu/lanes.h"

namespace jaxgpu::cpu {

template <class T>
constexpr bool kIsLanes = false;
template <class T>
inline constexpr bool kIsLanes<Lanes<T>> = true;

// An integer as wide as a T.
template <class T>
using Word = std::conditional_t<sizeof(T) == 4, i32, i64>;

// Each lane is true or false, as all of its bits are.
template <class W>
struct Mask {
  Vector<W> v;

  friend JAXGPU_INLINE Mask operator|(Mask a, Mask b) { return {a.v | b.v}; }
};

template <class T>
JAXGPU_INLINE Mask<Word<T>> operator>(Lanes<T> a, Lanes<T> b) {
  return {Vector<Word<T>>(a.v > b.v)};
}

template <class T>
JAXGPU_INLINE Mask<Word<T>> operator==(Lanes<T> a, Lanes<T> b) {
  return {Vector<Word<T>>(a.v == b.v)};
}

template <class T>
JAXGPU_INLINE Mask<Word<T>> operator!=(Lanes<T> a, Lanes<T> b) {
  return {Vector<Word<T>>(a.v != b.v)};
}

template <class W, class S>
JAXGPU_INLINE S chosen(Mask<W> which, const S& if_true, const S& if_false) {
  if constexpr (!kIsLanes<S>) {
    const auto& [first, second] = if_true;
    const auto& [other_first, other_second] = if_false;
    return {chosen(which, first, other_first), chosen(which, second, other_second)};
  } else if constexpr (kVectorBytes > 16) {
    return which.v < 0 ? if_true.v : if_false.v;
  } else {  // SSE2 can neither blend nor compare 64-bit integers
    using Bits = Vector<W>;
    return decltype(S::v)((Bits(if_true.v) & which.v) | (Bits(if_false.v) & ~which.v));
  }
}

// As for one number: a NaN on either side wins, and -0 is below 0. Only in those cases do the two
// orders of the operands differ. All the bits of either then make a NaN, or else -0.
template <bool Highest, class T>
JAXGPU_INLINE Lanes<T> extreme(Lanes<T> a, Lanes<T> b) {
  const auto pick = [](auto x, auto y) { return Highest ? (x > y ? x : y) : (x < y ? x : y); };
  if constexpr (std::is_integral_v<T>) {
    return pick(a.v, b.v);
  } else {
    using Bits = Vector<Word<T>>;
    const Bits one = Bits(pick(a.v, b.v)), other = Bits(pick(b.v, a.v));
    const Bits flipped = Highest ? (one ^ other) & Bits(Lanes<T>(-0.0).v) : Bits{};
    return Vector<T>((one | other) ^ flipped);
  }
}

// A permutation that is known only at run time. It moves 32 bits at a time whatever the lanes are,
// as every instruction set that has one does.
struct Permutation {
  Vector<i32> words;

  // Lane i is to be lane `source(i)`.
  template <class Source>
  static Permutation of(int lanes, Source source) {
    const int each = Lanes<i32>::kCount / lanes;
    i32 words[Lanes<i32>::kCount] = {};
    for (int lane = 0; lane < lanes; ++lane) {
      for (int i = 0; i < each; ++i) words[lane * each + i] = source(lane) * each + i;
    }
    return {Lanes<i32>::load(words).v};
  }

  template <class V>
  JAXGPU_INLINE V operator()(V vector) const {
    const auto given = Vector<i32>(vector);
#ifdef __clang__
    Vector<i32> moved;
    JAXGPU_UNROLL
    for (int i = 0; i < Lanes<i32>::kCount; ++i) moved[i] = given[words[i]];
    return V(moved);
#else
    return V(__builtin_shuffle(given, words));
#endif
  }
};

template <class S>
JAXGPU_INLINE S permuted(const S& x, Permutation permutation) {
  if constexpr (kIsLanes<S>) {
    return permutation(x.v);
  } else {
    const auto& [first, second] = x;
    return {permuted(first, permutation), permuted(second, permutation)};
  }
}

}  // namespace jaxgpu::cpu
