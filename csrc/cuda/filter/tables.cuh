// This file makes the tables with which a filter's state jumps over many steps at once.
//
// A step takes the state s to A s + B x. In a direct form with a low cut-off, the numbers of a state
// nearly cancel, and the powers of A are so large that a jump would lose even double precision. So
// jumps are made in the basis of each section's *lattice form*, in which no stable section's state
// grows. For a biquad with complex poles, that is the coupled form up to a scale. Unlike the coupled
// form, it also exists for real and repeated poles, and for any order.
//
// The basis comes from the Schur-Cohn recursion. Everything is computed in double-double, and then
// rounded. A block takes one filter.
#pragma once

#include "cuda/filter/cascade.cuh"
#include "cuda/intrinsics.cuh"

namespace jaxgpu::filter {

// These are one filter's tables, for chunks of Steps. Matrices are stored column by column.
template <class Filter, int Steps>
struct Tables {
  using C = typename Filter::Coefficient;
  static constexpr int kStates = Filter::kStates, kOrder = Filter::kOrder;

  C* data;

  // Column j is the state that a sample of 1 leaves j steps later.
  JAXGPU_INLINE C* responses() const { return data; }
  // These change the basis. Each has a triangular block with a unit diagonal for each section.
  JAXGPU_INLINE C* to_lattice() const { return data + Steps * kStates; }
  JAXGPU_INLINE C* from_lattice() const { return to_lattice() + kStates * kStates; }
  // This matrix takes a state over 2^level chunks of zeros.
  JAXGPU_INLINE C* jump(int level) const { return to_lattice() + (2 + level) * kStates * kStates; }

  static JAXGPU_INLINE typename Filter::State changed(const C* basis, typename Filter::State old) {
    auto state = old;
    JAXGPU_UNROLL
    for (int row = 0; row < kStates; ++row) {
      JAXGPU_UNROLL
      for (int j = 0; j < kOrder; ++j) {
        const int column = row / kOrder * kOrder + j;
        if (Filter::kTransposed ? column >= row : column <= row) continue;
        state.at[row] = multiply_add(basis[column * kStates + row], old.at[column], state.at[row]);
      }
    }
    return state;
  }
};

// Writes the rows of the matrix that takes the last outputs of one section's poles to the lattice's
// uncorrelated *backward prediction errors*. Row m is the reversed polynomial of order m in the
// Schur-Cohn recursion. `entry(row, column)` starts as the identity, and `a` is scratch.
template <int Order, class C, class Wide, class Entry>
JAXGPU_INLINE void lattice_rows(const C (&feedback)[Order], Wide* a, Entry entry) {
  // The recursion divides by zero for poles on the unit circle, so all poles move in a little.
  constexpr double kShrink = 1 - 0x1p-30;
  DoubleDouble scale = extended(-1.0);
  JAXGPU_UNROLL
  for (int j = 0; j < Order; ++j) {
    scale = normalised(times(kShrink, scale));
    a[j] = normalised(times(scale, extended(feedback[j])));
  }
  JAXGPU_NO_UNROLL
  for (int m = Order - 1; m > 0; --m) {
    const Wide minus = negated(a[m]), one = extended(convert<C>(1.0));
    const DoubleDouble gain =
        reciprocal(normalised(real_part(multiply_add(minus, conjugated(a[m]), one))));
    bool is_bounded = true;
    JAXGPU_NO_UNROLL
    for (int j = 0; j < m; ++j) {
      const Wide lower = normalised(multiply_add(minus, conjugated(a[m - 1 - j]), a[j]));
      entry(m, m - 1 - j) = conjugated(normalised(times(gain, lower)));
      const C value = rounded(entry(m, m - 1 - j));
      is_bounded &= real_part(value * conjugated(value)) < double(u64(4) << 2 * smaller(m, 30));
    }
    // No stable polynomial has coefficients past that bound. An unstable section needs no basis.
    JAXGPU_NO_UNROLL
    for (int j = 0; j < m; ++j) {
      if (!is_bounded) entry(m, m - 1 - j) = Wide{};
      a[j] = conjugated(entry(m, m - 1 - j));
    }
  }
}

// Shared memory holds three matrices, each with a column more than it has rows.
template <class Filter, int Steps, int Threads, class Given>
JAXGPU_INLINE void make_tables(Given filters, typename Filter::Coefficient* all, i64 stride,
                               i64 levels) {
  using C = typename Filter::Coefficient;
  using Wide = decltype(extended(C{}));
  constexpr int kStates = Filter::kStates, kOrder = Filter::kOrder, kSize = kStates * kStates;
  const int thread = thread_index();
  const Tables<Filter, Steps> tables{all + block_index() * stride};
  const Filter filter(filters, block_index());
  Wide *to = shared_memory<Wide>(), *from = to + kSize + kStates, *power = from + kSize + kStates;

  const auto for_each = [&](int count, auto visit) {
    JAXGPU_NO_UNROLL
    for (int i = thread; i < count; i += Threads) visit(i, i % kStates, i / kStates);
  };
  const auto product = [&](const Wide* matrix, int row, auto column) {
    Wide sum{};
    JAXGPU_UNROLL_4
    for (int j = 0; j < kStates; ++j) sum = multiply_add(matrix[j * kStates + row], column(j), sum);
    return normalised(sum);
  };
  const auto column_of = [](const Wide* matrix, int column) {
    return [=](int j) { return matrix[column * kStates + j]; };
  };
  // The transposed cascade's basis is the lattice's rows, and the other's is their inverse transpose.
  const auto entry = [&](bool is_inverse, int row, int column) -> Wide& {
    Wide* const matrix = Filter::kTransposed != is_inverse ? to : from;
    return matrix[Filter::kTransposed ? column * kStates + row : row * kStates + column];
  };

  for_each(kSize + kStates, [&](int i, int row, int column) {
    to[i] = from[i] = extended(convert<C>(double(row == column)));
  });
  block_barrier();
  if (thread < Filter::kSections) {
    const int first = thread * kOrder;
    Given own = filters;
    own.first += thread;
    const Cascade<C, C, 1, kOrder, false> section(own, block_index());
    lattice_rows(section.feedback[0], power + first, [&](int row, int column) -> Wide& {
      return entry(false, first + row, first + column);
    });
  }
  block_barrier();
  if (thread < kStates) {
    JAXGPU_NO_UNROLL
    for (int row = thread + 1; row % kOrder != 0; ++row) {
      Wide sum{};
      JAXGPU_NO_UNROLL
      for (int j = thread; j < row; ++j) {
        sum = multiply_add(entry(false, row, j), entry(true, j, thread), sum);
      }
      entry(true, row, thread) = normalised(negated(sum));
    }
  }
  block_barrier();
  for_each(kSize, [&](int i, int, int) {
    tables.to_lattice()[i] = rounded(to[i]);
    tables.from_lattice()[i] = rounded(from[i]);
  });
  block_barrier();

  // One step from each state of the basis gives a column of A, and one from rest gives B.
  if (thread <= kStates) {
    Wide* const state = from + thread * kStates;
    filter.step(state, extended(convert<C>(double(thread == kStates))));
    JAXGPU_NO_UNROLL
    for (int j = 0; j < kStates; ++j) state[j] = normalised(state[j]);
  }
  block_barrier();
  for_each(kSize + kStates, [&](int i, int row, int column) {
    power[i] = product(to, row, column_of(from, column));
    if (column == kStates) tables.responses()[row] = rounded(power[i]);
  });

  // Each round doubles the steps of the power, and the responses that are known.
  Wide* next = to;
  JAXGPU_NO_UNROLL
  for (int known = 1, level = 0; level < levels; known < Steps ? known *= 2 : ++level) {
    block_barrier();
    C* const responses = tables.responses();
    for_each(kSize + (known < Steps ? known * kStates : 0), [&](int i, int row, int column) {
      if (i < kSize) {
        if (known == Steps) tables.jump(level)[i] = rounded(power[i]);
        next[i] = product(power, row, column_of(power, column));
      } else {
        const C* const earlier = responses + (column - kStates) * kStates;
        const Wide later = product(power, row, [&](int j) { return extended(earlier[j]); });
        responses[known * kStates + i - kSize] = rounded(later);
      }
    });
    Wide* const spent = power;
    power = next;
    next = spent;
  }
}

}  // namespace jaxgpu::filter
