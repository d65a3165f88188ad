// This file finds and combines the totals of chunks for products and linear recurrences of floats.
// A total is a chunk's last state together with its gain, which is the product of its gates.
#pragma once

#include "cpu/scan/compensated.h"

namespace jaxgpu::cpu::scan {

// A ChunkTotals extends the compensated loops with what reduce-then-scan needs.
template <template <class> class Operator, class N>
struct ChunkTotals : CompensatedLoops<Operator, N> {
  using Loops = CompensatedLoops<Operator, N>;
  using Associative = typename Loops::Associative;
  using Number = typename Loops::Number;
  using Flag = typename Loops::Flag;
  using Steps = typename Loops::Steps;
  using State = typename Loops::State;
  using Partial = typename Loops::Partial;
  using Loops::kLanes, Loops::kRestarts, Loops::gate, Loops::lanes_used;

  // A ChunkGates holds the product of a chunk's gates. Where a vector holds several steps, each
  // lane has the product of its own gates only.
  struct ChunkGates {
    Gain<Number> gain;
    LaneMask<Flag> restarts;
  };

  // A loop's `running` has a State for each vector of columns, followed by a ChunkGates for each.
  static constexpr i64 kRunningBytes = sizeof(State) + sizeof(ChunkGates);

  // A loop without results is computing a total, so it multiplies the gates too. For a product
  // without resets the gain is the whole total, and no states are needed.
  template <bool Resets, void (*FindStates)(const LoopArguments&)>
  static void with_gain(const LoopArguments& args) {
    if (Associative::kGated || Resets || args.results.start) FindStates(args);
    if (!args.results.start) multiply_gates<Resets>(args);
  }

  template <bool Resets>
  static constexpr auto down_columns =
      with_gain<Resets, Loops::template states_down_columns<Resets>>;
  template <bool Resets>
  static constexpr auto across_columns =
      with_gain<Resets, Loops::template states_across_columns<Resets>>;
  template <bool Resets>
  static constexpr auto along_slices =
      with_gain<Resets, Loops::template states_along_slices<Resets>>;

  // Turns what a loop without results has left in `running` into partials.
  static void total(const void* running, i64 vectors, const Shuffles* shuffles, bool resets,
                    void* totals) {
    const State* states = static_cast<const State*>(running);
    for (i64 i = 0; i < vectors; ++i) {
      ChunkGates all = reinterpret_cast<const ChunkGates*>(states + vectors)[i];
      // Only the last step's lanes are kept. They have an earlier step in every round, so the other
      // lanes need no mask.
      for (int round = 0; shuffles && round < shuffles->rounds; ++round) {
        ChunkGates earlier = moved(all, shuffles->earlier[round]);
        all = {earlier.gain.times(all.gain), earlier.restarts | all.restarts};
      }
      if (shuffles) all = moved(all, shuffles->last);
      const bool has_states = Associative::kGated || resets;
      Partial partial =
          rounded(all, has_states ? corrected(states[i].value, states[i].error) : all.gain.value());
      // The destination need not be aligned.
      memcpy(static_cast<char*>(totals) + i * i64(sizeof partial), &partial, sizeof partial);
    }
  }

  static void join(const void* earlier, const void* later, void* both, i64 vectors) {
    for (i64 i = 0; i < vectors; ++i) {
      Partial first = static_cast<const Partial*>(earlier)[i],
              second = static_cast<const Partial*>(later)[i];
      ChunkGates before = gates_of(first), after = gates_of(second);
      Number value = after.gain.applied(first.value);
      if constexpr (Associative::kGated) value = value + second.value;
      static_cast<Partial*>(both)[i] =
          rounded({before.gain.times(after.gain), before.restarts | after.restarts},
                  chosen(after.restarts, second.value, value));
    }
  }

  // Writes the gain of each of `width` columns, from the partials of a forward scan.
  static void unpack(const void* partials, i64 width, char* mantissas, i32* exponents) {
    for (i64 vector = 0; vector * kLanes < width; ++vector) {
      const Partial& partial = static_cast<const Partial*>(partials)[vector];
      const i64 count = smaller(width, kLanes), first = smaller(vector * kLanes, width - count);
      char numbers[sizeof(Number)];
      Associative::Memory::store(partial.mantissa, numbers);
      memcpy(mantissas + first * i64(sizeof(N)), numbers, size_t(count) * sizeof(N));
      for (i64 lane = 0; lane < count; ++lane)
        exponents[first + lane] = i32(partial.exponent.v[lane]);
    }
  }

 private:
  // Multiplies a tile's gates into the product of its chunk's gates.
  template <bool Resets>
  static void multiply_gates(const LoopArguments& args) {
    const i64 vectors = (args.width + kLanes - 1) / kLanes;
    auto* all = reinterpret_cast<ChunkGates*>(static_cast<State*>(args.running) + vectors);
    for (i64 vector = 0; vector < vectors; ++vector) {
      typename Loops::template ColumnScan<Resets> columns(args, vector);
      Number one = Associative::Memory::repeated(convert<N>(1));
      ChunkGates gates{Gain<Number>::of(one), Associative::no_restarts()};
      if (args.started) gates = all[vector];
      auto next = [&, i = i64(0)]() mutable {
        Steps steps = columns.read(i++);
        gates.restarts = gates.restarts | steps.restarts;
        if (!args.shuffles || i < args.count) return gate(steps);
        return chosen(lanes_used(args, i - 1), gate(steps), one);
      };
      gates.gain = with_gates(gates.gain, args.count, next);
      all[vector] = gates;
    }
  }

  static JAXGPU_INLINE ChunkGates moved(const ChunkGates& x, const Permutation& order) {
    return {{permuted(x.gain.head, order), permuted(x.gain.tail, order),
             permuted(x.gain.exponent, order)},
            permuted(x.restarts, order)};
  }

  static JAXGPU_INLINE Partial rounded(const ChunkGates& gates, const Number& value) {
    return {gates.gain.rounded(), value,
            chosen(gates.restarts, Lanes<Flag>(kRestarts), gates.gain.exponent)};
  }

  static JAXGPU_INLINE ChunkGates gates_of(const Partial& partial) {
    ChunkGates gates{Gain<Number>::of(partial.mantissa),
                     partial.exponent == Lanes<Flag>(kRestarts)};
    gates.gain.exponent = clamped(gates.gain.exponent + partial.exponent, kMostExponent);
    return gates;
  }
};

}  // namespace jaxgpu::cpu::scan
