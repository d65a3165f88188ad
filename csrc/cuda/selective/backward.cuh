// This file has the backward kernel of the selective scan. A block takes its tiles from the last to
// the first. Each walker computes a tile's states again from their checkpoint, keeps them in
// registers, and then walks back through them with the states' cotangents.
//
// No sum is atomic. The cotangents of B and C are sums over channels, of which each block writes
// its own strip's part. Those of A, D and the bias are sums over time, of which it writes its own
// chunk's part. `add_parts` then adds the parts in a fixed order.
//
// The two barriers of a tile are those of forward.cuh.
#pragma once

#include "cuda/selective/block.cuh"

namespace jaxgpu::selective {

// LaneSums adds up each of a series of values over `Lanes` lanes, in one shuffle for each value.
// Two lanes that each hold two values swap one, so that each is left with one sum. That repeats as
// a binary counter does, until lane i holds the whole sum of value i in a run of `Lanes` values.
template <class T, int Lanes>
struct LaneSums {
  T pending[6];

  // Returns whether value number `index` ends a run. If so, `value` becomes this lane's sum.
  JAXGPU_INLINE bool add(int index, T& value, int lane) {
    JAXGPU_UNROLL
    for (int level = 0; 1 << level < Lanes; ++level) {
      if ((index >> level & 1) == 0) {
        pending[level] = value;
        return false;
      }
      const bool is_upper = lane >> level & 1;
      const T given = is_upper ? pending[level] : value;
      value = (is_upper ? value : pending[level]) + shuffle_xor(given, 1 << level);
    }
    return true;
  }
};

// Stores the sum over all movers of `own`, which has a sum for each of a mover's channels.
template <class L, class Channels, class Array>
JAXGPU_INLINE void put_sum_of_movers(const Channels& channels, const Array& array,
                                     Pack<typename L::Real, L::kChannelVector> own) {
  using Numbers = decltype(own);
  if constexpr (kPresent<Array>) {
    block_barrier();
    shared_memory<Numbers>()[thread_index()] = own;
    block_barrier();
    if (thread_index() >= Channels::kPerStep) return;
    for (int other = Channels::kPerStep; other < L::kThreads; other += Channels::kPerStep) {
      const Numbers next = shared_memory<Numbers>()[other + thread_index()];
      own = pack_of<L::kChannelVector>([&](int v) { return own.at[v] + next.at[v]; });
    }
    array.put(0, channels.first + channels.column(0), channels.column(0) < channels.columns, own);
  }
}

// `later` has the totals of the chunks, from the last on. A part of the cotangent of B or C is a
// batch of its own for each strip, and a part of that of A, D or the bias is one for each chunk.
template <class L, class U, class Delta, class A, class B, class C, class D, class Z, class Bias,
          class Resets, class Checkpoints, class DY, class DLast, class Later, class DU,
          class DDelta, class DA, class DB, class DC, class DD, class DZ, class DBias, class DH0>
JAXGPU_INLINE void backward(Extent extent, U u, Delta delta, A a, B b, C c, D d, Z z, Bias bias,
                            Resets resets, Checkpoints checkpoints, DY d_y, DLast d_last,
                            Later later, DU d_u, DDelta d_delta, DA d_a, DB d_b, DC d_c, DD d_d,
                            DZ d_z, DBias d_bias, DH0 d_h0) {
  using T = typename L::Real;
  using States = typename Walker<L>::States;
  static_assert(L::kSteps == kCheckpointSteps);
  constexpr int kV = L::kChannelVector, kK = L::kChannels, kS = L::kStates, kSteps = L::kSteps;
  // Each slice of the states leaves its sums for the cotangents of dt u and dt, and for y.
  constexpr int kResets = 3, kTermSums = kResets + kPresent<Resets>;
  constexpr int kGateSums = kTermSums + L::kSlices, kReadSums = kGateSums + L::kSlices;
  using Shared = Planes<L, kReadSums + kPresent<DZ> * L::kSlices>;
  const auto dts = Shared::of_channels(0), terms = Shared::of_channels(1);
  const auto d_reads = Shared::of_channels(2), flags = Shared::of_channels(kResets);
  const auto bs = Shared::of_states(0), cs = Shared::of_states(1);

  const Place<L> place(extent);
  const i64 member = place.member, first = place.first_tile(), last = place.end_tile() - 1;
  const i64 chunk_part = place.chunk * extent.batch + member;
  const Walker<L> walker(place);
  const auto channels = mover_of_channels(place);
  const auto states = mover_of_states(place);
  constexpr int kCount = decltype(channels)::kCount;

  auto next_u = channels.fetch(u, last, true);
  auto next_delta = channels.fetch(delta, last, true);
  auto next_z = channels.fetch(z, last, true);
  auto next_d_y = channels.fetch(d_y, last, true);
  auto next_resets = channels.fetch(resets, last, true);
  auto next_b = states.fetch(b, last, true);
  auto next_c = states.fetch(c, last, true);
  States next_start = walker.get_by_state(checkpoints.member(member), last);

  const auto biases = channels.template of_columns<T>(bias.member(member));
  const auto skips = channels.template of_columns<T>(d.member(member));
  States rates = walker.rates(a.member(member)), d_rates{};
  const i64 chunks_after = u32(extent.tiles - 1) / u32(extent.chunk_tiles) - place.chunk;
  States g = after_chunks(walker, walker.get_by_channel(d_last.member(member)),
                          later.member(member), chunks_after);
  Pack<T, kV> d_skips{}, d_biases{};

  JAXGPU_NO_UNROLL
  for (i64 tile = last; tile >= first; --tile) {
    Pack<T, kV> inputs[kCount], slopes[kCount], d_gates[kCount];
    JAXGPU_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if (!channels.owns(i)) continue;
      const auto deltas = next_delta.at[i].template numbers<T>(),
                 zs = next_z.at[i].template numbers<T>();
      const auto cotangents = next_d_y.at[i].template numbers<T>();
      const bool is_inside = channels.is_inside(tile, i);
      inputs[i] = next_u.at[i].template numbers<T>();
      Pack<T, kV> dt, term, d_read;
      JAXGPU_UNROLL
      for (int v = 0; v < kV; ++v) {
        const Dual<T> size = step_size(variable(deltas.at[v] + biases.at[v]), extent.softplus);
        const Dual<T> gate = kPresent<Z> ? silu(variable(zs.at[v])) : Dual<T>(1);
        dt.at[v] = is_inside ? size.value : T(0), slopes[i].at[v] = size.tangent;
        term.at[v] = dt.at[v] * inputs[i].at[v];
        d_read.at[v] = cotangents.at[v] * gate.value,
        d_gates[i].at[v] = cotangents.at[v] * gate.tangent;
      }
      const int step = channels.step(i), column = channels.column(i);
      dts.template at<kV>(step, column) = dt;
      terms.template at<kV>(step, column) = term;
      d_reads.template at<kV>(step, column) = d_read;
    }
    if constexpr (kPresent<Resets>) channels.stage(next_resets, flags);
    states.stage(next_b, bs);
    states.stage(next_c, cs);
    block_barrier();

    struct Step {
      Pack<T, kK> dt, term, d_read, flag;
      Pack<T, kS> in, out;
    };
    const auto read = [&](int step) {
      return Step{walker.channels_in(dts, step),
                  walker.channels_in(terms, step),
                  walker.channels_in(d_reads, step),
                  kPresent<Resets> ? walker.channels_in(flags, step) : Pack<T, kK>{},
                  walker.states_in(bs, step),
                  walker.states_in(cs, step)};
    };
    // Lanes that only pad the strip are in its sums, so they must not carry a NaN past a reset.
    const auto is_reset_in = [&](const Step& now, int k) {
      return kPresent<Resets> && (now.flag.at[k] != 0 || !walker.has_channels);
    };
    States h[kSteps + 1];
    h[0] = next_start;
    JAXGPU_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      const Step now = read(step);
      for_each_state<L>([&](int s, int k) {
        const T gate = gate_of<T>(now.dt.at[k], rates(s, k)), added = now.term.at[k] * now.in.at[s];
        h[step + 1](s, k) = is_reset_in(now, k) ? added : multiply_add(gate, h[step](s, k), added);
      });
    }

    // A strip may be two warps wide. Each then has its own planes for the cotangents of B and C.
    constexpr int kRun = smaller(L::kLanes, kWarpSize);
    LaneSums<T, kRun> over_channels;
    States lately{};
    Step ahead = read(kSteps - 1);
    JAXGPU_UNROLL
    for (int step = kSteps - 1; step >= 0; --step) {
      // Loads cannot be moved ahead of the stores below, so each step reads for the next.
      const Step now = ahead;
      if (step > 0) ahead = read(step - 1);
      // By now, half of the tile's states have left their registers to the next tile's inputs.
      if (step == (kSteps - 1) / 2) {
        next_u = channels.fetch(u, tile - 1, tile > first);
        next_delta = channels.fetch(delta, tile - 1, tile > first);
        next_z = channels.fetch(z, tile - 1, tile > first);
        next_d_y = channels.fetch(d_y, tile - 1, tile > first);
        next_resets = channels.fetch(resets, tile - 1, tile > first);
        next_b = states.fetch(b, tile - 1, tile > first);
        next_c = states.fetch(c, tile - 1, tile > first);
        next_start = walker.get_by_state(checkpoints.member(member), tile - 1, tile > first);
      }
      Pack<T, kK> d_term, d_dt, readout;
      T d_weights[2][kS];
      for_each_state<L>([&](int s, int k) {
        const auto add = [](T& sum, bool starts, T x, T y) {
          sum = starts ? x * y : multiply_add(x, y, sum);
        };
        const bool is_reset = is_reset_in(now, k);
        const T d_h = multiply_add(now.out.at[s], now.d_read.at[k], g(s, k));
        g(s, k) = is_reset ? T(0) : gate_of<T>(now.dt.at[k], rates(s, k)) * d_h;
        const T d_exponent = is_reset ? T(0) : g(s, k) * h[step](s, k);
        add(d_term.at[k], s == 0, d_h, now.in.at[s]);
        add(d_dt.at[k], s == 0, d_exponent, rates(s, k));
        add(readout.at[k], s == 0, h[step + 1](s, k), now.out.at[s]);
        add(d_weights[0][s], k == 0, d_h, now.term.at[k]);
        add(d_weights[1][s], k == 0, h[step + 1](s, k), now.d_read.at[k]);
        add(lately(s, k), step == kSteps - 1, d_exponent, now.dt.at[k]);
      });
      walker.template sum_in<Shared>(kTermSums, step) = d_term;
      walker.template sum_in<Shared>(kGateSums, step) = d_dt;
      if constexpr (kPresent<DZ>) walker.template sum_in<Shared>(kReadSums, step) = readout;
      if constexpr (kPresent<DB> || kPresent<DC>) {
        JAXGPU_UNROLL
        for (int j = 0; j < 2 * kS; ++j) {
          const int index = (kSteps - 1 - step) * 2 * kS + j;
          T sum = d_weights[j / kS][j % kS];
          if (!over_channels.add(index, sum, walker.lane)) continue;
          const u32 own = u32(index + 1 - kRun + walker.lane % kRun);
          Shared::of_states(2 + walker.lane / kRun * 2 + own / kS % 2)
              .template at<1>(kSteps - 1 - own / (2 * kS), walker.state + own % kS) = {sum};
        }
      }
    }
    for_each_state<L>([&](int s, int k) { d_rates(s, k) += lately(s, k); });
    block_barrier();

    Pack<T, kV> skips_lately{}, biases_lately{};
    JAXGPU_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if (!channels.owns(i)) continue;
      const int step = channels.step(i), column = channels.column(i);
      const auto dt = dts.template at<kV>(step, column),
                 d_read = d_reads.template at<kV>(step, column);
      const auto d_term = Shared::sum_of_slices(kTermSums, step, column);
      const auto d_dt = Shared::sum_of_slices(kGateSums, step, column);
      const bool is_inside = channels.is_inside(tile, i);
      channels.put(d_u, tile, i, pack_of<kV>([&](int v) {
                     skips_lately.at[v] += d_read.at[v] * inputs[i].at[v];
                     const T through_states = d_term.at[v] * dt.at[v];
                     return kPresent<D> ? through_states + skips.at[v] * d_read.at[v]
                                        : through_states;
                   }));
      channels.put(d_delta, tile, i, pack_of<kV>([&](int v) {
                     const T found = (d_dt.at[v] * T(Elementary<T>::kLogBase) +
                                      d_term.at[v] * inputs[i].at[v]) *
                                     slopes[i].at[v];
                     if (is_inside) biases_lately.at[v] += found;
                     return found;
                   }));
      if constexpr (kPresent<DZ>) {
        const auto sum = Shared::sum_of_slices(kReadSums, step, column);
        channels.put(
            d_z, tile, i, pack_of<kV>([&](int v) {
              return (kPresent<D> ? sum.at[v] + skips.at[v] * inputs[i].at[v] : sum.at[v]) *
                     d_gates[i].at[v];
            }));
      }
    }
    JAXGPU_UNROLL
    for (int v = 0; v < kV; ++v)
      d_skips.at[v] += skips_lately.at[v], d_biases.at[v] += biases_lately.at[v];
    JAXGPU_UNROLL
    for (int i = 0; i < decltype(states)::kCount; ++i) {
      if (!states.owns(i)) continue;
      const int step = states.step(i), column = states.column(i);
      const auto sum_of_warps = [&](int plane) {
        auto sum = Shared::of_states(plane).template at<L::kStateVector>(step, column);
        if constexpr (L::kLanes > kWarpSize) {
          const auto next = Shared::of_states(plane + 2).template at<L::kStateVector>(step, column);
          sum = pack_of<L::kStateVector>([&](int v) { return sum.at[v] + next.at[v]; });
        }
        return sum;
      };
      states.put(d_b.member(place.strip), tile, i, sum_of_warps(2));
      states.put(d_c.member(place.strip), tile, i, sum_of_warps(3));
    }
  }

  if (first == 0) walker.put_by_channel(d_h0.member(member), g);
  walker.put_by_channel(d_a.member(chunk_part), d_rates);
  put_sum_of_movers<L>(channels, d_d.member(chunk_part), d_skips);
  put_sum_of_movers<L>(channels, d_bias.member(chunk_part), d_biases);
}

}  // namespace jaxgpu::selective
