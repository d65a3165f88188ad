// Comparisons of lanes, and choices between them. A choice between complex numbers or an
// operator's states, which are pairs, applies to both members.
#pragma once

#include <type_traits>

#include "cpu/lanes.h"

namespace jaxgpu::cpu {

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
  if constexpr (sizeof(S) > kVectorBytes) {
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

}  // namespace jaxgpu::cpu
