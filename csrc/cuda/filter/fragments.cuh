// This file multiplies the states of filters by matrices, on the tensor cores in double precision.
//
// A *fragment* is eight states that a warp holds together. Each *quad* of four lanes has one state,
// and each lane has two adjacent numbers out of every eight. That is the layout of the result of
// PTX's mma.m8n8k4. It also serves as the first operand, if the second takes its rows in that
// order. So a chain of products moves no data between lanes.
//
// Every lane of a warp must make each call.
#pragma once

#include "cuda/filter/arithmetic.cuh"
#include "cuda/intrinsics.cuh"

namespace jaxgpu::filter {

constexpr int kQuad = 4, kQuads = kWarpSize / kQuad;

JAXGPU_INLINE int lane_index() { return int(u32(thread_index()) % kWarpSize); }
JAXGPU_INLINE int quad_index() { return int(u32(lane_index()) / kQuad); }
JAXGPU_INLINE int index_in_quad() { return int(u32(thread_index()) % kQuad); }

template <class T>
JAXGPU_INLINE T from_lane(T value, int lane) {
  return shuffle_xor(value, lane ^ lane_index());
}

// A product needs the lanes to be together again after a loop that they leave at different times.
JAXGPU_INLINE void reconverge() {
#ifdef __CUDA_ARCH__
  __syncwarp();
#endif
}

// Adds an 8 x 4 matrix times a 4 x 8 one to the lane's two sums. Lane k of quad i gives `a` at
// (i, k) and `b` at (k, i).
JAXGPU_INLINE void add_product(double a, double b, double& first, double& second) {
#if __CUDA_ARCH__ >= 800
  asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
               : "+d"(first), "+d"(second)
               : "d"(a), "d"(b));
#else
  JAXGPU_NO_UNROLL
  for (int k = 0; k < kQuad; ++k) {
    const double factor = from_lane(a, quad_index() * kQuad + k);
    first += factor * from_lane(b, 2 * index_in_quad() * kQuad + k);
    second += factor * from_lane(b, (2 * index_in_quad() + 1) * kQuad + k);
  }
#endif
}

JAXGPU_INLINE void add_product(Complex<double> a, double b, Complex<double>& first,
                               Complex<double>& second) {
  add_product(a.re, b, first.re, second.re);
  add_product(a.im, b, first.im, second.im);
}

JAXGPU_INLINE void add_product(Complex<double> a, Complex<double> b, Complex<double>& first,
                               Complex<double>& second) {
  add_product(a, b.re, first, second);
  add_product(Complex<double>{-a.im, a.re}, b.im, first, second);
}

// A state is padded with zeros to Octets times eight numbers.
template <class V, int Octets>
struct Fragment {
  V at[2 * Octets];

  JAXGPU_INLINE Fragment of_quad(int quad) const {
    return from_lane(*this, (quad * kQuad + index_in_quad()) & (kWarpSize - 1));
  }

  JAXGPU_INLINE Fragment where(bool is_kept, const Fragment& other = {}) const {
    Fragment chosen;
    JAXGPU_UNROLL
    for (int i = 0; i < 2 * Octets; ++i) chosen.at[i] = is_kept ? V(at[i]) : V(other.at[i]);
    return chosen;
  }
};

// A Matrix is a lane's share of a padded square matrix, which memory holds row by row.
template <class C, int Octets>
struct Matrix {
  struct alignas(sizeof(Vector)) Pair {
    C first, second;
  };

  Pair at[Octets][Octets];

  JAXGPU_INLINE explicit Matrix(const C* rows) {
    const Pair* const own = reinterpret_cast<const Pair*>(rows) + quad_index() * Octets * kQuad;
    JAXGPU_UNROLL
    for (int i = 0; i < Octets * Octets; ++i) {
      const int row = i / Octets, column = i % Octets;
      at[row][column] = own[(row * 8 * Octets + column) * kQuad + index_in_quad()];
    }
  }

  // Returns this matrix times each state of `x`, plus that of `sum`.
  template <class V>
  JAXGPU_INLINE Fragment<V, Octets> times(const Fragment<V, Octets>& x,
                                          Fragment<V, Octets> sum = {}) const {
    JAXGPU_UNROLL
    for (int i = 0; i < Octets * Octets; ++i) {
      const int row = i % Octets, column = i / Octets;
      V &first = sum.at[2 * row], &second = sum.at[2 * row + 1];
      add_product(x.at[2 * column], at[row][column].first, first, second);
      add_product(x.at[2 * column + 1], at[row][column].second, first, second);
    }
    return sum;
  }
};

// Swaps the index of a fragment with the index within a quad. Before or after that, each lane holds
// one whole state: the one that is in its quad and in the fragment of its index.
template <class F>
JAXGPU_INLINE void transpose(F (&fragments)[kQuad]) {
  JAXGPU_UNROLL
  for (int bit = 1; bit < kQuad; bit *= 2) {
    const bool is_high = index_in_quad() & bit;
    JAXGPU_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      if (i & bit) continue;
      F &low = fragments[i], &high = fragments[i | bit];
      const F received = shuffle_xor(low.where(is_high, high), bit);
      low = received.where(is_high, low);
      high = high.where(is_high, received);
    }
  }
}

}  // namespace jaxgpu::filter
