// This file finds the state before each chunk of a tile, from the state that each chunk leaves when
// it starts from rest, which is its *total*.
//
// Within a tile that is a Brent-Kung scan. Between tiles it is a decoupled look-back through a
// Fenwick tree, whose grouping depends on a tile's index alone, so results repeat bit for bit. Every
// join multiplies a state by a matrix from the tables, and each thread computes one row of that.
//
// Every thread must call each function that has a barrier. Each such function ends with one.
#pragma once

#include "cuda/filter/tables.cuh"
#include "cuda/filter/tile.cuh"

namespace jaxgpu::filter {

// The tree has radix 2^radix_bits. Tile j has one entry, which is the total of the radix^k tiles
// that end with it, where radix^k is the highest such power that divides j + 1. The words start as
// zeros. The first is a counter of tickets, and the entries follow as [tile][line][state].
struct Tree {
  u64* words;
  int radix_bits;
};

// Shared memory holds a *node* for each chunk, and two more. Node i + 1 starts as the total of the
// chunk of rank i, and node i ends as the state before it.
template <class Filter, class S>
struct ChunkScan {
  using C = typename Filter::Coefficient;
  using V = typename Filter::Value;
  using State = typename Filter::State;
  static constexpr int kStates = Filter::kStates, kParts = sizeof(V) / sizeof(u64);
  // The threads form *teams*, each with a thread for every row of every line.
  static constexpr int kTeam = S::kLines * kStates, kTeams = S::kThreads / kTeam;
  static constexpr int kSpare = S::kChunks + 1, kStride = (kSpare + 1) * S::kLines | 1;
  static_assert(kTeams > 0);

  struct Row {
    C at[kStates];
  };

  V* nodes;
  Tables<Filter, S::kSteps> tables;  // These are the tables of `own_line()`.
  int prefix = 0;                    // This node stands for node 0.

  static JAXGPU_INLINE int own_line() { return int(u32(thread_index()) / kStates % S::kLines); }
  static JAXGPU_INLINE int own_row() { return int(u32(thread_index()) % kStates); }
  static JAXGPU_INLINE int team() { return int(u32(thread_index()) / kTeam); }

  JAXGPU_INLINE V& at(int node, int line, int row) const {
    return nodes[row * kStride + node * S::kLines + line];
  }
  JAXGPU_INLINE V& own(int node) const { return at(node, own_line(), own_row()); }

  JAXGPU_INLINE void add_up(const Tile<S>& tile, const State& total) const {
    JAXGPU_UNROLL
    for (int row = 0; row < kStates; ++row) {
      at(S::ordered(tile.chunk, S::kChunks) + 1, tile.line, row) = total.at[row];
    }
    if (team() == 0) own(0) = V{};
    JAXGPU_NO_UNROLL
    for (int level = 0; 1 << level < S::kChunks; ++level) join(level, 2 << level);
    block_barrier();
  }

  // Publishes this tile's entry, and finds the state before the tile.
  JAXGPU_INLINE void look_back(const Tile<S>& tile, const Tree& tree, u32 rank) {
    if (rank + 1 < tile.extent.tiles) {
      u32 span = 1;
      while ((rank + 1) % (u64(span) << tree.radix_bits) == 0) span <<= tree.radix_bits;
      gather(tile, tree, rank + 1 - span, rank);
      if (team() == 0) {
        const V total = own(S::kChunks);
        publish(entry(tile, tree, rank),
                span > 1 ? product(row_of(tile_level()), prefix, total) : total);
      }
    }
    gather(tile, tree, 0, rank);
  }

  JAXGPU_INLINE State state_before(const Tile<S>& tile) const {
    JAXGPU_NO_UNROLL
    for (int level = tile_level() - 1; level >= 0; --level) join(level, 1 << level);
    block_barrier();
    const int rank = S::ordered(tile.chunk, S::kChunks);
    State state;
    JAXGPU_UNROLL
    for (int row = 0; row < kStates; ++row) state.at[row] = at(rank ? rank : prefix, tile.line, row);
    return state;
  }

 private:
  static JAXGPU_INLINE constexpr int tile_level() {
    int level = 0;
    while (1 << level < S::kChunks) ++level;
    return level;
  }

  JAXGPU_INLINE Row row_of(int level) const {
    Row row;
    JAXGPU_UNROLL
    for (int j = 0; j < kStates; ++j) row.at[j] = tables.jump(level)[j * kStates + own_row()];
    return row;
  }

  JAXGPU_INLINE V product(const Row& row, int node, V sum) const {
    JAXGPU_UNROLL
    for (int j = 0; j < kStates; ++j) sum = multiply_add(row.at[j], at(node, own_line(), j), sum);
    return sum;
  }

  // After a barrier, adds to every 2^(level + 1)-th node from `first` the one 2^level before it.
  JAXGPU_INLINE void join(int level, int first) const {
    const int own_first = first + (team() << (level + 1));
    const bool has_work = team() < kTeams && own_first <= S::kChunks;
    const Row row = has_work ? row_of(level) : Row{};
    block_barrier();
    if (!has_work) return;
    JAXGPU_NO_UNROLL
    for (int node = own_first; node <= S::kChunks; node += kTeams << (level + 1)) {
      const int earlier = node - (1 << level);
      own(node) = product(row, earlier ? earlier : prefix, own(node));
    }
  }

  static JAXGPU_INLINE u64* entry(const Tile<S>& tile, const Tree& tree, u32 rank) {
    const i64 line = rank * tile.extent.strips * S::kLines + tile.first_line + own_line();
    return tree.words + 1 + (line * kStates + own_row()) * kParts;
  }

  // A word holds the complement of a double, and one NaN is avoided, so it is never zero.
  static JAXGPU_INLINE void publish(u64* words, V value) {
    const auto parts = same_bits<Pack<u64, kParts>>(value);
    JAXGPU_UNROLL
    for (int i = 0; i < kParts; ++i) {
      const u64 word = larger(~parts.at[i], u64(1));
      store_relaxed<1>(words + i, &word);
    }
  }

  static JAXGPU_INLINE V wait_for(const u64* words) {
    Pack<u64, kParts> parts;
    JAXGPU_UNROLL
    for (int i = 0; i < kParts; ++i) {
      for (load_relaxed<1>(words + i, parts.at + i); parts.at[i] == 0;) {
        back_off();
        load_relaxed<1>(words + i, parts.at + i);
      }
      parts.at[i] = ~parts.at[i];
    }
    return same_bits<V>(parts);
  }

  // Totals the tiles from `begin` to `end` into the node `prefix`, by Horner's rule. The teams each
  // fetch an entry at the same time, and then take turns.
  JAXGPU_INLINE void gather(const Tile<S>& tile, const Tree& tree, u32 begin, u32 end) {
    int bits = 0;
    while (u64(end - begin) >> (bits + tree.radix_bits) > 0) bits += tree.radix_bits;
    JAXGPU_NO_UNROLL
    for (u32 done = begin; done < end;) {
      const bool is_first_round = done == begin;
      int turns = 0, own_bits = 0;
      u32 own_end = 0;
      for (; turns < kTeams && done < end; ++turns) {
        while ((end - done) >> bits == 0) bits -= tree.radix_bits;
        done += 1u << bits;
        if (turns == team()) own_end = done, own_bits = bits;
      }
      const Row row = own_end ? row_of(tile_level() + own_bits) : Row{};
      const V total = own_end ? wait_for(entry(tile, tree, own_end - 1)) : V{};
      JAXGPU_NO_UNROLL
      for (int turn = 0; turn < turns; ++turn) {
        if (turn == team()) {
          own(kSpare - prefix) = is_first_round && turn == 0 ? total : product(row, prefix, total);
        }
        prefix = kSpare - prefix;
        block_barrier();
      }
    }
  }
};

}  // namespace jaxgpu::filter
