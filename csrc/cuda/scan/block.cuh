// This file scans the subtotals of a block's threads, column by column. A Kogge-Stone scan with
// shuffles covers each warp, and each thread then combines the totals of the earlier warps.
//
// Shared memory starts with the block scratch, which has room for one subtotal for each thread.
// Every thread of the block must call `earlier_chunks` and `from_leader`. Each of them writes the
// scratch, has one barrier, and then reads the scratch. They use different parts of it, so only a
// second call to the same function needs a barrier before it.
#pragma once

#include "cuda/scan/subtotal.cuh"
#include "cuda/scan/tile.cuh"

namespace jaxgpu::scan {

// The BlockScratch is laid out as [word][thread]. The flags follow the words of the state.
template <int Threads, class Op>
struct BlockScratch {
  static constexpr int kWords = Subtotal<Op>::kWords;

  static JAXGPU_INLINE u32& word(int i, int thread) {
    return shared_memory<u32>()[i * Threads + thread];
  }

  static JAXGPU_INLINE void store(Subtotal<Op> subtotal) {
    const StateWords words(subtotal.state);
    JAXGPU_UNROLL
    for (int i = 0; i < kWords; ++i) word(i, thread_index()) = words.at[i];
    word(kWords, thread_index()) = subtotal.flags;
  }

  static JAXGPU_INLINE Subtotal<Op> load(int thread) {
    StateWords<typename Op::State> words;
    JAXGPU_UNROLL
    for (int i = 0; i < kWords; ++i) words.at[i] = word(i, thread);
    return {words.state(), word(kWords, thread)};
  }
};

// Returns the subtotal of the thread that is `distance` lanes below in the warp, or an empty
// subtotal if there is no such thread.
template <class Op>
JAXGPU_INLINE Subtotal<Op> from_lane_below(Subtotal<Op> own, int distance) {
  StateWords words(own.state);
  JAXGPU_UNROLL
  for (int i = 0; i < Subtotal<Op>::kWords; ++i) words.at[i] = shuffle_up(words.at[i], distance);
  const u32 flags = shuffle_up(own.flags, distance);
  return {words.state(), int(u32(thread_index()) % kWarpSize) < distance ? 0 : flags};
}

// Returns the subtotal of the earlier chunks of this thread's column, which is not normalised.
// With `LeadersOnly`, only the leaders' results are complete.
template <bool LeadersOnly = false, int Threads, class Op>
JAXGPU_INLINE Subtotal<Op> earlier_chunks(const ThreadCoordinates<Threads>& coords,
                                          Subtotal<Op> own) {
  const auto extend = [&](int distance) { own = from_lane_below(own, distance).joined(own); };
  if constexpr (Op::kLight) {
    JAXGPU_UNROLL
    for (int distance = coords.columns; distance < kWarpSize; distance *= 2) extend(distance);
  } else {
    JAXGPU_NO_UNROLL
    for (int distance = coords.columns; distance < kWarpSize; distance *= 2) extend(distance);
  }
  if (!coords.is_leader()) BlockScratch<Threads, Op>::store(own);
  Subtotal<Op> prefix =
      coords.columns < kWarpSize ? from_lane_below(own, coords.columns) : Subtotal<Op>{};
  block_barrier();
  if (LeadersOnly ? !coords.is_leader() : coords.chunk == coords.chunks) return prefix;
  // The column's last thread in each earlier warp has stored that warp's total of the column.
  const auto previous = [&](int thread) {
    return thread - (int(u32(thread) % kWarpSize / u32(coords.columns)) + 1) * coords.columns;
  };
  const auto warp_total = [](int thread) { return BlockScratch<Threads, Op>::load(thread); };
  int thread = previous(thread_index());
  if constexpr (Op::kLight) {  // Taking two warps at a time shortens the chain of dependencies.
    JAXGPU_NO_UNROLL
    for (; thread >= 0 && previous(thread) >= 0; thread = previous(previous(thread))) {
      prefix = warp_total(previous(thread)).joined(warp_total(thread)).joined(prefix);
    }
    if (thread >= 0) prefix = warp_total(thread).joined(prefix);
  } else {
    JAXGPU_NO_UNROLL
    for (; thread >= 0; thread = previous(thread)) prefix = warp_total(thread).joined(prefix);
  }
  return prefix;
}

// Returns the subtotal that the leader of this thread's column passes as `own`.
template <int Threads, class Op>
JAXGPU_INLINE Subtotal<Op> from_leader(const ThreadCoordinates<Threads>& coords, Subtotal<Op> own) {
  if (coords.is_leader()) BlockScratch<Threads, Op>::store(own);
  block_barrier();
  return BlockScratch<Threads, Op>::load((coords.chunks - 1) * coords.columns + coords.column);
}

}  // namespace jaxgpu::scan
