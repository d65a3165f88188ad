// This file has the serial schedules, which are a reduce-then-scan for states that are large or
// costly to combine. They take the adapter of compiled.cuh.
//
// A tile would hold so few such states that most of its work went into combining their totals, with
// more of them at once than registers hold. Here a thread goes through a long chunk of a line with
// one state, and each kernel has one copy of the operator. serial_layout.cuh describes the layout.
//
// An iteration has one barrier after its elements have arrived, one after the threads have used
// them, and one after the results have left.
#pragma once

#include "cuda/scan/arrays.cuh"
#include "cuda/scan/subtotal.cuh"

namespace jaxgpu::scan {

// SerialTotals holds a state for each chunk but the last of each line, laid out as [word][thread].
template <class State, class Word>
struct SerialTotals {
  Word* words;
  i64 count;

  JAXGPU_INLINE State get(i64 thread) const {
    StateWords<State> state;
    JAXGPU_UNROLL
    for (u32 i = 0; i < sizeof state / 4; ++i) state.at[i] = words[i * count + thread];
    return state.state();
  }

  JAXGPU_INLINE void put(i64 thread, State value) const {
    const StateWords state(value);
    JAXGPU_UNROLL
    for (u32 i = 0; i < sizeof state / 4; ++i) words[i * count + thread] = state.at[i];
  }
};

template <int Threads>
JAXGPU_INLINE i64 thread_in_grid() {
  return block_index() * Threads + thread_index();
}

// Takes `state` through this thread's chunk, and writes each step's result if `Writes` is set.
// Unless the state has `started`, the chunk's first step replaces it.
template <int Threads, bool Writes, class Adapter, class State>
JAXGPU_INLINE void run_chunk(Adapter& adapter, const SerialChunks& chunks, State& state,
                             bool started) {
  SerialIteration<Threads> iteration(chunks, thread_in_grid<Threads>());
  adapter.for_each_input([&](auto& input) { input.enter(iteration.line); });
  JAXGPU_NO_UNROLL
  for (; iteration.number < chunks.chunk_steps; ++iteration.number, started = true) {
    block_barrier();
    adapter.for_each_input([&](auto& input) { input.fetch(iteration); });
    finish_copies();
    block_barrier();
    if (iteration.has_step()) {
      if (started) {
        state = Adapter::Operator::combine(state, adapter.read(thread_index()).state);
      } else {
        state = adapter.read(thread_index()).state;
      }
      if constexpr (Writes) adapter.write(thread_index(), {}, {}, state);
    }
    if constexpr (Writes) {
      block_barrier();
      adapter.for_each_output([&](auto& output) { output.template flush<Threads>(iteration); });
    }
  }
}

// The first pass totals the chunks.
template <int Threads, int PlannedWords, class Adapter>
JAXGPU_INLINE void scan_chunk_totals(Adapter adapter, SerialChunks chunks, u32* words, i64 count) {
  using State = typename Adapter::State;
  static_assert(PlannedWords == Subtotal<typename Adapter::Operator>::kWords);
  State state{};
  run_chunk<Threads, false>(adapter, chunks, state, false);
  const i64 thread = thread_in_grid<Threads>();
  if (thread < count) SerialTotals<State, u32>{words, count}.put(thread, state);
}

// The second pass is a Sklansky scan of the totals in place, with a launch for each bit of a
// chunk's index. Where that bit is set, a total takes in the total just before its aligned group,
// which this launch does not change.
template <int Threads, int PlannedWords, class Op>
JAXGPU_INLINE void scan_chunk_level(u32* words, i64 count, i64 lines, i64 bit) {
  const SerialTotals<typename Op::State, u32> totals{words, count};
  const i64 thread = thread_in_grid<Threads>(), rank = thread / lines, line = thread % lines;
  const i64 group = (rank >> bit << 1 | 1) << bit, chunk = group + (rank & ((i64(1) << bit) - 1));
  const i64 own = chunk * lines + line;
  if (own >= count) return;
  totals.put(own, Op::combine(totals.get((group - 1) * lines + line), totals.get(own)));
}

// The third pass scans each chunk from its prefix. It is the only pass if a chunk is a whole line.
template <int Threads, int PlannedWords, class Adapter>
JAXGPU_INLINE void scan_chunks(Adapter adapter, SerialChunks chunks, const u32* words, i64 count) {
  using State = typename Adapter::State;
  const i64 previous = thread_in_grid<Threads>() - chunks.lines;
  const bool started = previous >= 0 && previous < count;
  State state{};
  if (started) state = SerialTotals<State, const u32>{words, count}.get(previous);
  run_chunk<Threads, true>(adapter, chunks, state, started);
}

}  // namespace jaxgpu::scan
