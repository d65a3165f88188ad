// An adapter stands between a scan's arrays and its operator. This file has those of the built-in
// scans, and compiled.cuh has that of a user's combine. The schedules call these members:
//
//   for_each_input(f)                 calls f on each array that `read` uses.
//   for_each_output(f)                calls f on each array that `write` uses.
//   line_start(line)                  returns the subtotal that a line starts from, whose flag
//                                     says that it ignores all that came before.
//   read(slot)                        gathers a Step from the inputs, with its reset flag.
//   state(step)                       returns the state of that step alone.
//   write(slot, step, before, after)  stores a step's results, given the subtotal before the step
//                                     and the state after it.
//   finish_line(line, state)          receives the state of a whole line.
//
// Where the operator is a WithGain, only `line_start` deals in states with a gain. The other
// members deal in the states of the plain operator.
#pragma once

#include "core/convert.h"
#include "core/gains.h"
#include "cuda/scan/arrays.cuh"
#include "cuda/scan/steps.cuh"

namespace jaxgpu::scan {

// This adapter serves the cumulative functions. Only an exclusive scan uses the identity.
template <class Op, bool Exclusive, class X, class Resets, class Y, class Identity>
struct CumulativeAdapter {
  using Operator = Op;
  using Plain = typename PlainOf<Op>::Type;
  using State = typename Plain::State;
  using Number = typename Plain::Number;
  struct Step {
    Number x;
    bool reset;
  };

  X x;
  Resets resets;
  Y y;
  Identity identity;

  template <class F>
  JAXGPU_INLINE void for_each_input(F f) {
    f(x), f(resets);
  }
  template <class F>
  JAXGPU_INLINE void for_each_output(F f) const {
    f(y);
  }
  JAXGPU_INLINE Subtotal<Op> line_start(LineIndex) { return {{}, kRestarts}; }
  JAXGPU_INLINE Step read(int slot) const { return {convert<Number>(x.at(slot)), resets.at(slot)}; }
  JAXGPU_INLINE State state(Step step) const { return Plain::state(step.x); }
  JAXGPU_INLINE void write(int slot, Step step, Subtotal<Plain> before, State after) const {
    const bool first = Exclusive && (step.reset || !before.present());
    const Number result = Plain::number(Exclusive ? before.state : after);
    y.put(slot, convert<typename Y::Element>(first ? convert<Number>(identity) : result));
  }
  JAXGPU_INLINE void finish_line(LineIndex, State) const {}
};

// This adapter serves the linear recurrence, whose state is h.
// A plain step is       h = a h + b, y = h,  and a reset drops the term a h.
// A transposed step is  y = h + b, h = a y,  and a reset drops the new h.
template <class Op, bool Transposed, class A, class B, class Initial, class Resets, class Y,
          class Last>
struct RecurrenceAdapter {
  using Operator = Op;
  using Plain = typename PlainOf<Op>::Type;
  using State = typename Plain::State;
  using T = decltype(State::term);
  struct Step {
    T a, b;
    bool reset;
  };

  A a;
  B b;
  Initial initial;
  Resets resets;
  Y y;
  Last last;

  template <class F>
  JAXGPU_INLINE void for_each_input(F f) {
    f(a), f(b), f(resets);
  }
  template <class F>
  JAXGPU_INLINE void for_each_output(F f) const {
    f(y);
  }
  JAXGPU_INLINE Subtotal<Operator> line_start(LineIndex line) {
    initial.enter(line);
    const T start = convert<T>(initial.at(0));
    // A transposed step adds its term before it applies its gate. A zero state therefore counts as
    // no state, which keeps an infinite gate from turning it into a NaN.
    const bool present = Initial::kExists && !(Transposed && is_zero(start));
    return {{{}, start}, present ? kPresent | kRestarts : kRestarts};
  }
  JAXGPU_INLINE Step read(int slot) const {
    return {convert<T>(a.at(slot)), convert<T>(b.at(slot)), resets.at(slot)};
  }
  JAXGPU_INLINE State state(Step step) const {
    if (!Transposed) return {step.a, step.b};
    return {step.a, step.reset ? T{} : times(step.a, step.b)};
  }
  JAXGPU_INLINE void write([[maybe_unused]] int slot, Step step, Subtotal<Plain> before,
                           State after) const {
    const T entering = before.present() ? before.state.term : T{};
    [[maybe_unused]] const T result = Transposed ? plus(entering, step.b) : after.term;
    if constexpr (Y::kExists) y.put(slot, convert<typename Y::Element>(result));
  }
  JAXGPU_INLINE void finish_line(LineIndex line, State whole) const { last.put(line, whole.term); }
};

template <bool Light, bool Inlined, bool Transposed, class A, class B, class... Rest>
constexpr bool kStepByStep<
    RecurrenceAdapter<Tuned<WithGain<Affine<float>>, Light, Inlined>, Transposed, A, B, Rest...>> =
    sizeof(B{}.at(0)) == 2;

// This adapter extends a RecurrenceAdapter of floats that has no result for each step. It writes
// the gain of each line beside the last state. The gain has no meaning if the line has a reset or
// an initial state.
template <class Inner, class Mantissas, class Powers>
struct GainAdapter : Inner {
  Mantissas mantissas;
  Powers exponents;

  JAXGPU_INLINE void finish_line(LineIndex line, typename Inner::Operator::State whole) const {
    this->last.put(line, whole.term);
    mantissas.put(line, whole.gate.rounded());
    exponents.put(line, whole.gate.exponent);
  }
};

template <class Inner, class Mantissas, class Powers>
struct WriterOf<GainAdapter<Inner, Mantissas, Powers>> {
  using Type = TotalWriter<typename Inner::Operator>;
};

}  // namespace jaxgpu::scan
