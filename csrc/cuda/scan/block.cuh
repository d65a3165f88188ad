// Scans across the threads of a block, for operators with no identity.
#pragma once

#include "cuda/intrinsics.cuh"

namespace jaxgpu::scan {

// The combination of everything before some point, which may be nothing.
template <class Op>
struct Prefix {
  using State = typename Op::State;
  State value;
  bool present;

  static JAXGPU_INLINE Prefix none() { return {State{}, false}; }
  JAXGPU_INLINE State then(State later) const {
    return present ? Op::combine(value, later) : later;
  }
  JAXGPU_INLINE void append(State later) { *this = {then(later), true}; }
};

// The prefix of each thread among its team: `team` consecutive threads, a power of two.
// `warp_totals` is shared memory for one state a warp. Has one barrier: every thread must call it.
template <class Op, class State>
JAXGPU_INLINE Prefix<Op> team_prefix(State total, int team, State* warp_totals) {
  const int lane = thread_index() % kWarpSize, warp = thread_index() / kWarpSize;
  const int rank = lane & (team - 1);  // among the team's threads in this warp
  JAXGPU_UNROLL
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const State earlier = shuffle_up(total, distance);
    if (rank >= distance) total = Op::combine(earlier, total);
  }
  if (lane == kWarpSize - 1) warp_totals[warp] = total;
  const State within_warp = shuffle_up(total, 1);
  block_barrier();

  auto prefix = Prefix<Op>::none();
  const int first_warp = (thread_index() & ~(team - 1)) / kWarpSize;
  for (int w = first_warp; w < warp; ++w) prefix.append(warp_totals[w]);
  if (rank > 0) prefix.append(within_warp);
  return prefix;
}

}  // namespace jaxgpu::scan
