// This file has the forward kernel of Mamba's selective scan (Gu and Dao, 2023). It walks time in
// order, with the states in registers, and writes only what its outputs ask for.
//
// Where the channels are too few to fill the GPU, time is cut into chunks, as in reduce-then-scan.
// A first launch writes each chunk's total. In the second, a block joins the totals before its own
// chunk. On dual numbers, the kernel gives tangents.
//
// The cotangents of the states obey the same kind of recurrence in the other direction, so the
// kernel also gives the totals that backward.cuh needs. In that `Adjoint` form, `u` is the
// cotangent of y and `b` is C, and a step is h = gate (h + u silu(z) b).
//
// A tile has two barriers. The first ends the movers' writes to the walkers' inputs, and their
// reads of the last tile's sums. The second ends the walkers' use of both.
#pragma once

#include "cuda/selective/block.cuh"

namespace jaxgpu::selective {

template <class L, bool Adjoint, class U, class Delta, class A, class B, class C, class D, class Z,
          class Bias, class H0, class Resets, class Before, class Y, class Last, class Checkpoints,
          class Totals>
JAXGPU_INLINE void forward(Extent extent, U u, Delta delta, A a, B b, C c, D d, Z z, Bias bias,
                           H0 h0, Resets resets, Before before, Y y, Last last,
                           Checkpoints checkpoints, Totals totals) {
  using N = typename L::Number;
  using R = typename L::Real;
  constexpr int kV = L::kChannelVector, kK = L::kChannels;
  constexpr int kResets = 2, kSums = kResets + kPresent<Resets>;
  using Shared = Planes<L, kSums + kPresent<Y> * L::kSlices>;
  const auto dts = Shared::of_channels(0), terms = Shared::of_channels(1);
  const auto flags = Shared::template of_channels<R>(kResets);
  const auto bs = Shared::of_states(0), cs = Shared::of_states(1);

  const Place<L> place(extent);
  const i64 member = place.member, end = place.end_tile();
  const Walker<L> walker(place);
  const auto channels = mover_of_channels(place);
  const auto states = mover_of_states(place);
  constexpr int kCount = decltype(channels)::kCount;

  auto next_u = channels.fetch(u, place.first_tile(), true);
  auto next_delta = channels.fetch(delta, place.first_tile(), true);
  auto next_z = channels.fetch(z, place.first_tile(), true);
  auto next_resets = channels.fetch(resets, place.first_tile(), true);
  auto next_b = states.fetch(b, place.first_tile(), true);
  auto next_c = states.fetch(c, place.first_tile(), true);

  const auto biases = channels.template of_columns<N>(bias.member(member));
  const auto skips = channels.template of_columns<N>(d.member(member));
  auto rates = walker.rates(a.member(member));
  auto h = after_chunks(walker, walker.get_by_channel(h0.member(member)), before.member(member),
                        place.chunk);
  auto elapsed = pack_of<kK>([](int) { return N(0); });
  bool has_reset[kK] = {};

  JAXGPU_NO_UNROLL
  for (i64 tile = place.first_tile(); tile < end; ++tile) {
    Pack<N, kV> inputs[kCount], gates[kCount];
    JAXGPU_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if (!channels.owns(i)) continue;
      const int step = channels.step(i), column = channels.column(i);
      const auto deltas = next_delta.at[i].template numbers<N>(),
                 zs = next_z.at[i].template numbers<N>();
      const bool is_inside = channels.is_inside(tile, i);
      const auto dt = pack_of<kV>([&](int v) {
        const N size = step_size(deltas.at[v] + biases.at[v], extent.softplus);
        return is_inside ? size : N(0);
      });
      inputs[i] = next_u.at[i].template numbers<N>();
      gates[i] = pack_of<kV>([&](int v) { return kPresent<Z> ? silu(zs.at[v]) : N(1); });
      terms.template at<kV>(step, column) =
          pack_of<kV>([&](int v) { return inputs[i].at[v] * (Adjoint ? gates[i] : dt).at[v]; });
      // Without an initial state the first gate multiplies nothing, even if it overflows.
      const bool is_first = !extent.has_start && i == 0 && tile == 0 && step == 0;
      dts.template at<kV>(step, column) =
          pack_of<kV>([&](int v) { return is_first ? N(0) : dt.at[v]; });
    }
    if constexpr (kPresent<Resets>) channels.stage(next_resets, flags);
    states.stage(next_b, bs);
    if constexpr (kPresent<Y>) states.stage(next_c, cs);

    next_u = channels.fetch(u, tile + 1, tile + 1 < end);
    next_delta = channels.fetch(delta, tile + 1, tile + 1 < end);
    next_z = channels.fetch(z, tile + 1, tile + 1 < end);
    next_resets = channels.fetch(resets, tile + 1, tile + 1 < end);
    next_b = states.fetch(b, tile + 1, tile + 1 < end);
    next_c = states.fetch(c, tile + 1, tile + 1 < end);
    constexpr int kTilesEach = kCheckpointSteps / L::kSteps;
    if (u64(tile) % kTilesEach == 0)
      walker.put_by_state(checkpoints.member(member), u64(tile) / kTilesEach, h);
    block_barrier();

    // The sums are stored after the walk, because no load could be moved ahead of their stores.
    Pack<N, kK> sums[L::kSteps];
    auto lately = pack_of<kK>([](int) { return N(0); });
    JAXGPU_UNROLL
    for (int step = 0; step < L::kSteps; ++step) {
      const auto dt = walker.channels_in(dts, step), term = walker.channels_in(terms, step);
      const auto in = walker.states_in(bs, step);
      const auto out = kPresent<Y> ? walker.states_in(cs, step) : in;
      const auto flag = kPresent<Resets> ? walker.channels_in(flags, step) : Pack<R, kK>{};
      for_each_state<L>([&](int s, int k) {
        const N gate = gate_of<R>(dt.at[k], rates(s, k)), added = term.at[k] * in.at[s];
        if constexpr (Adjoint) {
          h(s, k) = flag.at[k] != 0 ? N(0) : gate * (h(s, k) + added);
        } else {
          h(s, k) = flag.at[k] != 0 ? added : multiply_add(gate, h(s, k), added);
        }
        N& sum = sums[step].at[k];
        sum = s == 0 ? out.at[s] * h(s, k) : multiply_add(out.at[s], h(s, k), sum);
        if (s == 0) lately.at[k] = lately.at[k] + dt.at[k], has_reset[k] |= flag.at[k] != 0;
      });
    }
    elapsed = pack_of<kK>([&](int k) { return elapsed.at[k] + lately.at[k]; });
    if constexpr (kPresent<Y>) {
      JAXGPU_UNROLL
      for (int step = 0; step < L::kSteps; ++step) {
        walker.template sum_in<Shared>(kSums, step) = sums[step];
      }
    }
    block_barrier();

    if constexpr (kPresent<Y>) {
      JAXGPU_UNROLL
      for (int i = 0; i < kCount; ++i) {
        if (!channels.owns(i)) continue;
        const auto sum = Shared::sum_of_slices(kSums, channels.step(i), channels.column(i));
        channels.put(y, tile, i, pack_of<kV>([&](int v) {
                       const N skipped =
                           kPresent<D> ? sum.at[v] + skips.at[v] * inputs[i].at[v] : sum.at[v];
                       return kPresent<Z> ? skipped * gates[i].at[v] : skipped;
                     }));
      }
    }
  }

  if (end == extent.tiles) walker.put_by_channel(last.member(member), h);
  for_each_state<L>([&](int s, int k) {
    rates(s, k) = has_reset[k] ? N(minus_infinity<R>()) : rates(s, k) * elapsed.at[k];
  });
  walker.put_by_state(totals.member(member), 2 * place.chunk, rates);
  walker.put_by_state(totals.member(member), 2 * place.chunk + 1, h);
}

}  // namespace jaxgpu::selective
