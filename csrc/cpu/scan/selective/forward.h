// This file scans a strip in the scan's own direction, one tile at a time.
//
// It is the plain recurrence, with no products of gates, so it overflows only where a loop would.
// Each tile is copied to scratch memory, where one loop finds dt and dt u for all its steps, a
// second advances the states, and a third adds the skip connection and applies the output gate. The
// same code finds tangents when it runs on dual numbers.
#pragma once

#include <algorithm>

#include "cpu/scan/selective/strip.h"
#include "cpu/scan/selective/sums.h"

namespace jaxgpu::cpu::scan::selective {

// A Matrix in scratch memory has values, and with two Orders it has their tangents too.
template <class T, int Orders>
struct Matrix {
  using N = std::conditional_t<Orders == 1, Lanes<T>, Dual<Lanes<T>>>;
  T* of[Orders];

  template <bool IsVector = true>
  JAXGPU_INLINE N at(i64 i) const {
    if constexpr (Orders == 1) {
      return vector_at<IsVector>(of[0] + i);
    } else {
      return {vector_at<IsVector>(of[0] + i), vector_at<IsVector>(of[1] + i)};
    }
  }

  // The elementary functions take this much at a time. Dual numbers have no registers to spare.
  using Run = std::conditional_t<Orders == 1, Stretch<T>, Lanes<T>>;

  JAXGPU_INLINE auto run_at(i64 i) const {
    if constexpr (Orders == 1) {
      return Run::load(of[0] + i);
    } else {
      return at(i);
    }
  }

  template <class Numbers>
  JAXGPU_INLINE void set(i64 i, Numbers x) const {
    if constexpr (Orders == 1) {
      x.store(of[0] + i);
    } else {
      x.value.store(of[0] + i);
      x.tangent.store(of[1] + i);
    }
  }
};

template <class T, int Orders>
class Forward {
  using L = Lanes<T>;
  using M = Matrix<T, Orders>;
  using N = typename M::N;
  using Run = typename M::Run;
  // The states take this many steps at a time, whose gates are independent work. Doubles and dual
  // numbers would run out of registers.
  static constexpr int kStepsAtOnce = std::is_same_v<N, Lanes<float>> ? kBundled : 1;
  // Prefetches come once in this many turns of a loop. Longer bursts would stall the arithmetic.
  static constexpr i64 kPrefetchPeriod = 4;

 public:
  Forward(const Task& task, const Arrays<T>& arrays, const Strip<T>& strip)
      : arrays_(arrays),
        strip_(strip),
        reads_out_(arrays(kY, Orders - 1)),
        dt_has_tangent_(arrays.derivative(kDelta) || arrays.derivative(kBias)) {
    Request<T> requests[12 * Orders + 2] = {{&resets_, strip.by_step_size()},
                                            {&spare_, strip.by_state_size()}};
    i64 count = 2;
    const auto request = [&](std::initializer_list<M*> matrices, i64 size) {
      for (M* matrix : matrices) {
        for (T*& numbers : matrix->of) requests[count++] = {&numbers, size};
      }
    };
    request({&u_, &dt_, &x_, &z_, &y_, &bias_, &skip_}, strip.by_step_size());
    request({&b_, &c_}, strip.weights_size());
    request({&rates_, &states_}, strip.by_state_size());
    request({&terms_}, strip.header.across_states ? strip.by_step_size() * L::kCount : 0);
    allocate(task, requests, count);
  }

  void run() {
    const Strip<T>& strip = strip_;
    for (int order = 0; order < Orders; ++order) start(order);
    for (i64 index = 0; index < strip.tiles(); ++index) {
      const Tile tile = strip.tile(index);
      strip.store_checkpoint(arrays_(kCheckpoints), tile, before_.of[0], spare_);
      load(tile);
      prefetcher_.forget();
      if (index + 1 < strip.tiles()) expect(strip.tile(index + 1));
      strip.header.across_states ? advance_tile<true>(tile) : advance_tile<false>(tile);
      if (reads_out_) store(tile);
    }
    if (!writes_last_)
      strip.store_states(arrays_(kLast, Orders - 1), states_.of[Orders - 1], spare_);
  }

 private:
  // Copying A, h0 and the last state would cost more than a step does, so the loops use the arrays
  // themselves where they can. A checkpoint's transpose would overrun them.
  void start(int order) {
    const Strip<T>& strip = strip_;
    const auto in_place = [&](Name name) {
      const bool can = strip.header.across_states && !arrays_(kCheckpoints);
      return can ? arrays_(name, order).in_place(strip.by_state(), strip.weight_pitch) : nullptr;
    };
    const auto view = [&](Name name, T* copy) {
      if (T* own = in_place(name)) return own;
      strip.load_states(arrays_(name, order), copy, spare_);
      return copy;
    };
    rates_.of[order] = view(kA, rates_.of[order]);
    before_.of[order] = view(kH0, states_.of[order]);
    if (T* last = in_place(kLast)) states_.of[order] = last, writes_last_ = true;
    arrays_(kBias, order).load(strip.by_channel(strip.rows), bias_.of[order], strip.pitch);
    arrays_(kD, order).load(strip.by_channel(strip.rows), skip_.of[order], strip.pitch);
  }

  void expect(Tile tile) {
    const Strip<T>& strip = strip_;
    for (int order = 0; order < Orders; ++order) {
      for (Name name : {kU, kDelta, kZ, kY}) {
        arrays_(name, order).expect(strip.by_step(tile), prefetcher_);
      }
      for (Name name : {kB, kC}) {
        arrays_(name, order).expect(strip.weights(tile, 0, strip.groups), prefetcher_);
      }
    }
    arrays_(kCheckpoints).expect(strip.checkpoint(tile), prefetcher_);
    prefetcher_.pace(kCheckpointSteps * strip.pitch * strip.weight_pitch / L::kCount);
  }

  JAXGPU_INLINE void prefetch(i64 turn, i64 points) {
    if (turn % kPrefetchPeriod == 0) prefetcher_.fetch(points);
  }

  void load(Tile tile) {
    const Strip<T>& strip = strip_;
    for (int order = 0; order < Orders; ++order) {
      arrays_(kU, order).load(strip.by_step(tile), u_.of[order], strip.pitch);
      arrays_(kDelta, order).load(strip.by_step(tile), dt_.of[order], strip.pitch);
      strip.load_weights(arrays_(kB, order), tile, b_.of[order]);
      if (reads_out_) strip.load_weights(arrays_(kC, order), tile, c_.of[order]);
    }
    const M u = u_, dt = dt_, x = x_, bias = bias_;
    const bool softplus = strip.header.softplus;
    for (i64 i = 0, count = tile.steps * strip.pitch; i < count; i += Run::kCount) {
      const auto size = step_size(dt.run_at(i) + bias.run_at(i), softplus);
      x.set(i, size * u.run_at(i));
      dt.set(i, size * Run(1 / Elementary<L>::kLogBase));
    }
  }

  template <bool AcrossStates>
  void advance_tile(Tile tile) {
    const T* const given = strip_.load_resets(arrays_(kResets), tile, resets_);
    for (i64 done = 0; done < tile.steps; before_ = states_) {
      const i64 row = strip_.first_row(tile) + done * strip_.direction;
      // Without an initial state the first gate multiplies nothing, even if it overflows.
      const bool starts = tile.index == 0 && done == 0 && !arrays_(kH0);
      if (starts) std::fill_n(resets_ + row * strip_.pitch, strip_.pitch, T(1));
      const T* const resets = starts ? resets_ : given;
      if constexpr (kStepsAtOnce > 1) {
        if (!resets && done + kStepsAtOnce <= tile.steps) {
          reads_out_ ? advance<AcrossStates, kStepsAtOnce>(row, nullptr, std::true_type{})
                     : advance<AcrossStates, kStepsAtOnce>(row, nullptr, std::false_type{});
          done += kStepsAtOnce;
          continue;
        }
      }
      advance<AcrossStates, 1>(row, resets, reads_out_);
      ++done;
    }
  }

  // Takes all the strip's states through some steps from that row. Only one step can have resets.
  // With several steps `reads_out` is a constant, because a branch would spill their registers.
  template <bool AcrossStates, int Steps, class Flag>
  JAXGPU_NO_INLINE void advance(i64 row, const T* resets, Flag reads_out) {
    constexpr bool kAcrossChannels = !AcrossStates;
    constexpr i64 kChannels = AcrossStates ? 1 : L::kCount, kStates = AcrossStates ? L::kCount : 1;
    const Strip<T> strip = strip_;  // Stores could alias the members, but not these copies.
    const M rates = rates_, before = before_, after = states_, b = b_, c = c_, dts = dt_, xs = x_;
    const M results = AcrossStates ? terms_ : y_;
    const i64 down = strip.direction * strip.pitch, next = strip.direction * strip.weight_pitch;
    const i64 vectors = strip.weight_pitch / kStates;
    for (i64 group = 0, channel = 0; group < strip.groups; ++group) {
      const i64 weights = (group * strip.rows + row) * strip.weight_pitch;
      for (; channel < (group + 1) * strip.width; channel += kChannels) {
        if (AcrossStates) prefetch(channel, Steps * kPrefetchPeriod * vectors);
        const i64 here = row * strip.pitch + channel;
        N dt[Steps], x[Steps], y[Steps];
        JAXGPU_UNROLL
        for (int k = 0; k < Steps; ++k) {
          dt[k] = dts.template at<kAcrossChannels>(here + k * down);
          x[k] = xs.template at<kAcrossChannels>(here + k * down);
          y[k] = N(0);
        }
        i64 i = AcrossStates ? channel * strip.weight_pitch : channel;
        for (i64 w = weights; w < weights + strip.weight_pitch; w += kStates) {
          if (kAcrossChannels) prefetch(w - weights, Steps * smaller(kPrefetchPeriod, vectors));
          N gates[Steps], state = before.at(i);
          JAXGPU_UNROLL
          for (int k = 0; k < Steps; ++k) gates[k] = dt[k] * rates.at(i);
          if constexpr (Orders == 2) {
            // An absent tangent must not be multiplied by an infinite rate.
            if (!dt_has_tangent_) gates[0].tangent = dt[0].value * rates.at(i).tangent;
          }
          raise(gates);
          if (Steps == 1 && resets) {
            const auto is_reset = vector_at<kAcrossChannels>(resets + here) > L(0);
            gates[0] = chosen(is_reset, N(0), gates[0]);
            state = chosen(is_reset, N(0), state);
          }
          JAXGPU_UNROLL
          for (int k = 0; k < Steps; ++k) {
            state = multiply_add(gates[k], state, x[k] * b.template at<AcrossStates>(w + k * next));
            if (reads_out) y[k] = y[k] + state * c.template at<AcrossStates>(w + k * next);
          }
          after.set(i, state);
          i += AcrossStates ? L::kCount : strip.pitch;
        }
        if (!reads_out) continue;
        JAXGPU_UNROLL
        for (int k = 0; k < Steps; ++k) results.set((here + k * down) * kStates, y[k]);
      }
    }
  }

  void store(Tile tile) {
    const Strip<T>& strip = strip_;
    const i64 count = tile.steps * strip.pitch;
    const bool has_skip(arrays_(kD)), has_gate(arrays_(kZ));
    for (int order = 0; order < Orders; ++order) {
      if (strip.header.across_states) sum_each_vector(terms_.of[order], count, y_.of[order]);
      if (has_gate) arrays_(kZ, order).load(strip.by_step(tile), z_.of[order], strip.pitch);
    }
    const M u = u_, z = z_, y = y_, skip = skip_;
    for (i64 i = 0; has_skip && i < count; i += L::kCount) y.set(i, y.at(i) + skip.at(i) * u.at(i));
    for (i64 i = 0; has_gate && i < count; i += Run::kCount) {
      y.set(i, silu(z.run_at(i)) * y.run_at(i));
    }
    arrays_(kY, Orders - 1).store(strip.by_step(tile), y.of[Orders - 1], strip.pitch);
  }

  const Arrays<T>& arrays_;
  const Strip<T>& strip_;
  const bool reads_out_, dt_has_tangent_;
  // This is set if `states_` is the array of last states itself.
  bool writes_last_ = false;
  // These are matrices by step. `dt_` is scaled to the base of the powers, and `x_` is dt u.
  M u_, dt_, x_, z_, y_, bias_, skip_;
  M b_, c_, rates_;
  // A step reads `before_` and writes `states_`. They are the same after the first step.
  M before_, states_;
  // If vectors lie across the states, this has a vector of terms for each number of `y_`.
  M terms_;
  T *resets_, *spare_;
  Prefetcher prefetcher_;
};

}  // namespace jaxgpu::cpu::scan::selective
