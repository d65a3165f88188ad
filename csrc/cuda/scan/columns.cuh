// Three-pass scan along an axis that is not the last.
//
// Layout. A thread walks one tile of one column: Steps positions, loaded Items at a time so that
// several loads are in flight. Neighbouring threads have neighbouring columns, so accesses
// coalesce. Totals form an (outer, tiles - 1, inner) array.
//
// There are no barriers.
#pragma once

#include "core/operators.h"
#include "cuda/scan/axis.cuh"
#include "cuda/scan/block.cuh"

namespace jaxgpu::scan {

// The tile of thread `index`, when each column has `tiles` threads.
template <int Steps>
struct ColumnTile {
  i64 outer, tile, column;
  i64 origin, stride;  // in elements

  JAXGPU_INLINE ColumnTile(const Axis& axis, i64 index, i64 tiles)
      : outer(index / axis.inner / tiles),
        tile(index / axis.inner % tiles),
        column(index % axis.inner),
        origin((outer * axis.length + axis.position(tile * Steps)) * axis.inner + column),
        stride(axis.direction * axis.inner) {}
};

// Pass one.
template <class Op, int Threads, int Items, int Steps, class State>
JAXGPU_INLINE void column_totals(Axis axis, const State* in, State* totals) {
  const i64 index = block_index() * Threads + thread_index();
  const ColumnTile<Steps> mine(axis, index, axis.tiles - 1);
  if (mine.outer >= axis.outer) return;
  auto total = Prefix<Op>::none();
  for (int step = 0; step < Steps; step += Items) {
    State items[Items];
    JAXGPU_UNROLL
    for (int i = 0; i < Items; ++i) items[i] = in[mine.origin + (step + i) * mine.stride];
    JAXGPU_UNROLL
    for (int i = 1; i < Items; ++i) items[0] = Op::combine(items[0], items[i]);
    total.append(items[0]);
  }
  totals[index] = total.value;
}

// Scans Count steps of a column from `before`, and adds them to it. They are combined among
// themselves first, so that a large prefix does not swallow small terms one at a time.
template <int Count, class Op, class State>
JAXGPU_INLINE void walk(Prefix<Op>& before, const State* in, State* out, i64 stride, int step) {
  State items[Count];
  JAXGPU_UNROLL
  for (int i = 0; i < Count; ++i) items[i] = in[(step + i) * stride];
  JAXGPU_UNROLL
  for (int i = 0; i < Count; ++i) {
    if (i > 0) items[i] = Op::combine(items[i - 1], items[i]);
    out[(step + i) * stride] = before.then(items[i]);
  }
  before.append(items[Count - 1]);
}

// Pass three, and the only pass when a column is one tile. `offsets` holds the scanned totals, if
// there are any.
template <class Op, int Threads, int Items, int Steps, class State>
JAXGPU_INLINE void column_scan(Axis axis, const State* in, const typename Op::State* offsets,
                               State* out) {
  const ColumnTile<Steps> mine(axis, block_index() * Threads + thread_index(), axis.tiles);
  if (mine.outer >= axis.outer) return;
  const int steps = int(smaller<i64>(axis.length - mine.tile * Steps, Steps));
  auto before = Prefix<Op>::none();
  if (mine.tile > 0) {
    const i64 entry = mine.outer * (axis.tiles - 1) + mine.tile - 1;
    before.append(offsets[entry * axis.inner + mine.column]);
  }
  in += mine.origin;
  out += mine.origin;
  int step = 0;
  for (; step + Items <= steps; step += Items) walk<Items>(before, in, out, mine.stride, step);
  for (; step < steps; ++step) walk<1>(before, in, out, mine.stride, step);
}

}  // namespace jaxgpu::scan
