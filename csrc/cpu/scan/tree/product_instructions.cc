// This file has the instructions that sum products. Their sums stay in registers, and a matrix
// product also loads each factor once for a whole row or column of its result.
#include <stdexcept>

#include "cpu/lanes.h"
#include "cpu/scan/tree/instructions.h"

namespace jaxgpu::cpu::scan::tree {
namespace {

// Sums the products for `Count` vectors from lane `first` on, and keeps the sums in registers.
template <bool Adds, int Count, class T>
JAXGPU_INLINE void dot_vectors(const u32* words, const u32* end, const Batch& batch, i64 first) {
  using L = Lanes<T>;
  L sums[Count];
  JAXGPU_UNROLL
  for (int k = 0; k < Count; ++k)
    sums[k] = Adds ? L::load(batch.at<T>(words[1]) + first + k * L::kCount) : L(-0.0);
  for (const u32* term = words + 2 + Adds; term != end; term += 3) {
    const T *a = batch.at<T>(term[1]) + first, *b = batch.at<T>(term[2]) + first;
    if (term[0]) {
      JAXGPU_UNROLL
      for (int k = 0; k < Count; ++k)
        sums[k] = sums[k] - L::load(a + k * L::kCount) * L::load(b + k * L::kCount);
    } else {
      JAXGPU_UNROLL
      for (int k = 0; k < Count; ++k)
        sums[k] = sums[k] + L::load(b + k * L::kCount) * L::load(a + k * L::kCount);
    }
  }
  T* to = batch.at<T>(words[0]) + first;
  JAXGPU_UNROLL
  for (int k = 0; k < Count; ++k) sums[k].store(to + k * L::kCount);
}

template <bool Adds, class T>
const u32* dot(const u32* words, const Batch& batch) {
  constexpr i64 kEach = Lanes<T>::kCount;
  const u32* end = words + 2 + Adds + 3 * words[1 + Adds];
  const i64 n = batch.lanes;
  i64 i = 0;
  for (; i + 3 * kEach < n; i += 4 * kEach) dot_vectors<Adds, 4, T>(words, end, batch, i);
  for (; i + kEach < n; i += 2 * kEach) dot_vectors<Adds, 2, T>(words, end, batch, i);
  if (i < n) dot_vectors<Adds, 1, T>(words, end, batch, i);
  return end;
}

template <int Rows, int Columns, class T>
const u32* matmul_of_shape(const u32* words, const Batch& batch) {
  using L = Lanes<T>;
  constexpr int kSums = Rows * Columns, kEach = Rows + Columns;
  const u32 *const operands = words + kSums + 3, count = operands[-1] * kEach;
  const T* factors[kMostMatmulTerms * kEach];
  for (u32 k = 0; k < count; ++k) factors[k] = batch.at<T>(operands[k]);
  T* to[kSums];
  JAXGPU_UNROLL
  for (int k = 0; k < kSums; ++k) to[k] = batch.at<T>(words[2 + k]);
  for (i64 i = 0, n = batch.lanes; i < n; i += L::kCount) {
    L sums[kSums];
    JAXGPU_UNROLL
    for (int k = 0; k < kSums; ++k) sums[k] = L(-0.0);
    for (const T* const* term = factors; term != factors + count; term += kEach) {
      L right[Columns];
      JAXGPU_UNROLL
      for (int c = 0; c < Columns; ++c) right[c] = L::load(term[Rows + c] + i);
      JAXGPU_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const L left = L::load(term[r] + i);
        JAXGPU_UNROLL
        for (int c = 0; c < Columns; ++c)
          sums[r * Columns + c] = sums[r * Columns + c] + right[c] * left;
      }
    }
    JAXGPU_UNROLL
    for (int k = 0; k < kSums; ++k) sums[k].store(to[k] + i);
  }
  return operands + count;
}

template <int Rows, class T>
constexpr Handler kByColumns[] = {matmul_of_shape<Rows, 2, T>, matmul_of_shape<Rows, 3, T>,
                                  matmul_of_shape<Rows, 4, T>};

template <class T>
const u32* matmul(const u32* words, const Batch& batch) {
  static constexpr const Handler* kByRows[] = {kByColumns<2, T>, kByColumns<3, T>,
                                               kByColumns<4, T>};
  const u32 rows = words[0], columns = words[1];
  if (rows - 2 > 2 || columns - 2 > 2 || words[2 + rows * columns] > kMostMatmulTerms)
    throw std::invalid_argument("a combine has a matrix product of a later release");
  return kByRows[rows - 2][columns - 2](words, batch);
}

template <class T>
Handler float_handler(Op op) {
  switch (op) {
    case Op::kDot: return dot<false, T>;
    case Op::kDotAdd: return dot<true, T>;
    case Op::kMatmul: return matmul<T>;
    default: return nullptr;
  }
}

}  // namespace

Handler product_handler(Op op, LaneType type) {
  if (type == LaneType::kF32) return float_handler<float>(op);
  return type == LaneType::kF64 ? float_handler<double>(op) : nullptr;
}

}  // namespace jaxgpu::cpu::scan::tree
