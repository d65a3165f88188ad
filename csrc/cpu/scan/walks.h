// The loops that do a scan's arithmetic, with an operator of core/operators.h on lanes.
//
// Steps are combined among themselves first and then with the prefix, so that a large prefix does
// not swallow small terms one by one. Nothing is ever combined with an identity: a gate that no
// state passes through may be NaN.
#pragma once

#include "cpu/scan/logarithms.h"
#include "cpu/scan/routines.h"

namespace jaxgpu::cpu::scan {

// A vector of the numbers N in memory.
template <class N>
struct Numbers {
  using Real = N;
  using InLanes = Lanes<N>;

  static JAXGPU_INLINE InLanes load(const char* from) {
    return InLanes::load(reinterpret_cast<const N*>(from));
  }
  static JAXGPU_INLINE void store(InLanes x, char* to) { x.store(reinterpret_cast<N*>(to)); }
  static JAXGPU_INLINE InLanes repeated(N x) { return InLanes(x); }
};

template <class T>
struct Numbers<Complex<T>> {
  using Real = T;
  using InLanes = Complex<Lanes<T>>;

  template <int Part>
  struct Parts {
    static constexpr int source(int i, int) { return 2 * i + Part; }
  };
  template <bool Second>
  using Pairs = Zip<1, Lanes<T>::kCount, Second>;

  static JAXGPU_INLINE InLanes load(const char* from) {
    const Lanes<T> low = Numbers<T>::load(from), high = Numbers<T>::load(from + kVectorBytes);
    return {shuffled<Parts<0>>(low, high), shuffled<Parts<1>>(low, high)};
  }
  static JAXGPU_INLINE void store(const InLanes& x, char* to) {
    Numbers<T>::store(shuffled<Pairs<false>>(x.re, x.im), to);
    Numbers<T>::store(shuffled<Pairs<true>>(x.re, x.im), to + kVectorBytes);
  }
  static JAXGPU_INLINE InLanes repeated(Complex<T> x) { return {Lanes<T>(x.re), Lanes<T>(x.im)}; }
};

template <template <class> class Operator, class N>
struct Walks {
  using Memory = Numbers<N>;
  using Number = typename Memory::InLanes;
  using Op = Operator<Number>;
  using State = typename Op::State;
  using Flag = Word<typename Memory::Real>;
  static constexpr bool kGated = std::is_same_v<Op, Affine<Number>>;
  static constexpr i64 kLanes = Lanes<Flag>::kCount;

  struct Run {
    State state;
    Mask<Flag> restarts;
  };
  static_assert(kLanes <= kMostLanes && sizeof(Run) <= kTotalNumbers * sizeof(Number));

  template <bool Resets>
  static JAXGPU_INLINE Run then(const Run& earlier, const Run& later) {
    const State both = Op::combine(earlier.state, later.state);
    if constexpr (!Resets) return {both, Mask<Flag>{}};
    return {chosen(later.restarts, later.state, both), earlier.restarts | later.restarts};
  }

  static JAXGPU_INLINE Run moved(const Run& run, Permutation permutation) {
    return {permuted(run.state, permutation), {permutation(run.restarts.v)}};
  }

  static JAXGPU_INLINE Number number(const Run& run) {
    if constexpr (kGated) {
      return run.state.term;
    } else {
      return Op::number(run.state);
    }
  }

  // One vector of columns, on its way through a Walk.
  template <bool Resets>
  struct Cursor {
    const char *term, *gate, *reset;
    char* result;
    Run running{}, prefix{};
    Number identity{}, previous{};

    JAXGPU_INLINE Cursor(const Walk& walk, i64 vector, i64 column)
        : term(walk.terms.at(0, column)),
          gate(walk.gates.at(0, column)),
          reset(walk.resets.at(0, column)),
          result(walk.results.at(0, column)) {
      if (walk.started) running = static_cast<const Run*>(walk.running)[vector];
      if (walk.prefix) prefix = static_cast<const Run*>(walk.prefix)[vector];
      if (!is_exclusive(walk)) return;
      previous = identity = Memory::repeated(*static_cast<const N*>(walk.identity));
      if (walk.started) {
        previous = static_cast<const Number*>(walk.previous)[vector];
      } else if (walk.prefix) {
        previous = number(prefix);
      }
    }

    JAXGPU_INLINE Run read(const Walk& walk, i64 step) const {
      Run run{};
      const Number x = Memory::load(term + step * walk.terms.down);
      if constexpr (kGated) {
        run.state = {Memory::load(gate + step * walk.gates.down), x};
      } else {
        run.state = Op::state(x);
      }
      if constexpr (Resets) {
        run.restarts = Numbers<Flag>::load(reset + step * walk.resets.down) != Lanes<Flag>(0);
      }
      return run;
    }

    JAXGPU_INLINE Number inclusive(const Walk& walk, const Run& run) const {
      return number(walk.prefix ? then<Resets>(prefix, run) : run);
    }

    JAXGPU_INLINE Number exclusive(const Run& step, const Number& before) const {
      return Resets ? chosen(step.restarts, identity, before) : before;
    }

    JAXGPU_INLINE void write(const Walk& walk, i64 step, const Number& y) const {
      Memory::store(y, result + step * walk.results.down);
    }

    JAXGPU_INLINE void finish(const Walk& walk, i64 vector) const {
      static_cast<Run*>(walk.running)[vector] = running;
      if (is_exclusive(walk)) static_cast<Number*>(walk.previous)[vector] = previous;
    }
  };

  static JAXGPU_INLINE bool is_exclusive(const Walk& walk) { return !kGated && walk.identity; }

  // Each lane is a column.
  template <bool Resets>
  static void down_columns(const Walk& given) {
    const Walk walk = given;  // which no store can then change
    for (i64 vector = 0; vector * kLanes < walk.width; ++vector) {
      Cursor<Resets> cursor(walk, vector, smaller(vector * kLanes, walk.width - kLanes));
      for (i64 i = 0; i < walk.count; ++i) {
        const Run step = cursor.read(walk, i);
        cursor.running = i > 0 || walk.started ? then<Resets>(cursor.running, step) : step;
        if (!walk.results.start) continue;
        Number y = cursor.inclusive(walk, cursor.running);
        if (is_exclusive(walk)) y = cursor.exclusive(step, std::exchange(cursor.previous, y));
        cursor.write(walk, i, y);
      }
      cursor.finish(walk, vector);
    }
  }

  template <bool Resets>
  static JAXGPU_INLINE Run doubled(const Run& run, const Shuffles& shuffles, int round) {
    const Run both = then<Resets>(moved(run, shuffles.earlier[round]), run);
    const Mask<Flag> alone{Vector<Flag>(shuffles.alone[round])};
    return {chosen(alone, run.state, both.state), both.restarts};
  }

  // A vector holds several steps, and is first scanned by doubling.
  template <bool Resets>
  static void along_lines(const Walk& given) {
    const Walk walk = given;
    const Shuffles shuffles = *walk.shuffles;
    Cursor<Resets> cursor(walk, 0, 0);
    for (i64 i = 0; i < walk.count; ++i) {
      const Run steps = cursor.read(walk, i);
      Run run = steps;
      if constexpr (Op::kCost > 2 || sizeof(Number) > kVectorBytes) {
        JAXGPU_NO_UNROLL
        for (int round = 0; round < shuffles.rounds; ++round) {
          run = doubled<Resets>(run, shuffles, round);
        }
      } else {
        JAXGPU_UNROLL
        for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
          if (round == 0 || round < shuffles.rounds) run = doubled<Resets>(run, shuffles, round);
        }
      }
      // Combining twice keeps the permutation out of the chain from one vector to the next.
      Run total = moved(run, shuffles.last);
      if (i > 0 || walk.started) {
        run = then<Resets>(cursor.running, run);
        total = then<Resets>(cursor.running, total);
      }
      cursor.running = total;
      if (!walk.results.start) continue;
      Number y = cursor.inclusive(walk, run);
      if (is_exclusive(walk)) {
        const Mask<Flag> first{Vector<Flag>(shuffles.alone[0])};
        const Number before = chosen(first, cursor.previous, permuted(y, shuffles.earlier[0]));
        cursor.previous = permuted(y, shuffles.last);
        y = cursor.exclusive(steps, before);
      }
      cursor.write(walk, i, y);
    }
    cursor.finish(walk, 0);
  }

  static void join(const void* earlier, const void* later, void* both, i64 runs) {
    for (i64 i = 0; i < runs; ++i) {
      static_cast<Run*>(both)[i] =
          then<true>(static_cast<const Run*>(earlier)[i], static_cast<const Run*>(later)[i]);
    }
  }
};

}  // namespace jaxgpu::cpu::scan
