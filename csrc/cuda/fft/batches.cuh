// These adapters reach arrays whose batch differs from that of the lines, because it is broadcast
// or summed over some axes. The kernel at the end finishes such a sum, in two levels and with no
// atomic additions.
#pragma once

#include "core/complex.h"
#include "cuda/fft/lines.cuh"
#include "cuda/intrinsics.cuh"

namespace jaxgpu::fft {

// A Digit is one axis of a flat index, and `below` is the product of the later axes' sizes. The
// first axis needs no `size`, and has 0.
struct Digit {
  i64 below, size, stride;
};

// Digits turn a flat index into an offset in an array that has those axes elsewhere, or lacks some.
template <int Count>
struct Digits {
  Digit digits[larger(Count, 1)];

  JAXGPU_INLINE i64 operator()(i64 index) const {
    i64 offset = 0;
    JAXGPU_UNROLL
    for (int i = 0; i < Count; ++i) {
      const u64 above = u64(index) / u64(digits[i].below);
      offset += i64(digits[i].size ? above % u64(digits[i].size) : above) * digits[i].stride;
    }
    return offset;
  }
};

// This adapter reads the line of a smaller array that broadcasts to the given line. A column that
// pads the lines' last axis can lie past that array's last column, and then reads the last.
template <class Adapter, int Outer, int Column>
struct Broadcast {
  Adapter adapter;
  Digits<Outer> outer;
  Digits<Column> column;
  i64 inner;

  template <class Index>
  JAXGPU_INLINE auto load(const LineId& line, Index p) const {
    const i64 own = smaller(column(line.column), inner - 1);
    return adapter.load(LineId{outer(line.outer), line.part, own, inner, line.slot}, p);
  }
};
template <class Adapter, int Outer, int Column>
Broadcast(Adapter, Digits<Outer>, Digits<Column>, i64) -> Broadcast<Adapter, Outer, Column>;

// This placement broadcasts an axis that has one value.
struct FirstPosition {
  JAXGPU_INLINE i64 position(const LineId&, i64) const { return 0; }
};

// In a sum, a line's `part` is the number of a term. This adapter moves to that term's line.
template <class Adapter, int Outer, int Column>
struct AtTerm {
  Adapter adapter;
  Digits<Outer> outer;
  Digits<Column> column;

  template <class Index>
  JAXGPU_INLINE auto load(const LineId& line, Index p) const {
    const i64 own = line.column + column(line.part);
    return adapter.load(LineId{line.outer + outer(line.part), 0, own, line.inner, line.slot}, p);
  }
};
template <class Adapter, int Outer, int Column>
AtTerm(Adapter, Digits<Outer>, Digits<Column>) -> AtTerm<Adapter, Outer, Column>;

// Every line of a sum has at least `least` terms. The terms may divide unevenly along one axis, and
// `outer` and `column` give a line's index along it. If that is under `rest`, the line has `most`.
template <int Outer, int Column>
struct TermCounts {
  i64 most, least, rest;
  Digits<Outer> outer;
  Digits<Column> column;

  JAXGPU_INLINE bool has(const LineId& line, i64 term) const {
    return term < least || outer(line.outer) + column(line.column) < rest;
  }
};
template <int Outer, int Column>
TermCounts(i64, i64, i64, Digits<Outer>, Digits<Column>) -> TermCounts<Outer, Column>;

// Sets sums[i] to the sum of partials[of_sum(i) + of_term(j)] over j, in an order that the sizes
// fix.
//
// A block has `rows` threads for each of its sums. Each thread takes every rows-th term, and after
// one barrier the first row adds up their results.
template <int Block, class Value, class OfSum, class OfTerm>
JAXGPU_INLINE void add_partial_sums(const Value* partials, Value* sums, i64 count, i64 terms,
                                    i64 rows, OfSum of_sum, OfTerm of_term) {
  const int columns = Block / int(rows), row = thread_index() / columns;
  const i64 index = block_index() * columns + thread_index() % columns;
  const Value* mine = partials + of_sum(smaller(index, count - 1));
  Value sum = {};
  JAXGPU_UNROLL_4
  for (i64 term = row; term < terms; term += rows) sum = sum + mine[of_term(term)];
  Value* held = shared_memory<Value>() + thread_index();
  *held = sum;
  block_barrier();
  if (row > 0 || index >= count) return;
  for (int other = 1; other < rows; ++other) sum = sum + held[other * columns];
  sums[index] = sum;
}

}  // namespace jaxgpu::fft
