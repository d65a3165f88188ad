// This file has the kernels that run a cascade of filter sections along the lines of an array.
//
// Each thread runs the plain recurrence over its chunk, in double precision. `run_lines` gives a
// thread a whole line. `run_scan` is a scan that is parallel in time: a thread first totals its
// chunk, chunks.cuh finds the state before each chunk, and only then does the recurrence run.
//
// One barrier follows the copy in, and one precedes the copy out. Between them a warp touches only
// its own chunks, and a thread writes only its own.
#pragma once

#include "cuda/filter/chunks.cuh"

namespace jaxgpu::filter {

// Any of the arrays may be absent but `x`. A state is `stride` numbers from the next line's, and
// the launch's sections start `first` numbers into it. A *checkpoint* is the state before a chunk.
template <class X, class Y, class Zi, class Zf, class V>
struct Arrays {
  using Input = X;
  using Output = Y;

  Numbers<X> x;
  Numbers<Y> y;
  Numbers<Zi> zi;
  Numbers<Zf> zf;
  Numbers<V> checkpoints;
  int stride, first;

  template <class State>
  JAXGPU_INLINE void load_first(i64 line, State& state) const {
    const Zi* from = zi.at(zi ? line * stride + first : 0);
    JAXGPU_UNROLL
    for (V& each : state.at) each = zi ? convert<V>(*from++) : V{};
  }

  template <class State>
  JAXGPU_INLINE void store_last(i64 line, const State& state) const {
    if (!zf) return;
    Zf* to = zf.at(line * stride + first);
    JAXGPU_UNROLL
    for (const V& each : state.at) *to++ = convert<Zf>(each);
  }
};

template <class X, class Y, class Zi, class Zf, class V>
Arrays(Numbers<X>, Numbers<Y>, Numbers<Zi>, Numbers<Zf>, Numbers<V>, int, int)
    -> Arrays<X, Y, Zi, Zf, V>;

// The result takes the place of the input in shared memory if the two have the same type.
template <class Filter, class S, class All, int InWidth, int OutWidth>
struct Block {
  using State = typename Filter::State;
  using V = typename Filter::Value;
  using X = typename All::Input;
  using Y = typename All::Output;
  using In = Stage<S, X, InWidth>;
  using Out = Stage<S, Y, OutWidth>;
  static constexpr int kOutStart = sizeof(X) == sizeof(Y) ? 0 : In::kBytes;
  static constexpr int kBytes = kOutStart + Out::kBytes;

  const All& arrays;
  In in{shared_memory<X>()};
  Out out{reinterpret_cast<Y*>(shared_memory<u8>() + kOutStart)};

  JAXGPU_INLINE void run_chunk(const Filter& filter, const Tile<S>& tile, State& state) const {
    with_steps(tile, [&](auto has) {
      JAXGPU_NO_UNROLL
      for (int run = 0; run < S::kRuns; ++run) {
        const auto x = in.read(tile, run);
        typename Out::Run y{};
        JAXGPU_UNROLL
        for (int i = 0; i < S::kRun; ++i) {
          if (has(run, i)) y.at[i] = convert<Y>(filter.step(state.at, convert<V>(x.at[i])));
        }
        out.write(tile, run, y);
      }
    });
  }

  // Writes all that follows from the state before the thread's chunk.
  JAXGPU_INLINE void finish(const Filter& filter, const Tile<S>& tile, State& state) const {
    if (arrays.checkpoints && tile.count > 0) {
      reinterpret_cast<State*>(arrays.checkpoints.at(0))[tile.chunk_in_array()] = state;
    }
    if (arrays.y || S::kChunks == 1 || (arrays.zf && tile.ends_line())) {
      run_chunk(filter, tile, state);
    }
    if (tile.ends_line()) arrays.store_last(tile.first_line + tile.line, state);
    block_barrier();
    if (arrays.y) out.store(tile, arrays.y.at(0));
  }
};

template <class Filter, class S, int InWidth, int OutWidth, class Given, class All>
JAXGPU_INLINE void run_lines(Extent extent, Given filters, All arrays) {
  static_assert(S::kChunks == 1);
  const Block<Filter, S, All, InWidth, OutWidth> block{arrays};
  const i64 line = Tile<S>(extent, block_index(), 0).line_in_array(thread_index());
  const Filter filter(filters, filters.of_line(line));
  typename Filter::State state;
  arrays.load_first(line, state);
  JAXGPU_NO_UNROLL
  for (i64 rank = 0; rank < extent.tiles; ++rank) {
    const Tile<S> tile(extent, block_index(), rank);
    block.in.start_loading(tile, arrays.x.at(0));
    if (extent.ahead && rank + 1 < extent.tiles)
      block.in.prefetch({extent, block_index(), rank + 1}, arrays.x.at(0));
    finish_copies();
    block_barrier();
    block.finish(filter, tile, state);
    block_barrier();
  }
}

// If the lines have several tiles, blocks take them by tickets, so each waits only for blocks that
// have started. `tree` then has the counter of tickets, and from its third word each line's
// entries.
template <class Filter, class S, int InWidth, int OutWidth, class Given, class All>
JAXGPU_INLINE void run_scan(Extent extent, Given filters, All arrays,
                            const typename Filter::Coefficient* tables, i64 stride, u64* tree,
                            int places) {
  using Scan = ChunkScan<Filter, S>;
  const Block<Filter, S, All, InWidth, OutWidth> block{arrays};
  u32 number = u32(block_index());
  if (tree) {
    u32& ticket = *reinterpret_cast<u32*>(shared_memory<u8>() + block.kBytes);
    if (thread_index() == 0) ticket = u32(take_ticket(tree));
    block_barrier();
    number = ticket;
  }
  const Tile<S> tile = Tile<S>::numbered(extent, number);
  block.in.start_loading(tile, arrays.x.at(0));
  if (number + extent.ahead < extent.strips * extent.tiles) {
    block.in.prefetch(Tile<S>::numbered(extent, number + u32(extent.ahead)), arrays.x.at(0));
  }
  const i64 line = tile.line_in_array(tile.line), own = filters.of_line(line);
  const Filter filter(filters, own);
  finish_copies();
  block_barrier();

  typename Filter::State state{};
  if (tile.line < tile.lines()) {
    Scan scan{{const_cast<typename Filter::Coefficient*>(tables) + own * stride}};
    scan.add_samples(tile, block.in);
    // The first state adds what is left of it after the first chunk, which may be a short one.
    if (S::kEnds && arrays.zi && tile.rank == 0) {
      if (tile.starts_line()) {
        arrays.load_first(line, state);
        JAXGPU_NO_UNROLL
        for (int i = 0; i < tile.count; ++i) filter.step(state.at, typename Filter::Value{});
      }
      reconverge();
      scan.add_states(state);
    }
    u64* const entries = tree ? tree + 2 + line * (extent.tiles - 1) * Scan::kEntryWords : nullptr;
    state = scan.state_before(entries, places, tile.rank, extent.tiles);
    if (S::kEnds && tile.starts_line()) arrays.load_first(line, state);
  }
  reconverge();
  block.finish(filter, tile, state);
}

}  // namespace jaxgpu::filter
