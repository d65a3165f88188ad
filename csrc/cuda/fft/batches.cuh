// Arrays whose batch is not that of the lines: broadcast over some axes, or summed over them.
#pragma once

#include "core/complex.h"
#include "cuda/fft/lines.cuh"
#include "cuda/intrinsics.cuh"

namespace jaxgpu::fft {

// One axis of a flat index, `below` being the product of the later axes. The first axis needs no
// `size`, and has 0.
struct Digit {
  i64 below, size, stride;
};

// From a flat index to an offset in an array that has those axes elsewhere, or lacks some.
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

// Reads the line of a smaller array that broadcasts to the given one. A column past its last, as
// those that pad the lines' last axis can be, reads that instead.
template <class Adapter, int Outer, int Column>
struct Broadcast {
  Adapter adapter;
  Digits<Outer> outer;
  Digits<Column> column;
  i64 inner;

  template <class Index>
  JAXGPU_INLINE auto load(const Line& line, Index p) const {
    const i64 own = smaller(column(line.column), inner - 1);
    return adapter.load(Line{outer(line.outer), line.part, own, inner, line.slot}, p);
  }
};
template <class Adapter, int Outer, int Column>
Broadcast(Adapter, Digits<Outer>, Digits<Column>, i64) -> Broadcast<Adapter, Outer, Column>;

// As a placement: an axis of one value.
struct Constant {
  JAXGPU_INLINE i64 position(const Line&, i64) const { return 0; }
};

// In a sum, a line's `part` is the number of a term. This moves to that term's line.
template <class Adapter, int Outer, int Column>
struct Term {
  Adapter adapter;
  Digits<Outer> outer;
  Digits<Column> column;

  template <class Index>
  JAXGPU_INLINE auto load(const Line& line, Index p) const {
    const i64 own = line.column + column(line.part);
    return adapter.load(Line{line.outer + outer(line.part), 0, own, line.inner, line.slot}, p);
  }
};
template <class Adapter, int Outer, int Column>
Term(Adapter, Digits<Outer>, Digits<Column>) -> Term<Adapter, Outer, Column>;

// Every line has `least` terms. Those whose digit is under `rest` go on to `most`.
template <int Outer, int Column>
struct Terms {
  i64 most, least, rest;
  Digits<Outer> outer;
  Digits<Column> column;

  JAXGPU_INLINE bool has(const Line& line, i64 term) const {
    return term < least || outer(line.outer) + column(line.column) < rest;
  }
};
template <int Outer, int Column>
Terms(i64, i64, i64, Digits<Outer>, Digits<Column>) -> Terms<Outer, Column>;

// sums[i] is the sum of parts[of_sum(i) + of_term(j)] over j, in an order that the sizes fix.
//
// A block is `rows` threads for each of its sums. Each takes every rows-th term, and after one
// barrier the first row adds up their results.
template <int Block, class Value, class OfSum, class OfTerm>
JAXGPU_INLINE void total(const Value* parts, Value* sums, i64 count, i64 terms, i64 rows,
                         OfSum of_sum, OfTerm of_term) {
  const int columns = Block / int(rows), row = thread_index() / columns;
  const i64 index = block_index() * columns + thread_index() % columns;
  const Value* mine = parts + of_sum(smaller(index, count - 1));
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
