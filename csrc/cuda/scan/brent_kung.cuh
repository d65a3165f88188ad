// This file has the kernels of the Brent-Kung scan, and of its backward pass. They combine exactly
// the pairs that `lax.associative_scan` does. brent_kung_tile.cuh describes levels and places.
//
// Let `low` be the lowest set bit of a step m. The up-sweep leaves in step m the total U[m] of the
// `low` steps that end there. The down-sweep then gives y[m] = combine(y[m - low], U[m]), or U[m]
// itself where m is `low`. A launch does `row_bits` rounds of those sweeps in shared memory.
//
// The backward pass stores no results of level 0. It computes them again in each tile, undoes the
// down-sweep from level 0 up, and then undoes the up-sweep from the top level down.
//
// Each round ends with a barrier, and no two of its tasks write one slot. A kernel has at most one
// copy of the combine, because a large one is slow to compile.
#pragma once

#include "cuda/scan/brent_kung_tile.cuh"

namespace jaxgpu::scan {

JAXGPU_INLINE void wait_for_tile() {
  finish_copies();
  block_barrier();
}

// Runs the first `ups` rounds of the up-sweep on the places up to `last`, and then the first
// `downs` rounds of the down-sweep, which keeps y[p] in the row `result_row(p)`.
template <class Op, class Tile, class States, class ResultRow>
JAXGPU_INLINE void sweep(const Tile& tile, const States& states, int ups, int last, int downs,
                         ResultRow result_row) {
  JAXGPU_NO_UNROLL
  for (int round = 0; round < ups + downs; ++round) {
    const bool up = round < ups;
    const int bit = up ? round : tile.row_bits - 1 - (round - ups);
    tile.for_each_task(tile.rows >> (bit + 1), [&](int q) {
      const int place = (2 * q + 1 + up) << bit, before = place - (1 << bit);
      if (place > smaller(last, tile.last_place) || before < tile.first_place) return;
      const int earlier = up ? before : result_row(before), later = tile.row(place);
      states.put(tile, up ? later : result_row(place),
                 Op::combine(states.get(tile, earlier), states.get(tile, later)));
    });
  }
}

// With `totals`, this gives the next level its steps. Otherwise it gives this level its results,
// from those of the next.
template <int Threads, class Op, class States>
JAXGPU_INLINE void brent_kung_scan(Level level, States states, i64 totals, Store steps,
                                   Store results, Store upper) {
  const ColumnTile<Threads> tile(level);
  const int last = tile.rows - !totals;
  states.load(tile, steps, 1, last);
  if (!totals) states.load_upper(tile, upper, 0);
  wait_for_tile();
  sweep<Op>(tile, states, tile.row_bits - !totals, last, totals ? 0 : tile.row_bits,
            [](int place) { return place; });
  if (totals) {
    states.save_upper(tile, upper, last);
  } else {
    states.save(tile, results, 0, last);
  }
}

// Undoes one combination. Its result's cotangent is in the row `later` of the cotangents.
template <class Pullback, class Tile, class State, class Cotangents>
JAXGPU_INLINE void pull_back(const Tile& tile, const State& first, const State& second,
                             const Cotangents& cotangents, int earlier, int later) {
  const auto both = Pullback::apply(first, second, cotangents.get(tile, later));
  cotangents.template put<true>(tile, earlier, both.earlier);
  cotangents.put(tile, later, both.later);
}

// Turns the cotangents of the results y into those of the totals U, in place. Place 0 passes its
// cotangent to the next level. Without `Combines`, R must be 2 or the states must have no fields.
template <int Threads, bool Combines, class Op, class Pullback, class States, class Cotangents>
JAXGPU_INLINE void brent_kung_undo_down(Level level, States states, Cotangents cotangents,
                                        Store steps, Store upper_results, Store own, Store upper) {
  const ColumnTile<Threads> tile(level);
  const int last = tile.rows - 1;
  states.load(tile, steps, 1, last);
  states.load_upper(tile, upper_results, 0);
  cotangents.load(tile, own, 0, last);
  wait_for_tile();
  // Only even places are an earlier operand. Their results follow the R rows of the totals.
  const auto result_row = [&](int place) {
    const bool is_total = tile.first_place == 1 && (place & (place - 1)) == 0;
    return place == 0 || is_total ? place : last + place / 2;
  };
  if constexpr (Combines) {
    sweep<Op>(tile, states, tile.row_bits - 1, last, tile.row_bits - 1, result_row);
  }
  JAXGPU_NO_UNROLL
  for (int bit = 0; bit < tile.row_bits; ++bit) {
    tile.for_each_task(tile.rows >> (bit + 1), [&](int q) {
      const int place = (2 * q + 1) << bit, before = place - (1 << bit);
      if (place > tile.last_place || before < tile.first_place) return;
      pull_back<Pullback>(tile, states.get(tile, result_row(before)), states.get(tile, place),
                          cotangents, before, place);
    });
  }
  cotangents.save(tile, own, 1, last);
  cotangents.save_upper(tile, upper, 0);
}

// Turns the cotangents of the totals into those of the steps, in place. Place R takes its cotangent
// from the next level.
template <int Threads, bool Combines, class Op, class Pullback, class States, class Cotangents>
JAXGPU_INLINE void brent_kung_undo_up(Level level, States states, Cotangents cotangents,
                                      Store steps, Store own, Store upper) {
  const ColumnTile<Threads> tile(level);
  const int rows = tile.rows;
  states.load(tile, steps, 1, rows);
  cotangents.load(tile, own, 1, rows - 1);
  cotangents.load_upper(tile, upper, rows);
  wait_for_tile();
  // The totals of 2^bit steps follow those of half as many.
  const auto total = [&](int bit, int place) {
    return bit ? 2 * rows - (2 * rows >> bit) + (place >> bit) - 1 : tile.row(place);
  };
  const auto for_each_pair = [&](int bit, auto f) {
    tile.for_each_task(rows >> (bit + 1), [&](int q) {
      const int place = (2 * q + 2) << bit, before = place - (1 << bit);
      if (place > tile.last_place) return;
      f(states.get(tile, total(bit, before)), states.get(tile, total(bit, place)), before, place);
    });
  };
  if constexpr (Combines) {
    JAXGPU_NO_UNROLL
    for (int bit = 0; bit + 1 < tile.row_bits; ++bit) {
      for_each_pair(bit, [&](const auto& first, const auto& second, int, int place) {
        states.put(tile, total(bit + 1, place), Op::combine(first, second));
      });
    }
  }
  JAXGPU_NO_UNROLL
  for (int bit = tile.row_bits - 1; bit >= 0; --bit) {
    for_each_pair(bit, [&](const auto& first, const auto& second, int before, int place) {
      pull_back<Pullback>(tile, first, second, cotangents, before, tile.row(place));
    });
  }
  cotangents.save(tile, own, 1, rows);
}

}  // namespace jaxgpu::scan
