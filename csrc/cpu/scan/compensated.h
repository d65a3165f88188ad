// This file has the tile loops for products and linear recurrences of floats. They carry a slice's
// state from step to step, as a sequential loop does, because a product of gates can overflow or
// drift where no state does.
//
// As in compensated summation, each step's rounding error is computed and carried along too, so
// that a large state does not swallow small terms. Only the total of a chunk needs the product of
// the gates, which chunk_totals.h adds to these loops.
//
// No local that holds vectors is const, since GCC would then keep it in memory.
#pragma once

#include "cpu/scan/associative.h"
#include "cpu/scan/gains.h"

namespace jaxgpu::cpu::scan {

template <template <class> class Operator, class N>
struct CompensatedLoops {
  using Associative = AssociativeLoops<Operator, N>;
  using Number = typename Associative::Number;
  using Flag = typename Associative::Flag;
  using Real = typename Associative::Memory::Real;
  using Steps = typename Associative::Partial;
  static constexpr i64 kLanes = Associative::kLanes;
  static constexpr int kGroup = group_size(kLanes);

  struct State {
    Number value, error;
  };

  // A Partial is the total of some chunks. A slice has few chunks, so their gain can be rounded to
  // a plain mantissa and an exponent. `value` is the last state, supposing that no state precedes
  // the chunks.
  struct Partial {
    Number mantissa, value;
    // The exponent is kRestarts if the chunks contain a reset.
    Lanes<Flag> exponent;
  };
  static constexpr Flag kRestarts = 2 * kMostExponent;
  static_assert(sizeof(Partial) <= kTotalNumbers * sizeof(Number));

  static JAXGPU_INLINE Partial starting_from(const Number& state) {
    return {state, state, Lanes<Flag>(kRestarts)};
  }

  template <bool Resets>
  static void states_down_columns(const LoopArguments& given) {
    // No store can alias a local copy, so its fields can stay in registers.
    LoopArguments args = given;
    for (i64 vector = 0; vector * kLanes < args.width; ++vector) {
      ColumnScan<Resets> columns(args, vector);
      columns.start();
      for (i64 i = 1; i < args.count; ++i) columns.advance(i);
      columns.finish();
    }
  }

  template <bool Resets>
  static void states_across_columns(const LoopArguments& given) {
    LoopArguments args = given;
    for (i64 i = 0; i < args.count; ++i) {
      const bool usual =
          (i > 0 || !args.starts_section) && args.results.start && !Associative::is_exclusive(args);
      i64 vector = 0;
      for (; usual && vector < args.width / kLanes; ++vector) {
        ColumnScan<Resets> columns(args, vector, vector * kLanes);
        columns.resume(), columns.advance(i), columns.finish();
      }
      for (; vector * kLanes < args.width; ++vector) {
        ColumnScan<Resets> columns(args, vector);
        if (i == 0) {
          columns.start();
        } else {
          columns.resume(), columns.advance(i);
        }
        columns.finish();
      }
      Associative::prefetch_ends(args, i);
    }
  }

  template <bool Resets>
  static void states_along_slices(const LoopArguments& given) {
    LoopArguments args = given;
    const Shuffles& shuffles = *args.shuffles;
    ColumnScan<Resets> columns(args, 0);
    i64 i = 0;
    if (!columns.enter()) {
      Steps steps[] = {columns.read(0)};
      steps[0].restarts = steps[0].restarts | shuffles.no_earlier_in<Flag>(0);
      columns.template advance_along<true>(i++, steps, shuffles, lanes_used(args, 0));
    }
    if (shuffles.grouped) {
      std::conditional_t<Associative::kLight, Shuffles, const Shuffles&> grouped =
          *shuffles.grouped;
      for (; (i + kGroup) * kLanes <= args.steps; i += kGroup) {
        Steps steps[kGroup];
        JAXGPU_UNROLL
        for (int k = 0; k < kGroup; ++k) steps[k] = columns.read(i + k);
        regroup(steps);
        if (grouped.reverse) reverse_order(steps);
        columns.template advance_along<Resets>(i, steps, grouped, {~Vector<Flag>{}});
      }
    }
    for (; i < args.count; ++i) {
      Steps steps[] = {columns.read(i)};
      columns.template advance_along<Resets>(i, steps, shuffles, lanes_used(args, i));
    }
    columns.finish();
  }

  static JAXGPU_INLINE Number gate(const Steps& steps) {
    if constexpr (Associative::kGated) {
      return steps.state.gate;
    } else {
      return steps.state;
    }
  }

  // Returns a mask of the lanes of vector `i` that hold steps of the tile, where a vector holds
  // several steps.
  static JAXGPU_INLINE LaneMask<Flag> lanes_used(const LoopArguments& args, i64 i) {
    const int rounds = args.shuffles->rounds;
    return args.shuffles->lanes_of<Flag>(smaller(args.steps - (i << rounds), i64(1) << rounds));
  }

  template <bool Resets>
  static JAXGPU_INLINE Number unless_reset(const Steps& steps, const Number& x) {
    return Resets ? chosen(steps.restarts, Number{}, x) : x;
  }

  // Returns the state that follows `before`.
  template <bool Resets>
  static JAXGPU_INLINE Number stepped(const Steps& steps, const Number& before) {
    Number after = gate(steps) * before;
    if constexpr (Associative::kGated) after = after + steps.state.term;
    return Resets ? chosen(steps.restarts, Associative::number(steps), after) : after;
  }

  // Returns gate * before + term - after, which is the rounding error of a step without a reset.
  // The difference is exact, or nearly so, wherever the term is small beside the state.
  static JAXGPU_INLINE Number residual(const Steps& steps, const Number& before,
                                       const Number& after) {
    Number difference = multiply_subtract(gate(steps), before, after);
    if constexpr (Associative::kGated) difference = difference + steps.state.term;
    return difference;
  }

  // A ColumnScan holds the state of one vector of columns while a loop takes it through a tile.
  template <bool Resets>
  struct ColumnScan : Associative::template ColumnAccess<Resets> {
    using Associative::template ColumnAccess<Resets>::args;
    const i64 vector;
    State state{};

    JAXGPU_INLINE ColumnScan(const LoopArguments& given, i64 index, i64 first_column)
        : Associative::template ColumnAccess<Resets>{given, first_column}, vector(index) {}
    JAXGPU_INLINE ColumnScan(const LoopArguments& given, i64 index)
        : ColumnScan(given, index, Associative::column_of(index, given.width)) {}

    JAXGPU_INLINE void resume() { state = static_cast<const State*>(args.running)[vector]; }
    JAXGPU_INLINE void finish() const { static_cast<State*>(args.running)[vector] = state; }

    // Loads the state that precedes the tile, and returns whether there is one. At the start of a
    // section, it moves the accumulated error into the value.
    JAXGPU_INLINE bool enter() {
      if (args.started) {
        resume();
        if (!args.starts_section) return true;
        Number value = corrected(state.value, state.error);
        state = {value, state.value - value + state.error};
      } else if (args.prefix) {
        state.value = static_cast<const Partial*>(args.prefix)[vector].value;
      }
      return args.started || args.prefix;
    }

    JAXGPU_INLINE Number identity() const {
      return Associative::Memory::repeated(*static_cast<const N*>(args.identity));
    }

    // Scans the tile's first step, where each lane is a column.
    JAXGPU_INLINE void start() {
      if (enter()) return advance(0);
      state.value = Associative::number(this->read(0));
      if (args.results.start)
        this->write(0, Associative::is_exclusive(args) ? identity() : state.value);
    }

    JAXGPU_INLINE void advance(i64 i) {
      Steps step = this->read(i);
      State before = state;
      state.value = stepped<Resets>(step, before.value);
      Number error = gate(step) * before.error + residual(step, before.value, state.value);
      state.error = unless_reset<Resets>(step, error);
      if (args.results.start) this->write(i, result<Resets>(step, before, state));
    }

    // Scans `Count` vectors of a narrow array. Each lane holds `Count` consecutive steps, and the
    // `used` lanes follow one another. Recursive doubling finds the state at the end of each lane,
    // and that state is then checked against the lane's own steps. Small residuals are rounding
    // errors, which a second scan carries forward. A large residual shows that a product of gates
    // overflowed or underflowed, and the steps are then taken one by one.
    template <bool Restarts, int Count>
    JAXGPU_INLINE void advance_along(i64 i, const Steps (&steps)[Count], const Shuffles& shuffles,
                                     LaneMask<Flag> used) {
      constexpr int kMostRounds = __builtin_ctz(kLanes);
      const int rounds = Count > 1 ? kMostRounds : shuffles.rounds;
      const auto preceding = [&](const Number& ends, const Number& first) {
        return chosen(shuffles.no_earlier_in<Flag>(0), first, permuted(ends, shuffles.earlier[0]));
      };
      Steps own = steps[0];
      JAXGPU_UNROLL
      for (int k = 1; k < Count; ++k) own = Associative::template combined<Restarts>(own, steps[k]);
      Number round_gates[kMostRounds] = {};
      JAXGPU_UNROLL
      for (int round = 0; round < kMostRounds; ++round) {
        if (round > 0 && round >= rounds) break;
        round_gates[round] = chosen(shuffles.no_earlier_in<Flag>(round), Number{},
                                    unless_reset<Restarts>(own, gate(own)));
        own = Associative::template doubled<Restarts>(own, shuffles, round);
      }

      // `values` has the state before each step and after the last. `residuals` has what each step
      // adds to the error.
      Number values[Count + 1], residuals[Count], error{};
      Number &ends = values[Count], entering = state.error;
      ends = stepped<Restarts>(own, state.value);
      values[0] = preceding(ends, state.value);
      JAXGPU_UNROLL
      for (int k = 0; k < Count; ++k) {
        if (k < Count - 1) values[k + 1] = stepped<Restarts>(steps[k], values[k]);
        residuals[k] = residual(steps[k], values[k], values[k + 1]);
        error = k > 0 ? gate(steps[k]) * error + residuals[k] : residuals[k];
        error = unless_reset<Restarts>(steps[k], error);
      }
      if (__builtin_expect(all_of(is_small(error, ends, steps[Count - 1]), used), true)) {
        JAXGPU_UNROLL
        for (int round = 0; round < kMostRounds; ++round) {
          if (round > 0 && round >= rounds) break;
          error = round_gates[round] * permuted(error, shuffles.earlier[round]) + error;
        }
        error = unless_reset<Restarts>(own, gate(own) * entering) + error;
      } else {
        Number first = corrected(state.value, entering);
        JAXGPU_NO_UNROLL
        // Each iteration makes the lanes of one more step right.
        for (int iteration = 0; iteration < 1 << rounds; ++iteration) {
          values[0] = preceding(ends, first);
          JAXGPU_UNROLL
          for (int k = 0; k < Count; ++k) values[k + 1] = stepped<Restarts>(steps[k], values[k]);
        }
        JAXGPU_UNROLL
        for (int k = 0; k < Count; ++k) residuals[k] = Number{};
        error = entering = Number{};
      }
      state = {permuted(ends, shuffles.last), permuted(error, shuffles.last)};
      if (!args.results.start) return;

      Number results[Count], before = preceding(error, entering);
      JAXGPU_UNROLL
      for (int k = 0; k < Count; ++k) {
        Number after = error;
        if (k < Count - 1)
          after = unless_reset<Restarts>(steps[k], gate(steps[k]) * before + residuals[k]);
        results[k] = result<Restarts>(steps[k], {values[k], before}, {values[k + 1], after});
        before = after;
      }
      if constexpr (Count > 1) {
        if (shuffles.reverse) reverse_order(results);
        regroup(results);
      }
      JAXGPU_UNROLL
      for (int k = 0; k < Count; ++k) this->write(i + k, results[k]);
    }

    template <bool Restarts>
    JAXGPU_INLINE Number result(const Steps& step, const State& before, const State& after) const {
      if (!Associative::is_exclusive(args)) return corrected(after.value, after.error);
      Number y = corrected(before.value, before.error);
      return Restarts ? chosen(step.restarts, identity(), y) : y;
    }
  };

  // Marks the lanes whose error is small enough to come from rounding. A lane whose error is not
  // finite is not marked.
  static JAXGPU_INLINE LaneMask<Flag> is_small(const Number& error, const Number& y,
                                               const Steps& steps) {
    Lanes<Real> share(1.0 / double(i64(1) << Exponents<Number>::kDigits / 2));
    Lanes<Real> excess = magnitude(error) - share * magnitude(y);
    if constexpr (Associative::kGated) excess = excess - share * magnitude(steps.state.term);
    return Lanes<Real>(0) >= excess;
  }
};

}  // namespace jaxgpu::cpu::scan
