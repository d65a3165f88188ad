// This file adds up vectors, across their lanes or lane by lane.
#pragma once

#include "cpu/lanes.h"

namespace jaxgpu::cpu::scan::selective {

// Takes Count consecutive vectors, and returns one in which lane i holds a part of the sum of
// vector i % Count. By default, lane i therefore holds the whole sum of vector i.
template <class T, int Count = Lanes<T>::kCount>
JAXGPU_INLINE Lanes<T> lane_sums(const T* vectors) {
  constexpr int kLanes = Lanes<T>::kCount, kNear = 16 / int(sizeof(T)), kHalf = Count / 2;
  if constexpr (Count == 1) {
    return Lanes<T>::load(vectors);
  } else {
    constexpr int kSpan = Count <= kNear ? kNear : kLanes;
    const Lanes<T> a = lane_sums<T, kHalf>(vectors);
    const Lanes<T> b = lane_sums<T, kHalf>(vectors + kHalf * kLanes);
    return shuffled<Zip<kHalf, kSpan, false>>(a, b) + shuffled<Zip<kHalf, kSpan, true>>(a, b);
  }
}

// Writes the sum of each of `count` vectors. It rounds `count` up to a whole vector of sums.
template <class T>
JAXGPU_NO_INLINE void sum_each_vector(const T* vectors, i64 count, T* sums) {
  constexpr i64 kLanes = Lanes<T>::kCount;
  for (i64 i = 0; i < count; i += kLanes) lane_sums(vectors + i * kLanes).store(sums + i);
}

// Adds `count` terms to as many sums. It rounds `count` up to a whole vector.
template <class T>
void add_to(T* sums, const T* terms, i64 count) {
  using L = Lanes<T>;
  for (i64 i = 0; i < count; i += L::kCount) {
    (L::load(sums + i) + L::load(terms + i)).store(sums + i);
  }
}

}  // namespace jaxgpu::cpu::scan::selective
