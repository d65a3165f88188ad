// This file applies a recurrence's initial states and extracts its last states. OperatorTable, in
// operator_table.h, describes each function.
#pragma once

#include "cpu/scan/associative.h"

namespace jaxgpu::cpu::scan {

template <class N>
struct RecurrenceBoundaries {
  using Associative = AssociativeLoops<Affine, N>;

  template <class Loops>
  static void from_initial(StridedView states, i64 width, const Permutation* spread,
                           void* partials) {
    for (i64 vector = 0; vector * Associative::kLanes < width; ++vector) {
      auto state = VectorMemory<N>::load(states.at(0, Associative::column_of(vector, width)));
      if (spread) state = permuted(state, *spread);
      static_cast<typename Loops::Partial*>(partials)[vector] = Loops::starting_from(state);
    }
  }

  static void add_initial(const BoundarySteps& steps) {
    for_each(steps, [](bool transposed, N gate, bool reset, N& term, N& state) {
      if (transposed) {
        term = plus(state, term);
      } else if (!reset) {
        term = Affine<N>::combine({N{}, state}, {gate, term}).term;
      }
    });
  }

  static void write_last(const BoundarySteps& steps) {
    for_each(steps, [](bool transposed, N gate, bool reset, N& result, N& state) {
      state = !transposed ? result : reset ? N{} : times(gate, result);
    });
  }

 private:
  template <class Visit>
  static JAXGPU_INLINE void for_each(const BoundarySteps steps, Visit visit) {
    for (i64 slice = 0; slice < steps.slices; ++slice) {
      for (i64 column = 0; column < steps.width; ++column) {
        const auto number = [&](StridedView view) {
          return reinterpret_cast<N*>(view.at(slice, column));
        };
        const auto* reset =
            reinterpret_cast<typename Associative::Flag*>(steps.resets.at(slice, column));
        visit(steps.transposed, steps.gates.start ? *number(steps.gates) : N{}, reset && *reset,
              *number(steps.terms), *number(steps.states));
      }
    }
  }
};

}  // namespace jaxgpu::cpu::scan
