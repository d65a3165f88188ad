// This file finds the state before each of the 32 chunks that a warp has of one line.
//
// The *total* of some steps is the state that they leave if they start from rest. A chunk's total
// is a sum of impulse responses, and totals are joined by the tables' jumps. Each quad joins four
// chunks in order, and a Kogge-Stone scan joins the quads. Between tiles there is a decoupled
// look-back through a Fenwick tree of radix 32, each level of which is joined in the same way. The
// grouping depends on a tile's index alone, so results repeat bit for bit.
//
// Every lane of the warp must make each call. Warps share nothing.
#pragma once

#include "cuda/filter/tables.cuh"
#include "cuda/filter/tile.cuh"

namespace jaxgpu::filter {

template <class Filter, class S>
struct ChunkScan {
  using C = typename Filter::Coefficient;
  using V = typename Filter::Value;
  using State = typename Filter::State;
  using Table = Tables<Filter, S::kSteps>;
  static constexpr int kStates = Filter::kStates, kOctets = Table::kOctets, kRadixBits = 5;
  using Part = Fragment<V, kOctets>;
  using Jump = Matrix<C, kOctets>;
  // Quad q of fragment i has the state of rank 4 q + i.
  using Ranks = Part[kQuad];
  // An entry of the tree has the pairs of numbers that are not padding.
  static constexpr int kPairs = (kStates + 1) / 2, kPairWords = 2 * sizeof(V) / sizeof(u64);
  static constexpr int kEntryWords = kPairs * kPairWords;
  static_assert(S::kChunks == kWarpSize);

  Table tables;
  Ranks totals = {};

  template <class In>
  JAXGPU_INLINE void add_samples(const Tile<S>& tile, const In& in) {
    JAXGPU_UNROLL_4
    for (int first = 0; first < S::kSteps / kQuad; first += kQuad) {
      Pack<typename In::Element, kQuad> samples[kQuad];
      JAXGPU_UNROLL
      for (int i = 0; i < kQuad; ++i) {
        const int chunk = S::ordered(quad_index() * kQuad + i, kWarpSize);
        samples[i] = in.template read<kQuad>(tile.line, chunk, first + index_in_quad());
      }
      JAXGPU_UNROLL
      for (int j = 0; j < kQuad * kOctets; ++j) {
        const C response = tables.responses()[(first * kOctets + j) * kWarpSize + lane_index()];
        JAXGPU_UNROLL
        for (int i = 0; i < kQuad; ++i) {
          V* const sums = totals[i].at + j % kOctets * 2;
          add_product(convert<V>(samples[i].at[j / kOctets]), response, sums[0], sums[1]);
        }
      }
    }
  }

  // Adds each lane's state, which is in the filter's own basis, to the total of the lane's chunk.
  JAXGPU_INLINE void add_states(const State& state) {
    Ranks own = {};
    JAXGPU_UNROLL
    for (int i = 0; i < kStates; ++i) number(own, i) = state.at[i];
    transpose(own);
    const Jump change(tables.to_lattice());
    JAXGPU_UNROLL
    for (int i = 0; i < kQuad; ++i) totals[i] = change.times(own[i], totals[i]);
  }

  // Returns the state before the lane's chunk, in the filter's own basis. If the line has several
  // tiles, `entries` is its tree, whose words start as zeros.
  JAXGPU_INLINE State state_before(u64* entries, int places, u32 rank, i64 tiles) const {
    const Part quads = quad_totals(totals, 0);
    const Part prefix = entries ? look_back(entries, places, rank, tiles, quads) : Part{};
    Part state = scanned(prefix.where(quad_index() == 0, quads.of_quad(quad_index() - 1)), 0);
    const Jump jump(tables.jump(0)), change(tables.from_lattice());
    Ranks states;
    JAXGPU_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      if (i > 0) state = jump.times(state, totals[i - 1]);
      states[i] = change.times(state);
    }
    transpose(states);
    State own;
    JAXGPU_UNROLL
    for (int i = 0; i < kStates; ++i) own.at[i] = number(states, i);
    return own;
  }

 private:
  // Returns number i of the state that a lane holds whole.
  static JAXGPU_INLINE V& number(Ranks& transposed, int i) {
    return transposed[i % 8 / 2].at[i / 8 * 2 + i % 2];
  }

  // In the functions below, each rank stands for 32^level chunks.
  JAXGPU_INLINE Part quad_totals(const Ranks& each, int level) const {
    const Jump jump(tables.jump(level * kRadixBits));
    Part total = each[0];
    JAXGPU_UNROLL
    for (int i = 1; i < kQuad; ++i) total = jump.times(total, each[i]);
    return total;
  }

  JAXGPU_INLINE Part scanned(Part quads, int level) const {
    JAXGPU_UNROLL
    for (int bit = 0; 1 << bit < kQuads; ++bit) {
      const int earlier = quad_index() - (1 << bit);
      const Jump jump(tables.jump(level * kRadixBits + 2 + bit));
      quads = jump.times(quads.of_quad(earlier).where(earlier >= 0), quads);
    }
    return quads;
  }

  // Tile j has one entry, which is the total of the 32^k tiles that end with it, where j ends in k
  // digits of 31. A prefix takes as many entries from each level as the tile's digit there. The
  // tree has only so many `places`, and the entry of a tile whose last digits are all 31 is the
  // total of the whole line so far. Only those few entries wait for one another in a chain.
  JAXGPU_INLINE Part look_back(u64* entries, int places, u32 rank, i64 tiles,
                               const Part& quads) const {
    const auto digit = [&](int place) { return int(rank >> place * kRadixBits) % kWarpSize; };
    // Joins the entries before the tile's digit at `place` with `other`, which comes first or last.
    const auto joined = [&](int place, const Part& other, bool is_last) {
      const int shift = place * kRadixBits, count = digit(place);
      const int first = is_last ? 0 : kWarpSize - count, own = is_last ? count : first - 1;
      const u64* sources[kQuad];
      JAXGPU_UNROLL
      for (int i = 0; i < kQuad; ++i) {
        const int sibling = quad_index() * kQuad + i - first;
        const i64 tile = (i64(rank >> shift) - count + sibling + 1) * (1 << shift) - 1;
        const int lowest = !is_last && place == places - 1 && tile >= 0 ? -1 : 0;
        sources[i] = sibling >= lowest && sibling < count ? entries + tile * kEntryWords : nullptr;
      }
      Ranks each;
      while (!fetch(sources, each)) back_off();
      reconverge();
      JAXGPU_UNROLL
      for (int i = 0; i < kQuad; ++i)
        each[i] = other.where(quad_index() * kQuad + i == own && !sources[i], each[i]);
      return scanned(quad_totals(each, place + 1), place + 1).of_quad(kQuads - 1);
    };

    const auto own_total = [&] { return scanned(quads, 0).of_quad(kQuads - 1); };
    u64* const own = entries + i64(rank) * kEntryWords;
    const bool is_read = rank + 1 < tiles,
               is_link = ((rank + 1) & ((1u << places * kRadixBits) - 1)) == 0;

    if (is_read && !is_link) {
      Part total = own_total();
      JAXGPU_NO_UNROLL
      for (int place = 0; digit(place) == kWarpSize - 1; ++place)
        total = joined(place, total, true);
      publish(own, total);
    }
    Part prefix{};
    JAXGPU_NO_UNROLL
    for (int place = places - 1; place >= 0; --place) {
      if (place == places - 1 ? rank >> place * kRadixBits : digit(place))
        prefix = joined(place, prefix, false);
    }
    if (is_read && is_link) publish(own, Jump(tables.jump(kRadixBits)).times(prefix, own_total()));
    return prefix;
  }

  // A word of an entry holds the complement of a double, and one NaN is avoided, so it is never
  // zero. Each word thus shows by itself that it has been written, and no fence is needed.
  using Words = Pack<u64, kOctets * kPairWords>;

  template <class Visit>
  static JAXGPU_INLINE void for_each_access(Visit visit) {
    JAXGPU_UNROLL
    for (int i = 0; i < kOctets * kPairWords; i += 2) {
      const int pair = i / kPairWords * kQuad + index_in_quad();
      if (pair < kPairs) visit(i, pair * kPairWords + i % kPairWords);
    }
  }

  static JAXGPU_INLINE void publish(u64* entry, const Part& total) {
    Words words = same_bits<Words>(total);
    JAXGPU_UNROLL
    for (u64& word : words.at) word = larger(~word, u64(1));
    if (quad_index() > 0) return;
    for_each_access([&](int i, int offset) { store_relaxed<2>(entry + offset, words.at + i); });
  }

  // Loads each entry that is not null, and returns whether the lane's words have all been written.
  static JAXGPU_INLINE bool fetch(const u64* const (&sources)[kQuad], Ranks& each) {
    bool is_written = true;
    JAXGPU_UNROLL
    for (int k = 0; k < kQuad; ++k) {
      Words words;
      JAXGPU_UNROLL
      for (u64& word : words.at) word = ~u64(0);
      for_each_access([&](int i, int offset) {
        if (sources[k]) load_relaxed<2>(sources[k] + offset, words.at + i);
      });
      JAXGPU_UNROLL
      for (u64& word : words.at) is_written &= word != 0, word = ~word;
      each[k] = same_bits<Part>(words);
    }
    return is_written;
  }
};

}  // namespace jaxgpu::filter
