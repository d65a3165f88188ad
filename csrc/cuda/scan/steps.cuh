// This file says how one thread combines consecutive steps of a line. A RunningTotal reduces them
// to a subtotal, and a ResultWriter scans them from a prefix and writes their results.
#pragma once

#include "cuda/scan/subtotal.cuh"

namespace jaxgpu::scan {

// This is set for a recurrence of floats whose results are rounded to half precision. Its threads
// take their steps strictly one by one, as a loop does. That is less work than grouping them, and
// the final rounding hides its larger errors.
template <class Adapter>
constexpr bool kStepByStep = false;

// A RunningTotal combines the steps that a thread has met so far in its current line.
template <class Op>
struct RunningTotal {
  typename Op::State state{};
  bool started = false, restarts = false;

  template <class Step>
  JAXGPU_INLINE void add(Step later, bool reset) {
    state =
        started && !reset ? StepRules<Op>::extended(state, later) : StepRules<Op>::from_step(later);
    started = true;
    restarts |= reset;
  }

  JAXGPU_INLINE void add(const RunningTotal& later) {
    const bool joins = started && !later.restarts;
    state = StepRules<Op>::normalised(joins ? combined<Op>(state, later.state) : later.state);
    started = true;
    restarts |= later.restarts;
  }

  JAXGPU_INLINE Subtotal<Op> subtotal() const {
    return {StepRules<Op>::normalised(state), restarts ? kPresent | kRestarts : kPresent};
  }
};

// A ResultWriter writes the results of a line's steps from some prefix on. It combines the steps
// among themselves first, and then with the prefix, so that a large prefix does not swallow small
// terms one by one. An operator that is not light goes without that grouping, which costs a
// rounding error for each step of one chunk.
template <class Op>
struct ResultWriter {
  Subtotal<Op> prefix, before;
  RunningTotal<Op> own;

  JAXGPU_INLINE explicit ResultWriter(Subtotal<Op> start) : prefix(start), before(start) {}

  template <class Adapter>
  JAXGPU_INLINE void advance(const Adapter& adapter, int slot, typename Adapter::Step step) {
    own.add(adapter.state(step), step.reset);
    const bool alone = own.restarts || !prefix.present();
    const auto after = alone ? own.state : combined<Op>(prefix.state, own.state);
    adapter.write(slot, step, before, after);
    before = {after, kPresent};
    if constexpr (!Op::kLight) *this = ResultWriter(before);
  }

  JAXGPU_INLINE auto state() const { return before.state; }
};

// The results of a product or recurrence of floats need no gain. The prefix passes through the
// gates one by one, as it does in a loop, and so stays in range wherever the loop's states do.
template <class N, bool Light, bool Inlined>
struct ResultWriter<Tuned<WithGain<Product<N>>, Light, Inlined>> {
  Subtotal<Product<N>> before;

  JAXGPU_INLINE explicit ResultWriter(Subtotal<Tuned<WithGain<Product<N>>, Light, Inlined>> start)
      : before{start.state.value(), start.flags} {}

  template <class Adapter>
  JAXGPU_INLINE void advance(const Adapter& adapter, int slot, typename Adapter::Step step) {
    const N gate = adapter.state(step);
    const N after = before.present() && !step.reset ? before.state * gate : gate;
    adapter.write(slot, step, before, after);
    before = {after, kPresent};
  }

  JAXGPU_INLINE auto state() const { return before.state; }
};

template <class N, bool Light, bool Inlined>
struct ResultWriter<Tuned<WithGain<Affine<N>>, Light, Inlined>> {
  Subtotal<Affine<N>> before;  // The gate of this prefix is not used.
  // The state is the sum of a part that comes from the prefix and a part from this thread's terms.
  N from_prefix, from_terms{};
  bool has_prefix, started = false;

  JAXGPU_INLINE explicit ResultWriter(Subtotal<Tuned<WithGain<Affine<N>>, Light, Inlined>> start)
      : before{{N{}, start.state.term}, start.flags},
        from_prefix(start.state.term),
        has_prefix(start.present()) {}

  template <class Adapter>
  JAXGPU_INLINE void advance(const Adapter& adapter, int slot, typename Adapter::Step step) {
    const auto [gate, term] = adapter.state(step);
    typename Affine<N>::State after{};
    if constexpr (kStepByStep<Adapter>) {
      after.term = before.present() && !step.reset ? gate * before.state.term + term : term;
    } else {
      from_terms = started && !step.reset ? gate * from_terms + term : term;
      from_prefix = gate * from_prefix;
      started = true;
      has_prefix &= !step.reset;
      after.term = has_prefix ? from_prefix + from_terms : from_terms;
    }
    adapter.write(slot, step, before, after);
    before = {after, kPresent};
  }

  JAXGPU_INLINE auto state() const { return before.state; }
};

// A TotalWriter replaces the ResultWriter in a scan that writes only the totals of its lines.
template <class Op>
struct TotalWriter {
  Subtotal<Op> prefix;
  RunningTotal<Op> own;

  JAXGPU_INLINE explicit TotalWriter(Subtotal<Op> start) : prefix(start) {}

  template <class Adapter>
  JAXGPU_INLINE void advance(const Adapter& adapter, int, typename Adapter::Step step) {
    own.add(adapter.state(step), step.reset);
    own.state = own.subtotal().state;  // This normalises the gain.
  }

  JAXGPU_INLINE auto state() const { return prefix.then(own.subtotal()).state; }
};

template <class Adapter>
struct WriterOf {
  using Type = ResultWriter<typename Adapter::Operator>;
};

}  // namespace jaxgpu::scan
