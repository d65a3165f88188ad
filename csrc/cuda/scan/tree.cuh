// This file holds the totals that the tiles of a sequence leave in global memory for later tiles.
//
// The totals form a Fenwick tree of radix R = 2^radix_bits. Tile j has one entry, which is the
// total of the R^k tiles that end with it, where j ends in k digits of R - 1. The prefix of a tile
// then takes as many entries from each level as the tile's digit on that level. The grouping thus
// depends on the tile's index alone and never on timing, so results repeat bit for bit. An entry is
// made from entries of lower levels and not from a prefix, so no chain of waits is longer than the
// tree is high.
#pragma once

#include "cuda/scan/block.cuh"
#include "cuda/scan/tile_status.cuh"

namespace jaxgpu::scan {

// The entries are tile statuses, laid out as [tile][sequence]. A sequence's last tile has none.
struct FenwickTree {
  const u64* entries;
  i64 radix_bits, levels;
};

// A TreeNode is one tile's view of the tree.
template <int Threads, class Op>
struct TreeNode {
  // An entry is tagged only to tell it from the zeros that the workspace starts with.
  static constexpr u32 kWritten = 1;

  const FenwickTree& tree;
  const Tiling& tiling;
  const ThreadCoordinates<Threads>& coords;
  TileInSequence id;

  JAXGPU_INLINE i64 status(u32 tile) const { return tile * tiling.sequences + id.sequence; }
  JAXGPU_INLINE u32 radix() const { return 1u << tree.radix_bits; }
  JAXGPU_INLINE u32 digit(int level) const {
    return u32(u64(id.index) >> (level * int(tree.radix_bits))) & (radix() - 1);
  }

  // Sets this tile's entry to the leaders' totals, unless the tile is the last of its sequence.
  JAXGPU_INLINE void publish(u64* entries, Subtotal<Op> total) const {
    if (!coords.is_leader() || id.index == tiling.tiles - 1) return;
    TileStatus<Op, Threads>::publish(entries, coords, status(id.index), kWritten, total);
  }

  // Waits until that tile has published its entry, and returns this thread's column of it.
  JAXGPU_INLINE Subtotal<Op> entry(u32 tile) const {
    return TileStatus<Op, Threads>::wait_for(tree.entries, coords, status(tile), kWritten);
  }

  // Gives the leaders the part of this tile's prefix that lies on the levels [low, high). The
  // threads of a column share out the entries. Every thread must call it, and it has two barriers.
  JAXGPU_INLINE Subtotal<Op> gather(int low, int high) const {
    const int bits = int(tree.radix_bits), candidates = (high - low) << bits;
    const int share = int(u32(candidates + coords.chunks - 1) / u32(coords.chunks));
    auto own = Subtotal<Op>{};
    JAXGPU_NO_UNROLL
    for (int i = coords.chunk * share; i < smaller((coords.chunk + 1) * share, candidates); ++i) {
      const int level = high - 1 - (i >> bits), shift = level * bits;
      const u32 sibling = u32(i) & (radix() - 1);
      if (sibling < digit(level)) {
        own = own.then(entry((((id.index >> shift) - digit(level) + sibling + 1) << shift) - 1));
      }
    }
    block_barrier();
    return earlier_chunks<true>(coords, own).then(own);
  }
};

}  // namespace jaxgpu::scan
