// This file has the adapter for an operator that was compiled from a user's function. adapters.cuh
// describes an adapter's members.
//
// The operator's State has one field for each input, and a field is an array of numbers. The
// elements of that input are Packs of as many numbers.
#pragma once

#include "cuda/scan/arrays.cuh"
#include "cuda/scan/combine_arithmetic.cuh"
#include "cuda/scan/subtotal.cuh"

namespace jaxgpu::scan {

// FieldArrays holds the input and the output of the state's member `Field`. `Y` is AbsentArray if
// that result is not wanted.
template <auto Field, class X, class Y>
struct FieldArrays {
  X x;
  Y y;

  template <class State>
  JAXGPU_INLINE void get(int slot, State& state) const {
    copy(state.*Field, x.at(slot).at);
  }

  template <class State>
  JAXGPU_INLINE void put([[maybe_unused]] int slot, [[maybe_unused]] const State& state) const {
    if constexpr (Y::kExists) {
      typename Y::Element element;
      copy(element.at, state.*Field);
      y.put(slot, element);
    }
  }

  template <class To, class From, int Count>
  static JAXGPU_INLINE void copy(To (&to)[Count], const From (&from)[Count]) {
    JAXGPU_UNROLL
    for (int i = 0; i < Count; ++i) to[i] = convert<To>(from[i]);
  }
};

template <class Op, class... Fields>
struct CompiledAdapter : Fields... {
  using Operator = Op;
  using State = typename Op::State;
  struct Step {
    State state;
    static constexpr bool reset = false;
  };

  template <class F>
  JAXGPU_INLINE void for_each_input(F f) {
    (f(static_cast<Fields&>(*this).x), ...);
  }
  template <class F>
  JAXGPU_INLINE void for_each_output(F f) const {
    (f(static_cast<const Fields&>(*this).y), ...);
  }
  JAXGPU_INLINE Subtotal<Op> line_start(LineIndex) { return {State{}, kRestarts}; }
  JAXGPU_INLINE Step read(int slot) const {
    Step step;
    (Fields::get(slot, step.state), ...);
    return step;
  }
  JAXGPU_INLINE State state(Step step) const { return step.state; }
  JAXGPU_INLINE void write(int slot, Step, Subtotal<Op>, State after) const {
    (Fields::put(slot, after), ...);
  }
  JAXGPU_INLINE void finish_line(LineIndex, State) const {}
};

}  // namespace jaxgpu::scan
