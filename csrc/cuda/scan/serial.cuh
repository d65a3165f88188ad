// The three passes for a state that is large or costly to combine, with the adapter of
// compiled.cuh.
//
// A tile would hold so few such states that most of its work went into joining their totals, with
// more of them at once than registers hold. Here a thread goes through a long chunk of a line with
// one state, and each kernel has one copy of the operator. rounds.cuh has the layout.
//
// Barriers. One after a round's elements have arrived, one after the threads have used them, and
// one after the results have left.
#pragma once

#include "cuda/scan/arrays.cuh"
#include "cuda/scan/run.cuh"

namespace jaxgpu::scan {

// A state for each chunk but the last of each line, laid out as [word][thread].
template <class State, class Word>
struct Totals {
  Word* words;
  i64 count;

  JAXGPU_INLINE State get(i64 thread) const {
    Words<State> state;
    JAXGPU_UNROLL
    for (u32 i = 0; i < sizeof state / 4; ++i) state.at[i] = words[i * count + thread];
    return state.state();
  }

  JAXGPU_INLINE void put(i64 thread, State value) const {
    const Words state(value);
    JAXGPU_UNROLL
    for (u32 i = 0; i < sizeof state / 4; ++i) words[i * count + thread] = state.at[i];
  }
};

template <int Threads>
JAXGPU_INLINE i64 thread_in_grid() {
  return block_index() * Threads + thread_index();
}

// Adds this thread's chunk to `state`, or if it has not `started`, starts it from the first step.
template <int Threads, bool Writes, class Scan, class State>
JAXGPU_INLINE void run_chunk(Scan& scan, const Chunks& chunks, State& state, bool started) {
  Round<Threads> round(chunks, thread_in_grid<Threads>());
  scan.for_each_input([&](auto& input) { input.enter(round.line); });
  JAXGPU_NO_UNROLL
  for (; round.number < chunks.items; ++round.number, started = true) {
    block_barrier();
    scan.for_each_input([&](auto& input) { input.fetch(round); });
    finish_copies();
    block_barrier();
    if (round.has_step()) {
      if (started) {
        state = Scan::Operator::combine(state, scan.read(thread_index()).state);
      } else {
        state = scan.read(thread_index()).state;
      }
      if constexpr (Writes) scan.write(thread_index(), {}, {}, state);
    }
    if constexpr (Writes) {
      block_barrier();
      scan.for_each_output([&](auto& output) { output.template flush<Threads>(round); });
    }
  }
}

// The first pass totals the chunks.
template <int Threads, int StateWords, class Scan>
JAXGPU_INLINE void scan_chunk_totals(Scan scan, Chunks chunks, u32* words, i64 count) {
  using State = typename Scan::State;
  static_assert(StateWords == Run<typename Scan::Operator>::kWords);
  State state{};
  run_chunk<Threads, false>(scan, chunks, state, false);
  const i64 thread = thread_in_grid<Threads>();
  if (thread < count) Totals<State, u32>{words, count}.put(thread, state);
}

// The second scans the totals in place, in a launch for each bit of a chunk's index. Where that bit
// is set, a total gains the one just before its aligned group, which the launch leaves alone.
template <int Threads, int StateWords, class Op>
JAXGPU_INLINE void scan_chunk_level(u32* words, i64 count, i64 lines, i64 bit) {
  const Totals<typename Op::State, u32> totals{words, count};
  const i64 thread = thread_in_grid<Threads>(), rank = thread / lines, line = thread % lines;
  const i64 group = (rank >> bit << 1 | 1) << bit, chunk = group + (rank & ((i64(1) << bit) - 1));
  const i64 own = chunk * lines + line;
  if (own >= count) return;
  totals.put(own, Op::combine(totals.get((group - 1) * lines + line), totals.get(own)));
}

// The third scans each chunk from its prefix. It is the only one if a chunk is a whole line.
template <int Threads, int StateWords, class Scan>
JAXGPU_INLINE void scan_chunks(Scan scan, Chunks chunks, const u32* words, i64 count) {
  using State = typename Scan::State;
  const i64 previous = thread_in_grid<Threads>() - chunks.lines;
  const bool started = previous >= 0 && previous < count;
  State state{};
  if (started) state = Totals<State, const u32>{words, count}.get(previous);
  run_chunk<Threads, true>(scan, chunks, state, started);
}

}  // namespace jaxgpu::scan
