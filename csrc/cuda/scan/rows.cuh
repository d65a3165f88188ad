// Three-pass scan along the last axis.
//
// Layout. A block has Threads * Items slots: one tile of a long row, or several short rows, each in
// a power-of-two number of slots. Global memory is read and written in slot order, so accesses
// coalesce at any alignment. Shared memory then deals each thread Items consecutive slots, with one
// spare element between threads against bank conflicts. Slots past the end of a row come last in
// the direction of travel, so whatever they hold reaches no result.
//
// Barriers. One after staging, one inside team_prefix, and one before the results are read back.
// Between the first and the last, a thread touches only its own slots.
#pragma once

#include "core/operators.h"
#include "cuda/scan/axis.cuh"
#include "cuda/scan/block.cuh"

namespace jaxgpu::scan {

template <class Op, int Threads, int Items>
struct RowTile {
  using State = typename Op::State;
  static constexpr int kSlots = Threads * Items;

  static JAXGPU_INLINE State& staged(int slot) {
    return shared_memory<State>()[slot + u32(slot) / Items];
  }
  static JAXGPU_INLINE State* own() { return &staged(thread_index() * Items); }
  static JAXGPU_INLINE State* warp_totals() { return &staged(kSlots); }

  // Makes the items of each thread their own running total, and returns the thread's prefix.
  static JAXGPU_INLINE Prefix<Op> scan(State (&items)[Items], int team) {
    JAXGPU_UNROLL
    for (int i = 0; i < Items; ++i) staged(thread_index() + i * Threads) = items[i];
    block_barrier();
    items[0] = own()[0];
    JAXGPU_UNROLL
    for (int i = 1; i < Items; ++i) items[i] = Op::combine(items[i - 1], own()[i]);
    return team_prefix<Op>(items[Items - 1], team, warp_totals());
  }
};

// Pass one. The grid has outer * (tiles - 1) blocks.
template <class Op, int Threads, int Items, class State>
JAXGPU_INLINE void row_totals(Axis axis, const State* in, State* totals) {
  using Tile = RowTile<Op, Threads, Items>;
  // Going through the array backwards leaves its start in the L2 cache for pass three.
  const i64 index = axis.outer * (axis.tiles - 1) - 1 - block_index();
  const i64 row = index / (axis.tiles - 1), tile = index % (axis.tiles - 1);
  const State* first = in + row * axis.length + axis.position(tile * Tile::kSlots);
  State items[Items];
  JAXGPU_UNROLL
  for (int i = 0; i < Items; ++i) {
    items[i] = first[(thread_index() + i * Threads) * int(axis.direction)];
  }
  const Prefix<Op> prefix = Tile::scan(items, Threads);
  if (thread_index() == Threads - 1) totals[index] = prefix.then(items[Items - 1]);
}

// Pass three, and the only pass when a row is one tile. Each row takes 2^row_bits slots: all of
// them if it has several tiles. `offsets` holds the scanned totals, if there are any.
template <class Op, int Threads, int Items, class State>
JAXGPU_INLINE void row_scan(Axis axis, i64 row_bits, const State* in,
                            const typename Op::State* offsets, State* out) {
  using Tile = RowTile<Op, Threads, Items>;
  const int bits = int(row_bits), rows_per_block = Tile::kSlots >> bits;
  const i64 row = block_index() / axis.tiles * rows_per_block, tile = block_index() % axis.tiles;
  const i64 origin = row * axis.length + axis.position(tile * Tile::kSlots);
  const int rows = int(smaller<i64>(axis.outer - row, rows_per_block));
  // Where a block has several rows, this is also the distance between them.
  const int steps = int(smaller<i64>(axis.length - tile * Tile::kSlots, Tile::kSlots));

  const auto locate = [&](int slot, int& offset) {
    const int r = slot >> bits, step = slot - (r << bits);
    offset = r * steps + step * int(axis.direction);
    return r < rows && step < steps;
  };

  State items[Items];
  JAXGPU_UNROLL
  for (int i = 0; i < Items; ++i) {
    int offset;
    items[i] = locate(thread_index() + i * Threads, offset) ? (in + origin)[offset] : State{};
  }
  auto before = Prefix<Op>::none();
  if (tile > 0) before.append(offsets[row * (axis.tiles - 1) + tile - 1]);

  const Prefix<Op> within = Tile::scan(items, (1 << bits) / Items);
  if (within.present) before.append(within.value);
  JAXGPU_UNROLL
  for (int i = 0; i < Items; ++i) Tile::own()[i] = before.then(items[i]);
  block_barrier();
  const int first_slot = afresh(thread_index());
  JAXGPU_UNROLL
  for (int i = 0; i < Items; ++i) {
    const int slot = first_slot + i * Threads;
    int offset;
    if (locate(slot, offset)) (out + origin)[offset] = Tile::staged(slot);
  }
}

}  // namespace jaxgpu::scan
