// The adapter for an operator that was compiled from a user's function.
//
// Its State has an array of numbers for each input. An input's elements are packs of as many.
#pragma once

#include "core/complex_scalars.h"
#include "cuda/scan/arrays.cuh"
#include "cuda/scan/run.cuh"

namespace jaxgpu::scan {

// `Numbers` points to a member of the state. `Y` is Absent if that result is not wanted.
template <auto Numbers, class X, class Y>
struct Member {
  X x;
  Y y;

  template <class State>
  JAXGPU_INLINE void get(int slot, State& state) const {
    copy(state.*Numbers, x.at(slot).at);
  }

  template <class State>
  JAXGPU_INLINE void put([[maybe_unused]] int slot, [[maybe_unused]] const State& state) const {
    if constexpr (Y::kExists) {
      typename Y::Element element;
      copy(element.at, state.*Numbers);
      y.put(slot, element);
    }
  }

  template <class To, class From, int Count>
  static JAXGPU_INLINE void copy(To (&to)[Count], const From (&from)[Count]) {
    JAXGPU_UNROLL
    for (int i = 0; i < Count; ++i) to[i] = convert<To>(from[i]);
  }
};

template <class Op, class... Members>
struct Compiled : Members... {
  using Operator = Op;
  using State = typename Op::State;
  struct Step {
    State state;
    static constexpr bool reset = false;
  };

  template <class F>
  JAXGPU_INLINE void for_each_input(F f) {
    (f(static_cast<Members&>(*this).x), ...);
  }
  template <class F>
  JAXGPU_INLINE void for_each_output(F f) const {
    (f(static_cast<const Members&>(*this).y), ...);
  }
  JAXGPU_INLINE Run<Op> opening(Line) { return {State{}, kRestarts}; }
  JAXGPU_INLINE Step read(int slot) const {
    Step step;
    (Members::get(slot, step.state), ...);
    return step;
  }
  JAXGPU_INLINE State state(Step step) const { return step.state; }
  JAXGPU_INLINE void write(int slot, Step, Run<Op>, State after) const {
    (Members::put(slot, after), ...);
  }
  JAXGPU_INLINE void close(Line, State) const {}
};

}  // namespace jaxgpu::scan
