// The FFT kernels, which deal tiles out to blocks. A *pass* here is a function that does the tasks
// of tasks.cuh and products.cuh for the tile at a Place.
#pragma once

#include "cuda/fft/cosine.cuh"
#include "cuda/fft/phases.cuh"
#include "cuda/fft/products.cuh"
#include "cuda/fft/real.cuh"
#include "cuda/fft/tasks.cuh"
#include "cuda/fft/windows.cuh"

namespace jaxgpu::fft {

// The grid has more blocks than tiles if it is made of clusters.
template <class Pass>
JAXGPU_INLINE void single(i64 tiles, Pass pass) {
  if (block_index() < tiles) pass(Place{0, block_index()});
}

// The tiles of one pass of a pipeline. The last group may have fewer than the others.
struct Tiles {
  i64 per_group, in_last_group;
};

// Two passes in one launch, so that the second finds the first's results in the L2 cache.
//
// The batch is cut into independent groups. Round r is the first pass's tiles of group r and then
// the second's of group r - lag. Blocks take tiles in that order by ticket, so whatever a block
// waits for belongs to blocks that have started and never wait. `counters` starts as zeros, and has
// the ticket counter and then each group's count of finished tiles.
//
// Barriers. Two pass the ticket round, and the second also holds the block until its group is
// ready. One more precedes the announcement of a finished tile.
template <class First, class Second>
JAXGPU_INLINE void pipeline(u64* counters, i64 groups, i64 lag, Tiles first_tiles,
                            Tiles second_tiles, First first, Second second) {
  u32& shared_ticket = *shared_memory<u32>();
  if (thread_index() == 0) shared_ticket = u32(take_ticket(counters));
  block_barrier();
  const u32 per_round = u32(first_tiles.per_group + second_tiles.per_group);
  const i64 round = shared_ticket / per_round, turn = shared_ticket % per_round;
  const bool is_first = turn < first_tiles.per_group;
  const Place place =
      is_first ? Place{round, turn} : Place{round - lag, turn - first_tiles.per_group};
  const auto count = [&](Tiles tiles) {
    return place.group == groups - 1 ? tiles.in_last_group : tiles.per_group;
  };
  if (place.group < 0 || place.group >= groups) return;
  if (place.tile >= count(is_first ? first_tiles : second_tiles)) return;

  u64* finished = counters + 1 + place.group;
  if (!is_first && thread_index() == 0) {
    while (load_acquire(finished) < u64(count(first_tiles))) back_off();
  }
  block_barrier();
  if (is_first) {
    first(place);
    block_barrier();
    if (thread_index() == 0) count_release(finished);
  } else {
    second(place);
  }
}

}  // namespace jaxgpu::fft
