// This file has the ways in which the selective scan's kernels reach an array.
//
// An array is a matrix for each member of the batch, and a thread moves V neighbours in a row at
// once. Each kind of array has these members:
//
//   member(index)                        returns the array from that matrix on.
//   fetch<V>(row, column, inside)        starts a load, and returns bits that nothing has read yet.
//                                        Their `numbers<N>()` are zero unless `inside` was set.
//   put(row, column, inside, numbers)    rounds and stores, if `inside` is set.
#pragma once

#include "core/dual.h"
#include "core/scalars.h"
#include "cuda/scan/packs.cuh"

namespace jaxgpu::selective {

using scan::Pack;

// Returns the pack of `function(i)` for each i below Count.
template <int Count, class Function>
JAXGPU_INLINE auto pack_of(Function function) {
  Pack<decltype(function(0)), Count> pack;
  JAXGPU_UNROLL
  for (int i = 0; i < Count; ++i) pack.at[i] = function(i);
  return pack;
}

// Narrow numbers stay packed in words. Taking them apart would make the thread wait for its load.
template <class Element, int V>
struct Fetched {
  using Words = Pack<u32, larger<int>(V * sizeof(Element) / 4, 1)>;
  Words words;

  template <class N>
  JAXGPU_INLINE Pack<N, V> numbers() const {
    Pack<Element, V> elements;
    memcpy(&elements, &words, sizeof elements);
    return pack_of<V>([&](int i) {
      if constexpr (op::is_same<Element, BFloat16>) {  // The upper half then needs no shift.
        return N(same_bits<float>(i % 2 ? words.at[i / 2] & 0xffff0000 : words.at[i / 2] << 16));
      } else {
        return N(widened(elements.at[i]));
      }
    });
  }
};

template <class Element>
struct Input {
  const Element* data;
  i64 member_stride, row_stride;

  JAXGPU_INLINE Input member(i64 index) const {
    return {data + index * member_stride, member_stride, row_stride};
  }

  template <int V>
  JAXGPU_INLINE Fetched<Element, V> fetch(i64 row, i64 column, bool inside) const {
    using Words = typename Fetched<Element, V>::Words;
    Words words{};
    const Element* from = data + (row * row_stride + column);
    if constexpr (V * sizeof(Element) >= 4) {
      if (inside) words = load_hinted<false, true>(scan::as_packs<Words>(from));
    } else if constexpr (V * sizeof(Element) == 2) {
      if (inside) words.at[0] = *scan::as_packs<u16>(from);
    } else {
      if (inside) words.at[0] = *scan::as_packs<u8>(from);
    }
    return {words};
  }
};
template <class Element>
Input(const Element*, i64, i64) -> Input<Element>;

template <class Element>
JAXGPU_INLINE u32 rounded_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  // A single number would be converted by the units that compute the gates, but a pair is not.
  u32 pair;
  if constexpr (op::is_same<Element, BFloat16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  return convert<Element>(low).bits | u32(convert<Element>(high).bits) << 16;
#endif
}

// Returns the bits of the nearest Elements.
template <class Element, class N, int V>
JAXGPU_INLINE auto rounded(Pack<N, V> x) {
  if constexpr (sizeof(Element) > 2) {
    return pack_of<V>([&](int i) { return Element(x.at[i]); });
  } else if constexpr (V == 1) {
    return convert<Element>(float(x.at[0]));
  } else {
    return pack_of<V / 2>(
        [&](int i) { return rounded_pair<Element>(float(x.at[2 * i]), float(x.at[2 * i + 1])); });
  }
}

template <class Element>
struct Output {
  Element* data;
  i64 member_stride, row_stride;

  JAXGPU_INLINE Output member(i64 index) const {
    return {data + index * member_stride, member_stride, row_stride};
  }

  template <class N, int V>
  JAXGPU_INLINE void put(i64 row, i64 column, bool inside, Pack<N, V> numbers) const {
    auto bits = rounded<Element>(numbers);
    auto* to = scan::as_packs<decltype(bits)>(data + (row * row_stride + column));
    if (inside) store_whole<false>(to, bits);
  }
};
template <class Element>
Output(Element*, i64, i64) -> Output<Element>;

// An absent input is zero, and an absent output drops its numbers.
struct Absent {
  template <int V>
  struct Zeros {
    template <class N>
    JAXGPU_INLINE Pack<N, V> numbers() const {
      return pack_of<V>([](int) { return N(0); });
    }
  };

  JAXGPU_INLINE Absent member(i64) const { return {}; }
  template <int V>
  JAXGPU_INLINE Zeros<V> fetch(i64, i64, bool) const {
    return {};
  }
  template <class Numbers>
  JAXGPU_INLINE void put(i64, i64, bool, Numbers) const {}
};

template <class Array>
constexpr bool kPresent = !op::is_same<Array, Absent>;

// A Repeated input is one matrix with one element in each row, which stands for all the columns.
template <class Array>
struct Repeated {
  Array array;

  template <class One, int V>
  struct Copies {
    One one;

    template <class N>
    JAXGPU_INLINE Pack<N, V> numbers() const {
      return pack_of<V>([&](int) { return one.template numbers<N>().at[0]; });
    }
  };

  template <int V>
  JAXGPU_INLINE auto fetch(i64 row, i64, bool inside) const {
    auto one = array.template fetch<1>(row, 0, inside);
    return Copies<decltype(one), V>{one};
  }
};
template <class Array>
Repeated(Array) -> Repeated<Array>;

// A DualArray keeps the values and the tangents of dual numbers in two arrays.
template <class Values, class Tangents>
struct DualArray {
  Values values;
  Tangents tangents;

  template <class First, class Second, int V>
  struct Both {
    First values;
    Second tangents;

    template <class N>
    JAXGPU_INLINE Pack<N, V> numbers() const {
      using T = decltype(N::value);
      const Pack<T, V> x = values.template numbers<T>(), dx = tangents.template numbers<T>();
      return pack_of<V>([&](int i) { return N(x.at[i], dx.at[i]); });
    }
  };

  JAXGPU_INLINE DualArray member(i64 index) const {
    return {values.member(index), tangents.member(index)};
  }
  template <int V>
  JAXGPU_INLINE auto fetch(i64 row, i64 column, bool inside) const {
    auto x = values.template fetch<V>(row, column, inside);
    auto dx = tangents.template fetch<V>(row, column, inside);
    return Both<decltype(x), decltype(dx), V>{x, dx};
  }
  template <class T, int V>
  JAXGPU_INLINE void put(i64 row, i64 column, bool inside, Pack<Dual<T>, V> x) const {
    values.put(row, column, inside, pack_of<V>([&](int i) { return x.at[i].value; }));
    tangents.put(row, column, inside, pack_of<V>([&](int i) { return x.at[i].tangent; }));
  }
};
template <class Values, class Tangents>
DualArray(Values, Tangents) -> DualArray<Values, Tangents>;

}  // namespace jaxgpu::selective
