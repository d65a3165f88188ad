// What the schedules combine: some consecutive steps of a line, which may be none.
#pragma once

#include "core/types.h"

namespace jaxgpu::scan {

constexpr u32 kPresent = 1;   // a run has a state
constexpr u32 kRestarts = 2;  // it forgets all that came before it

// A state in the form in which it passes between threads.
template <class State>
struct Words {
  u32 at[(sizeof(State) + 3) / 4] = {};

  Words() = default;
  JAXGPU_INLINE explicit Words(State state) { memcpy(at, &state, sizeof state); }

  JAXGPU_INLINE State state() const {
    State result;
    memcpy(&result, at, sizeof result);
    return result;
  }
};

template <class Op, class State>
JAXGPU_NO_INLINE State combine_apart(State earlier, State later) {
  return Op::combine(earlier, later);
}

// A kernel of tiles combines in a dozen places, and would be slow to compile with a copy of a
// costly operator in each.
template <class Op, class State>
JAXGPU_INLINE State combined(State earlier, State later) {
  if constexpr (Op::kCost > 400) {
    return combine_apart<Op>(earlier, later);
  } else {
    return Op::combine(earlier, later);
  }
}

// This gives any operator an identity, and makes resets and the starts of lines ordinary values.
template <class Op>
struct Run {
  using State = typename Op::State;
  static constexpr int kWords = sizeof(Words<State>) / sizeof(u32);

  State state{};
  u32 flags = 0;

  JAXGPU_INLINE bool present() const { return flags & kPresent; }

  JAXGPU_INLINE Run then(Run later) const {
    const bool restarts = later.flags & kRestarts;
    const State both = later.present() ? combined<Op>(state, later.state) : state;
    return {restarts || !present() ? later.state : both,
            restarts ? later.flags : flags | later.flags};
  }
};

}  // namespace jaxgpu::scan
