// This file defines what the schedules combine: the subtotal of some consecutive steps of a line.
//
// A subtotal is an operator's state with two flags, as in a segmented scan. One flag gives any
// operator an identity, and the other makes resets and the starts of lines ordinary values.
#pragma once

#include "core/gains.h"

namespace jaxgpu::scan {

// Kernels take an operator together with the planner's choices of how to compile it, whose
// thresholds are in jaxgpu/_scan/cuda/tuning.py.
template <class Op, bool Light, bool Inlined>
struct Tuned : Op {
  // An operator is light if a thread has the registers for several of its states, and the compiler
  // has the time for many copies of it. Kernels unroll their loops only for a light operator.
  static constexpr bool kLight = Light;
  // A tiled kernel combines in a dozen places, so it calls a costly operator out of line.
  static constexpr bool kInlined = Inlined;
};

// PlainOf gives the operator whose states are single steps and results, which have no gains.
template <class Op>
struct PlainOf {
  using Type = Op;
};

template <class Plain, bool Light, bool Inlined>
struct PlainOf<Tuned<WithGain<Plain>, Light, Inlined>> {
  using Type = Plain;
};

constexpr u32 kPresent = 1;   // The subtotal has a state. Without one it is the identity.
constexpr u32 kRestarts = 2;  // The subtotal ignores all that came before it.

// StateWords holds a state as words of 32 bits, in which form it passes between threads.
template <class State>
struct StateWords {
  u32 at[(sizeof(State) + 3) / 4] = {};

  StateWords() = default;
  JAXGPU_INLINE explicit StateWords(State state) { memcpy(at, &state, sizeof state); }

  JAXGPU_INLINE State state() const {
    State result;
    memcpy(&result, at, sizeof result);
    return result;
  }
};

template <class Op, class State>
JAXGPU_NO_INLINE State combine_out_of_line(State earlier, State later) {
  return Op::combine(earlier, later);
}

template <class Op, class State>
JAXGPU_INLINE State combined(State earlier, State later) {
  if constexpr (Op::kInlined) {
    return Op::combine(earlier, later);
  } else {
    return combine_out_of_line<Op>(earlier, later);
  }
}

// StepRules says how single steps become states. For most operators, a step is a state like any
// other, and no state needs normalising. WithGain in core/gains.h has its own rules.
template <class Op>
struct StepRules {
  using State = typename Op::State;

  static JAXGPU_INLINE State from_step(State step) { return step; }
  static JAXGPU_INLINE State extended(State x, State step) { return combined<Op>(x, step); }
  static JAXGPU_INLINE State normalised(State x) { return x; }
};

template <class Plain, bool Light, bool Inlined>
struct StepRules<Tuned<WithGain<Plain>, Light, Inlined>> : WithGain<Plain> {};

template <class Op>
struct Subtotal {
  using State = typename Op::State;
  static constexpr int kWords = sizeof(StateWords<State>) / sizeof(u32);

  State state{};
  u32 flags = 0;

  JAXGPU_INLINE bool present() const { return flags & kPresent; }

  // Returns the subtotal of these steps followed by the `later` ones.
  JAXGPU_INLINE Subtotal then(Subtotal later) const { return joined(later).normalised(); }

  JAXGPU_INLINE Subtotal normalised() const { return {StepRules<Op>::normalised(state), flags}; }

  // Does what `then` does, but does not normalise. All the subtotals of a block can be joined
  // first and normalised once.
  JAXGPU_INLINE Subtotal joined(Subtotal later) const {
    const bool restarts = later.flags & kRestarts;
    const State both = later.present() ? combined<Op>(state, later.state) : state;
    return {restarts || !present() ? later.state : both,
            restarts ? later.flags : flags | later.flags};
  }
};

}  // namespace jaxgpu::scan
