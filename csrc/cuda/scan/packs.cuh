// This file defines packs, which are elements of several numbers such as small matrices, and says
// how elements lie in shared memory.
//
// An element moves in units, which are as wide as its alignment. A plain number is one unit.
#pragma once

#include "core/convert.h"
#include "cuda/intrinsics.cuh"

namespace jaxgpu::scan {

// Returns the largest power of two that divides `bytes`, up to the size of a vector.
constexpr int alignment_of(int bytes) {
  return (bytes | int(sizeof(Vector))) & -(bytes | int(sizeof(Vector)));
}

template <class T, int Count>
struct alignas(alignment_of(Count * sizeof(T))) Pack {
  T at[Count];
};

template <class Element, class T>
JAXGPU_INLINE auto as_packs(const T* numbers) {
  return reinterpret_cast<const Element*>(numbers);
}

template <class Element, class T>
JAXGPU_INLINE auto as_packs(T* numbers) {
  return reinterpret_cast<Element*>(numbers);
}

// An element of type T consists of this many units.
template <class T>
constexpr int kUnits = sizeof(T) / alignof(T);

// Returns a value of the type of T's units, for the sake of that type alone.
template <class T>
JAXGPU_INLINE auto any_unit() {
  if constexpr (kUnits<T> == 1) {
    return T{};
  } else if constexpr (alignof(T) == sizeof(Vector)) {
    return Vector{};
  } else if constexpr (alignof(T) == 8) {
    return u64{};
  } else if constexpr (alignof(T) == 4) {
    return u32{};
  } else if constexpr (alignof(T) == 2) {
    return u16{};
  } else {
    return u8{};
  }
}

template <class T>
using Unit = decltype(any_unit<T>());

// Slots holds the elements of one array in shared memory, from the byte `start` on.
template <class T>
struct Slots {
  i64 start;

  // Threads take neighbouring elements. Elements of a power of two of vectors would start in the
  // same banks, so each group of eight vectors is swizzled. jaxgpu/_scan/cuda/tiling.py models this
  // rule when it counts bank conflicts.
  JAXGPU_INLINE Unit<T>* unit(int index) const {
    if constexpr (kUnits<T> > 1 && (kUnits<T> & (kUnits<T> - 1)) == 0) {
      index ^= int(u32(index) / larger(kUnits<T>, 8) % 8);
    }
    return reinterpret_cast<Unit<T>*>(shared_memory<u8>() + int(start)) + index;
  }

  JAXGPU_INLINE T get(int slot) const {
    if constexpr (kUnits<T> == 1) {
      return *unit(slot);
    } else {
      Units units;
      JAXGPU_UNROLL
      for (int i = 0; i < kUnits<T>; ++i) units.at[i] = *unit(slot * kUnits<T> + i);
      return same_bits<T>(units);
    }
  }

  JAXGPU_INLINE void put(int slot, T value) const {
    if constexpr (kUnits<T> == 1) {
      *unit(slot) = value;
    } else {
      const auto units = same_bits<Units>(value);
      JAXGPU_UNROLL
      for (int i = 0; i < kUnits<T>; ++i) *unit(slot * kUnits<T> + i) = units.at[i];
    }
  }

  struct Units {
    Unit<T> at[kUnits<T>];
  };
};

}  // namespace jaxgpu::scan
