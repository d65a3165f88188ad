// This file has the kernels that run a cascade of filter sections along the lines of an array.
//
// Each thread runs the plain recurrence over its chunk, in double precision. `run_lines` gives a
// thread a whole line. `run_tiles` is a scan that is parallel in time: a thread first totals its
// chunk, chunks.cuh finds the state before each chunk, and only then does the recurrence run.
//
// One barrier follows the copy in, and one precedes the copy out. Between them a thread touches only
// its own chunk of the stage.
#pragma once

#include "cuda/filter/chunks.cuh"

namespace jaxgpu::filter {

// Any of the arrays may be absent but `x`. A state is `stride` numbers from the next line's, and the
// launch's sections start `first` numbers into it. A *checkpoint* is the state before a chunk.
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
Arrays(Numbers<X>, Numbers<Y>, Numbers<Zi>, Numbers<Zf>, Numbers<V>, int, int) -> Arrays<X, Y, Zi, Zf, V>;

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

  template <bool Writes>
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
        if (Writes) out.write(tile, run, y);
      }
    });
  }

  // Writes all that follows from the state before the thread's chunk.
  JAXGPU_INLINE void finish(const Filter& filter, const Tile<S>& tile, State& state) const {
    if (arrays.checkpoints && tile.count > 0) {
      V* to = arrays.checkpoints.at(tile.chunk_in_array() * Filter::kStates);
      JAXGPU_UNROLL
      for (const V& each : state.at) *to++ = each;
    }
    if (arrays.y || S::kChunks == 1 || (arrays.zf && tile.ends_line())) {
      run_chunk<true>(filter, tile, state);
    }
    if (tile.ends_line()) arrays.store_last(tile.first_line + tile.line, state);
    block_barrier();
    if (arrays.y) out.store(tile, arrays.y.at(0));
  }

  // Returns the total of a full chunk in the lattice's basis, as a sum of impulse responses.
  template <class C>
  JAXGPU_INLINE State total_of(const Tile<S>& tile, const C* responses) const {
    State total{};
    JAXGPU_NO_UNROLL
    for (int run = 0; run < S::kRuns; ++run) {
      const auto x = in.read(tile, run);
      using Two = Pack<C, 2>;
      const Two* own = reinterpret_cast<const Two*>(responses) +
                       (S::kRuns - 1 - run) * (S::kRun * Filter::kStates / 2);
      JAXGPU_UNROLL
      for (int i = 0; i < S::kRun * Filter::kStates / 2; ++i) {
        const Two two = own[i];
        JAXGPU_UNROLL
        for (int j = 2 * i; j < 2 * i + 2; ++j) {
          V& sum = total.at[j % Filter::kStates];
          const V sample = convert<V>(x.at[S::kRun - 1 - j / Filter::kStates]);
          sum = multiply_add(two.at[j % 2], sample, sum);
        }
      }
    }
    return total;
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
    finish_copies();
    block_barrier();
    block.finish(filter, tile, state);
    block_barrier();
  }
}

// If the lines have several tiles, blocks take them by tickets, so each waits only for blocks that
// have started. Shared memory has the stages, the responses if they are Staged, and the nodes.
template <class Filter, class S, int InWidth, int OutWidth, int Mode, class Given, class All>
JAXGPU_INLINE void run_tiles(Extent extent, Given filters, All arrays,
                                const typename Filter::Coefficient* all_tables, i64 stride,
                                Tree tree) {
  using C = typename Filter::Coefficient;
  using Own = Block<Filter, S, All, InWidth, OutWidth>;
  using Scan = ChunkScan<Filter, S>;
  constexpr int kResponses = Mode == 2 ? S::kSteps * Filter::kStates : 0;
  C* const staged = reinterpret_cast<C*>(shared_memory<u8>() + Own::kBytes);
  auto* const nodes = reinterpret_cast<typename Filter::Value*>(staged + kResponses);

  u32 number = u32(block_index());
  if (tree.words) {
    u32& ticket = *reinterpret_cast<u32*>(nodes);
    if (thread_index() == 0) ticket = u32(take_ticket(tree.words));
    block_barrier();
    number = ticket;
  }
  const u32 rank = number / u32(extent.strips);
  const Tile<S> tile(extent, number % u32(extent.strips), rank);
  const auto tables_of = [&](int line) {
    const i64 own = filters.of_line(tile.line_in_array(line));
    return Tables<Filter, S::kSteps>{const_cast<C*>(all_tables) + own * stride};
  };
  const Own block{arrays};
  const auto tables = tables_of(tile.line);
  block.in.start_loading(tile, arrays.x.at(0));
  JAXGPU_UNROLL
  for (int i = thread_index(); i < kResponses * int(sizeof(C) / sizeof(double)) / 2; i += S::kThreads) {
    start_copy_of(reinterpret_cast<Vector*>(staged) + i,
                  reinterpret_cast<const Vector*>(tables.responses()) + i);
  }
  const i64 line = tile.line_in_array(tile.line);
  const Filter filter(filters, filters.of_line(line));
  finish_copies();
  block_barrier();

  typename Filter::State state{};
  if (Mode == 0 || (tile.starts_line() && (arrays.zi || !tile.is_full()))) {
    if (tile.starts_line()) arrays.load_first(line, state);
    block.template run_chunk<false>(filter, tile, state);
    state = tables.changed(tables.to_lattice(), state);
  } else if (tile.is_full()) {
    state = block.total_of(tile, Mode == 2 ? staged : tables.responses());
  }
  Scan scan{nodes, tables_of(Scan::own_line())};
  scan.add_up(tile, state);
  if (tree.words) scan.look_back(tile, tree, rank);
  state = tables.changed(tables.from_lattice(), scan.state_before(tile));
  if (tile.starts_line()) arrays.load_first(line, state);
  block.finish(filter, tile, state);
}

}  // namespace jaxgpu::filter
