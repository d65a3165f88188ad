// This file has the tiled schedules: a loop over tiles, a chained scan, a decoupled look-back and a
// reduce-then-scan in three passes. They treat a tile alike, and differ only in how a tile learns
// the total of the earlier tiles of its sequence. tile.cuh describes the layout.
//
// A block copies its tile to shared memory, each thread totals a chunk, the block scans those
// totals, each thread scans its chunk in place from its prefix, and the block copies the tile out.
//
// One barrier follows the copy in, and one precedes the copy out. Between them a thread touches
// only the slots of its own chunk, and the barriers of block.cuh and tree.cuh guard the block
// scratch. One more barrier precedes the copy in, to share a ticket or to let the previous tile of
// a loop leave.
//
// Each kernel's `PlannedWords` is the size of a state as the planner has it, in words of 32 bits.
#pragma once

#include "cuda/scan/adapters.cuh"
#include "cuda/scan/thread.cuh"
#include "cuda/scan/tree.cuh"

namespace jaxgpu::scan {

// A BlockScan has the work on one tile that all these schedules share.
template <int Threads, int PlannedWords, class Adapter>
struct BlockScan {
  using Total = Subtotal<typename Adapter::Operator>;
  static_assert(PlannedWords == Total::kWords);

  Adapter& adapter;
  const Tiling& tiling;
  const ThreadCoordinates<Threads> coords{tiling};

  // Tiles are numbered across the sequences first, so that a tile's predecessors have a head start.
  JAXGPU_INLINE TileInSequence numbered_tile(u32 number) const {
    return {number % u32(tiling.sequences), number / u32(tiling.sequences)};
  }

  // Takes the next tile that no block has, by an atomic ticket. That tile's predecessors belong to
  // blocks that are running or done, whatever the order in which the GPU starts blocks, so it is
  // safe to wait for them.
  JAXGPU_INLINE TileInSequence claim(u64* counter) const {
    u32& ticket = *shared_memory<u32>();  // The block scratch is free until the tile has arrived.
    if (thread_index() == 0) ticket = u32(take_ticket(counter));
    block_barrier();
    return numbered_tile(ticket);
  }

  JAXGPU_INLINE void prefetch(TileInSequence id) const {
    if (id.index >= u32(tiling.tiles)) return;
    const Tile tile(tiling, id);
    adapter.for_each_input([&](auto& input) { input.prefetch(tile, coords); });
  }

  JAXGPU_INLINE void fetch(const Tile& tile) const {
    adapter.for_each_input([&](auto& input) { input.fetch(tile, coords); });
    finish_copies();
    block_barrier();
  }

  // Scans one tile. `exchange` takes the tile's total and returns the total of the earlier tiles.
  // Every thread calls it, but only the leaders' arguments and results count.
  template <class Exchange>
  JAXGPU_INLINE void scan_tile(TileInSequence id, Exchange exchange) const {
    const Tile tile(tiling, id);
    const ThreadChunk chunk(tile, coords);
    fetch(tile);
    const Total total = chunk_total(adapter, tile, chunk, coords.column);
    Total prefix = earlier_chunks(coords, total);
    const Total earlier_tiles = exchange(prefix.then(total));
    if (id.index > 0) prefix = from_leader(coords, earlier_tiles).then(prefix);
    // A tile has more columns than the block has threads only if each line is one whole chunk, so
    // all of a thread's columns have an empty prefix.
    JAXGPU_NO_UNROLL
    for (int column = coords.column; column < tile.columns; column += coords.columns) {
      chunk_scan(adapter, tile, chunk, column, prefix);
    }
    block_barrier();
    adapter.for_each_output([&](auto& output) { output.template flush<Threads>(tile); });
  }

  JAXGPU_INLINE TreeNode<Threads, typename Adapter::Operator> node(const FenwickTree& tree,
                                                                   TileInSequence id) const {
    return {tree, tiling, coords, id};
  }
};

// In the tile loop, one block goes through a whole sequence, and keeps its running total.
template <int Threads, int PlannedWords, class Adapter>
JAXGPU_INLINE void scan_tile_loop(Adapter adapter, Tiling tiling) {
  using Total = Subtotal<typename Adapter::Operator>;
  const BlockScan<Threads, PlannedWords, Adapter> block{adapter, tiling};
  Total running;
  JAXGPU_NO_UNROLL
  for (u32 index = 0; index < u32(tiling.tiles); ++index) {
    if (index > 0) block_barrier();
    block.scan_tile({u32(block_index()), index}, [&](Total total) {
      const Total earlier = running;
      running = running.then(total);
      return earlier;
    });
  }
}

// The chained scan has a block for each tile, which shares the work out more evenly than the loop.
// The running total passes from block to block through the sequence's one status, tagged with the
// index of the tile that is to read it. The statuses and the ticket counter, which is the word at
// index `counter`, must start as zeros.
template <int Threads, int PlannedWords, class Adapter>
JAXGPU_INLINE void scan_chained(Adapter adapter, Tiling tiling, u64* statuses, i64 counter) {
  using Total = Subtotal<typename Adapter::Operator>;
  using Status = TileStatus<typename Adapter::Operator, Threads>;
  const BlockScan<Threads, PlannedWords, Adapter> block{adapter, tiling};
  const TileInSequence id = block.claim(statuses + counter);
  block.scan_tile(id, [&](Total total) {
    Total earlier;
    if (!block.coords.is_leader()) return earlier;
    if (id.index > 0) earlier = Status::wait_for(statuses, block.coords, id.sequence, id.index);
    Status::publish(statuses, block.coords, id.sequence, id.index + 1, earlier.then(total));
    return earlier;
  });
}

// In the decoupled look-back, a block takes one tile, publishes its entry of the tree, and gathers
// its prefix from the entries of earlier tiles. The entries and the ticket counter, which is the
// word at index `counter`, must start as zeros.
template <int Threads, int PlannedWords, class Adapter>
JAXGPU_INLINE void scan_look_back(Adapter adapter, Tiling tiling, FenwickTree tree, u64* entries,
                                  i64 counter, i64 tiles_ahead) {
  using Total = Subtotal<typename Adapter::Operator>;
  const BlockScan<Threads, PlannedWords, Adapter> block{adapter, tiling};
  // A tile must wait for the slowest load of any earlier tile. Prefetching evens the loads out,
  // because those that hit the L2 cache all take about as long.
  if (tiling.full_width && tiles_ahead > 0) {
    block.prefetch(block.numbered_tile(u32(block_index() + tiles_ahead)));
  }
  const TileInSequence id = block.claim(entries + counter);
  const auto node = block.node(tree, id);
  block.scan_tile(id, [&](Total total) {
    JAXGPU_NO_UNROLL
    for (int level = 0;; ++level) {
      // The last tile of a group takes in its siblings, and its entry rises to the next level.
      const bool rises = node.digit(level) == node.radix() - 1;
      if (!rises) node.publish(entries, total);
      const Total part = node.gather(rises ? level : 0, rises ? level + 1 : int(tree.levels));
      if (!rises) return part;
      total = part.then(total);
    }
  });
}

// The reduce-then-scan builds the same tree in launches of its own, so no block waits. Its first
// pass totals every tile that has an entry.
template <int Threads, int PlannedWords, class Adapter>
JAXGPU_INLINE void scan_totals(Adapter adapter, Tiling tiling, FenwickTree tree, u64* entries) {
  const BlockScan<Threads, PlannedWords, Adapter> block{adapter, tiling};
  // Going through the array backwards leaves its start in the L2 cache for the third pass.
  const i64 number = (tiling.tiles - 1) * tiling.sequences - 1 - block_index();
  const TileInSequence id = block.numbered_tile(u32(number));
  const Tile tile(tiling, id);
  block.fetch(tile);
  const auto total =
      chunk_total(adapter, tile, ThreadChunk(tile, block.coords), block.coords.column);
  block.node(tree, id).publish(entries, earlier_chunks<true>(block.coords, total).then(total));
}

// The second pass has a launch for each level. Each entry that rises above `level` takes in its
// siblings on that level.
template <int Threads, int PlannedWords, class Op>
JAXGPU_INLINE void scan_level(Tiling tiling, FenwickTree tree, u64* entries, i64 level) {
  static_assert(PlannedWords == Subtotal<Op>::kWords);
  const ThreadCoordinates<Threads> coords(tiling);
  const u32 number = u32(block_index()), sequences = u32(tiling.sequences);
  const u32 index = ((number / sequences + 1) << ((level + 1) * tree.radix_bits)) - 1;
  const TreeNode<Threads, Op> node{tree, tiling, coords, {number % sequences, index}};
  const auto siblings = node.gather(int(level), int(level) + 1);
  if (coords.is_leader()) node.publish(entries, siblings.then(node.entry(index)));
}

// The third pass scans each tile from the prefix that the finished tree gives it.
template <int Threads, int PlannedWords, class Adapter>
JAXGPU_INLINE void scan_from_totals(Adapter adapter, Tiling tiling, FenwickTree tree) {
  const BlockScan<Threads, PlannedWords, Adapter> block{adapter, tiling};
  const TileInSequence id = block.numbered_tile(u32(block_index()));
  block.scan_tile(id, [&](auto) { return block.node(tree, id).gather(0, int(tree.levels)); });
}

}  // namespace jaxgpu::scan
