// This file has the tile loops that scan with an associative operator from core/operators.h. Where
// each lane is a column, a loop combines the steps one by one. Where a vector holds several steps,
// it first scans them within the vector by recursive doubling (the Hillis-Steele scan). Products
// and recurrences of floats use the loops of compensated.h instead.
//
// The steps of a section are combined among themselves first and then with the prefix, so that a
// large prefix does not swallow small terms one by one. Nothing is ever combined with an identity,
// because a gate that no state passes through may be NaN.
//
// No local that holds vectors is const, since GCC would then keep it in memory.
#pragma once

#include "core/operators.h"
#include "cpu/scan/exp_log.h"
#include "cpu/scan/operator_table.h"
#include "cpu/scan/vector_memory.h"

namespace jaxgpu::cpu::scan {

template <template <class> class Operator, class N>
struct AssociativeLoops {
  using Memory = VectorMemory<N>;
  using Number = typename Memory::InLanes;
  using Op = Operator<Number>;
  using State = typename Op::State;
  using Flag = Word<typename Memory::Real>;
  // A gated operator is a linear recurrence, whose steps have gates as well as terms.
  static constexpr bool kGated = std::is_same_v<Op, Affine<Number>>;
  // Sums of floats keep their order. If each lane summed its own steps, which are not consecutive,
  // that sum could overflow though no sum of consecutive steps does.
  static constexpr bool kAnyOrder =
      !kGated && (std::is_integral_v<N> || !std::is_same_v<Op, Sum<Number>>);
  // A light operator is cheap enough that its doubling is unrolled, with the shuffles in registers.
  static constexpr bool kLight = Op::kCost <= 2 && sizeof(Number) == kVectorBytes;
  static constexpr i64 kLanes = Lanes<Flag>::kCount;

  // A Partial is the combination of some consecutive steps. `restarts` marks the lanes in which one
  // of those steps is a reset.
  struct Partial {
    State state;
    LaneMask<Flag> restarts;
  };
  static_assert(kLanes <= kMostLanes && sizeof(Partial) <= kTotalNumbers * sizeof(Number));

  static JAXGPU_INLINE LaneMask<Flag> no_restarts() { return {Vector<Flag>{}}; }

  // Returns a Partial that ends in the given state of a recurrence. Its gate is never used.
  static JAXGPU_INLINE Partial starting_from(const Number& state) {
    return {{state, state}, no_restarts()};
  }

  template <bool Resets>
  static JAXGPU_INLINE Partial combined(const Partial& earlier, const Partial& later) {
    State both = Op::combine(earlier.state, later.state);
    if constexpr (!Resets) return {both, no_restarts()};
    return {chosen(later.restarts, later.state, both), earlier.restarts | later.restarts};
  }

  static JAXGPU_INLINE Partial moved(const Partial& partial, const Permutation& permutation) {
    return {permuted(partial.state, permutation), permuted(partial.restarts, permutation)};
  }

  static JAXGPU_INLINE Number number(const Partial& partial) {
    if constexpr (kGated) {
      return partial.state.term;
    } else {
      return Op::number(partial.state);
    }
  }

  // Returns a vector's first column. The last vector moves back so that it ends with the strip.
  static JAXGPU_INLINE i64 column_of(i64 vector, i64 width) {
    return smaller(vector * kLanes, width - kLanes);
  }

  static JAXGPU_INLINE bool is_exclusive(const LoopArguments& args) {
    return !kGated && args.identity;
  }

  // A ColumnAccess reads and writes one vector of columns in the arrays of a tile, and prefetches
  // the steps ahead.
  template <bool Resets>
  struct ColumnAccess {
    const LoopArguments& args;
    const i64 column;

    JAXGPU_INLINE char* reach(const StridedView& view, i64 step) const {
      char* here = view.at(step, column);
      for (i64 offset = 0; offset < i64(sizeof(Number)); offset += kCacheLineBytes) {
        prefetch(here, args.ahead * view.step_stride + offset);
      }
      return here;
    }

    JAXGPU_INLINE Partial read(i64 step) const {
      Partial partial;
      partial.restarts = no_restarts();
      Number x = Memory::load(reach(args.terms, step));
      if constexpr (kGated) {
        partial.state = {Memory::load(reach(args.gates, step)), x};
      } else {
        partial.state = Op::state(x);
      }
      if constexpr (Resets) {
        partial.restarts = VectorMemory<Flag>::load(args.resets.at(step, column)) != Lanes<Flag>(0);
      }
      return partial;
    }

    JAXGPU_INLINE void write(i64 step, const Number& y) const {
      Memory::store(y, reach(args.results, step));
    }
  };

  // A ColumnScan holds the state of one vector of columns while a loop takes it through a tile.
  template <bool Resets>
  struct ColumnScan : ColumnAccess<Resets> {
    using ColumnAccess<Resets>::args, ColumnAccess<Resets>::read, ColumnAccess<Resets>::write;
    const i64 vector;
    bool started;
    Partial running{}, prefix{};
    Number identity{}, previous{};

    JAXGPU_INLINE ColumnScan(const LoopArguments& given, i64 index, i64 first_column,
                             bool has_started)
        : ColumnAccess<Resets>{given, first_column}, vector(index), started(has_started) {
      if (started) running = static_cast<const Partial*>(args.running)[vector];
      if (args.prefix) prefix = static_cast<const Partial*>(args.prefix)[vector];
      if (!is_exclusive(args)) return;
      previous = identity = Memory::repeated(*static_cast<const N*>(args.identity));
      if (started) {
        previous = static_cast<const Number*>(args.previous)[vector];
      } else if (args.prefix) {
        previous = number(prefix);
      }
    }

    JAXGPU_INLINE Partial after(const Partial& later) const {
      return started ? combined<Resets>(running, later) : later;
    }

    JAXGPU_INLINE void add(const Partial& later) { running = after(later), started = true; }

    JAXGPU_INLINE Number inclusive(const Partial& partial) const {
      return number(args.prefix ? combined<Resets>(prefix, partial) : partial);
    }

    JAXGPU_INLINE Number exclusive(const Partial& step, const Number& before) const {
      return Resets ? chosen(step.restarts, identity, before) : before;
    }

    // Scans step `i`, where each lane is a column.
    JAXGPU_INLINE void advance(i64 i) {
      Partial step = read(i);
      add(step);
      if (!args.results.start) return;
      Number y = inclusive(running);
      write(i, is_exclusive(args) ? exclusive(step, std::exchange(previous, y)) : y);
    }

    JAXGPU_INLINE void finish() const {
      static_cast<Partial*>(args.running)[vector] = running;
      if (is_exclusive(args)) static_cast<Number*>(args.previous)[vector] = previous;
    }
  };

  template <bool Resets>
  static void down_columns(const LoopArguments& given) {
    // No store can alias a local copy, so its fields can stay in registers.
    LoopArguments args = given;
    for (i64 vector = 0; vector * kLanes < args.width; ++vector) {
      ColumnScan<Resets> columns(args, vector, column_of(vector, args.width), args.started);
      for (i64 i = 0; i < args.count; ++i) columns.advance(i);
      columns.finish();
    }
  }

  // Scans the whole vectors of one step, and returns their number. This serves only the commonest
  // case, in which testing for the other cases would take longer than the arithmetic.
  static JAXGPU_INLINE i64 across_usual(const LoopArguments& args, i64 step) {
    const i64 whole = args.width / kLanes;
    for (i64 vector = 0; vector < whole; ++vector) {
      ColumnScan<false> columns(args, vector, vector * kLanes, true);
      columns.advance(step);
      static_cast<Partial*>(args.running)[vector].state = columns.running.state;
    }
    return whole;
  }

  // Prefetches the end of a step, because a strip that is not aligned ends in a cache line in which
  // no vector starts.
  static JAXGPU_INLINE void prefetch_ends(const LoopArguments& args, i64 step) {
    const auto end_of = [&](const StridedView& view) {
      prefetch(view.at(step, args.width - 1), args.ahead * view.step_stride);
    };
    end_of(args.terms);
    if (kGated) end_of(args.gates);
    if (args.results.start) end_of(args.results);
  }

  template <bool Resets>
  static void across_columns(const LoopArguments& given) {
    LoopArguments args = given;
    for (i64 i = 0; i < args.count; ++i) {
      const bool started = args.started || i > 0;
      const bool usual =
          !Resets && Op::kCost <= 2 && started && args.results.start && !is_exclusive(args);
      for (i64 vector = usual ? across_usual(args, i) : 0; vector * kLanes < args.width; ++vector) {
        ColumnScan<Resets> columns(args, vector, column_of(vector, args.width), started);
        columns.advance(i);
        columns.finish();
      }
      prefetch_ends(args, i);
    }
  }

  // Does one round of recursive doubling: each lane is combined with the lane 2^round steps
  // earlier.
  template <bool Resets>
  static JAXGPU_INLINE Partial doubled(const Partial& partial, const Shuffles& shuffles,
                                       int round) {
    Partial both = combined<Resets>(moved(partial, shuffles.earlier[round]), partial);
    return {chosen(shuffles.no_earlier_in<Flag>(round), partial.state, both.state), both.restarts};
  }

  // Scans the steps that one vector holds.
  template <bool Resets, bool Unrolled>
  static JAXGPU_INLINE Partial scanned(Partial partial, const Shuffles& shuffles) {
    if constexpr (Unrolled) {
      JAXGPU_UNROLL
      for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
        if (round == 0 || round < shuffles.rounds)
          partial = doubled<Resets>(partial, shuffles, round);
      }
    } else {
      JAXGPU_NO_UNROLL
      for (int round = 0; round < shuffles.rounds; ++round) {
        partial = doubled<Resets>(partial, shuffles, round);
      }
    }
    return partial;
  }

  // Reduces a tile whose steps may be combined in any order, so that the lanes are combined with
  // each other only at the end.
  static void total_slices(const LoopArguments& args) {
    ColumnScan<false> columns(args, 0, 0, args.started);
    Partial lanes = columns.read(0);
    for (i64 i = 1; i < args.count; ++i) lanes = combined<false>(lanes, columns.read(i));
    columns.add(moved(scanned<false, false>(lanes, *args.shuffles), args.shuffles->last));
    columns.finish();
  }

  template <bool Resets>
  static void along_slices(const LoopArguments& given) {
    if constexpr (kAnyOrder && !Resets) {
      if (!given.results.start) return total_slices(given);
    }
    LoopArguments args = given;
    std::conditional_t<kLight, Shuffles, const Shuffles&> shuffles = *args.shuffles;
    ColumnScan<Resets> columns(args, 0, 0, args.started);
    for (i64 i = 0; i < args.count; ++i) {
      Partial steps = columns.read(i), own = scanned<Resets, kLight>(steps, shuffles);
      Partial partial = columns.after(own);
      // Combining again keeps the permutation out of the chain from one vector to the next.
      if constexpr (kLight) {
        columns.add(moved(own, shuffles.last));
      } else {
        columns.running = moved(partial, shuffles.last), columns.started = true;
      }
      if (!args.results.start) continue;
      Number y = columns.inclusive(partial);
      if (is_exclusive(args)) {
        LaneMask<Flag> first = shuffles.template no_earlier_in<Flag>(0);
        Number before = chosen(first, columns.previous, permuted(y, shuffles.earlier[0]));
        columns.previous = permuted(y, shuffles.last);
        y = columns.exclusive(steps, before);
      }
      columns.write(i, y);
    }
    columns.finish();
  }

  static void join(const void* earlier, const void* later, void* both, i64 vectors) {
    for (i64 i = 0; i < vectors; ++i) {
      static_cast<Partial*>(both)[i] = combined<true>(static_cast<const Partial*>(earlier)[i],
                                                      static_cast<const Partial*>(later)[i]);
    }
  }
};

}  // namespace jaxgpu::cpu::scan
