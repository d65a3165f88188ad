// The two FFT kernels deal tiles out to blocks. `each_tile` gives every block one tile of a pass or
// a plane. `pipeline` runs several passes in one launch.
//
// Here a *pass* is a function of a TileId, which does tasks from tasks.cuh and products.cuh for
// that tile.
#pragma once

#include "cuda/fft/cache_hints.cuh"
#include "cuda/fft/cosine.cuh"
#include "cuda/fft/line_sums.cuh"
#include "cuda/fft/products.cuh"
#include "cuda/fft/real.cuh"
#include "cuda/fft/roots.cuh"
#include "cuda/fft/tasks.cuh"
#include "cuda/fft/windows.cuh"

namespace jaxgpu::fft {

// An *order* permutes the tiles of a launch, or the groups of a pipeline. This one changes nothing.
struct InOrder {
  JAXGPU_INLINE i64 operator()(i64 index) const { return index; }
};

// This order takes the first `members * each` indices as `members` rows. It visits `stretch` from
// the start of every row, then the next `stretch` of every row, and so on. Any other indices
// follow.
struct Interleaved {
  i64 members, each, stretch;

  JAXGPU_INLINE i64 operator()(i64 index) const {
    if (index >= members * each) return index;
    const u32 start = u32(index) / u32(members * stretch) * u32(stretch);
    const u32 own = smaller(u32(stretch), u32(each) - start);
    const u32 within = u32(index) - start * u32(members);
    return within / own * u32(each) + start + within % own;
  }
};

// Runs `pass` on the block's tile. A grid that is made of clusters may have more blocks than tiles.
template <class TileOrder, class Pass>
JAXGPU_INLINE void each_tile(i64 tiles, TileOrder order, Pass pass) {
  if (block_index() < tiles) pass(TileId{0, order(block_index())});
}

// One pass of a pipeline has this many tiles in each group. The last group may have fewer.
struct GroupTiles {
  i64 per_group, in_last_group;
};

// A round of a pipeline has one group's tiles for each of its Count passes.
template <int Count>
struct PipelineRound {
  GroupTiles passes[Count];
};

// Runs the pass with that `index`, among passes that are numbered from First. A pass that is among
// the first `counted` then counts its tile as finished.
template <int First, class Pass, class... Later>
JAXGPU_INLINE void run_pass(int index, TileId id, u64* finished, int counted, Pass pass,
                            Later... later) {
  if constexpr (sizeof...(Later) > 0) {
    if (index != First) return run_pass<First + 1>(index, id, finished, counted, later...);
  }
  pass(id);
  if (First >= counted) return;
  block_barrier();
  if (thread_index() == 0) count_release(finished + First);
}

// Returns where a whole array would start, if this block's group of it lay in its slot of a ring.
// The ring holds `slots` groups of `elements` each.
template <class T>
JAXGPU_INLINE T* in_ring(T* ring, TileId id, i64 slots, i64 elements) {
  return ring - (id.group - i64(u32(id.group) % u32(slots))) * elements;
}

// Runs several passes in one launch, so that each finds the results of the one before in the L2
// cache.
//
// The batch is cut into independent groups. Round r has the first pass's tiles of group r, then the
// second pass's tiles of group r - lag, and so on. Blocks take tiles in that order by ticket, so
// whatever a block waits for belongs to blocks that started before it. `counters` starts as zeros.
// It holds the ticket counter and then, for each group, the finished tiles of each pass but the
// last.
//
// With Ring, the intermediates have room for only `slots` groups. The last pass then counts its
// tiles too, and the first pass waits for it to leave a slot. The groups must be in order.
//
// Two barriers hand the ticket round, and the second also holds the block until its group is ready.
// One more barrier comes before a tile is counted as finished.
template <bool Ring, int Count, class GroupOrder, class... Passes>
JAXGPU_INLINE void pipeline(u64* counters, i64 groups, GroupOrder order, i64 lag, i64 slots,
                            PipelineRound<Count> round, Passes... passes) {
  u32& shared_ticket = *shared_memory<u32>();
  if (thread_index() == 0) shared_ticket = u32(take_ticket(counters));
  block_barrier();
  u32 per_round = 0;
  JAXGPU_UNROLL
  for (int i = 0; i < Count; ++i) per_round += u32(round.passes[i].per_group);
  TileId id{shared_ticket / per_round, shared_ticket % per_round};
  int pass_index = 0;
  GroupTiles own = round.passes[0], before = {};
  JAXGPU_UNROLL
  for (int i = 1; i < Count; ++i) {
    if (id.tile < own.per_group) break;
    id = {id.group - lag, id.tile - own.per_group};
    pass_index = i, before = own, own = round.passes[i];
  }
  const auto count = [&](GroupTiles tiles) {
    return id.group == groups - 1 ? tiles.in_last_group : tiles.per_group;
  };
  if (id.group < 0 || id.group >= groups) return;
  id.group = order(id.group);
  if (id.tile >= count(own)) return;

  constexpr int kCounted = Count - 1 + Ring;
  u64* finished = counters + 1 + id.group * kCounted;
  if (thread_index() == 0 && (pass_index > 0 || (Ring && id.group >= slots))) {
    const u64* awaited = finished + (pass_index > 0 ? pass_index : (1 - slots) * kCounted) - 1;
    const i64 tiles = pass_index > 0 ? count(before) : round.passes[Count - 1].per_group;
    while (load_acquire(awaited) < u64(tiles)) back_off();
  }
  block_barrier();
  run_pass<0>(pass_index, id, finished, kCounted, passes...);
}

}  // namespace jaxgpu::fft
