// This file makes the tables with which a filter's state jumps over many steps at once.
//
// A step takes the state s to A s + B x. In a direct form with a low cut-off, the numbers of a
// state nearly cancel, and the powers of A are so large that a jump would lose even double
// precision. So jumps are made in the basis of each section's *lattice form*, in which no stable
// section's state grows. For a biquad with complex poles, that is the coupled form up to a scale.
// Unlike the coupled form, it also exists for real and repeated poles, and for any order.
//
// The basis comes from the Schur-Cohn recursion. It and the first power are computed in
// double-double, and then rounded. A block takes one filter.
#pragma once

#include "cuda/filter/cascade.cuh"
#include "cuda/filter/fragments.cuh"

namespace jaxgpu::filter {

// These are one filter's tables, for chunks of Steps. States are padded to whole octets.
template <class Filter, int Steps>
struct Tables {
  using C = typename Filter::Coefficient;
  static constexpr int kOctets = (Filter::kStates + 7) / 8, kPadded = 8 * kOctets;

  C* data;

  // These are the states that a sample of 1 at each step leaves after the chunk, in the order in
  // which a warp's products take them.
  JAXGPU_INLINE C* responses() const { return data; }
  JAXGPU_INLINE C* to_lattice() const { return jump(-2); }
  JAXGPU_INLINE C* from_lattice() const { return jump(-1); }
  // This matrix takes a state over 2^level chunks of zeros.
  JAXGPU_INLINE C* jump(int level) const {
    return data + (Steps + (2 + level) * kPadded) * kPadded;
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

template <bool Precise, class Wide>
JAXGPU_INLINE auto kept(Wide x) {
  if constexpr (Precise) {
    return x;
  } else {
    return rounded(x);
  }
}

// Shared memory holds three matrices, column by column, each with a column more than it has rows.
// The last of them later makes way for the responses. A power's error grows with its steps, which
// only a Precise result would show, so otherwise the powers are squared in double precision.
template <class Filter, int Steps, int Threads, bool Precise, class Given>
JAXGPU_INLINE void make_tables(Given filters, typename Filter::Coefficient* all, i64 stride,
                               i64 levels) {
  using C = typename Filter::Coefficient;
  using Wide = decltype(extended(C{}));
  constexpr int kStates = Filter::kStates, kOrder = Filter::kOrder, kSize = kStates * kStates;
  const int thread = thread_index();
  const Tables<Filter, Steps> tables{all + block_index() * stride};
  const Filter filter(filters, block_index());
  Wide *to = shared_memory<Wide>(), *spare = to + kSize + kStates, *from = spare + kSize + kStates;

  const auto for_each = [&](int count, auto visit) {
    JAXGPU_NO_UNROLL
    for (int i = thread; i < count; i += Threads) visit(i, i % kStates, i / kStates);
  };
  const auto product = [](const auto* left, const auto* right, int row, int column) {
    auto sum = decltype(normalised(*left)){};
    JAXGPU_UNROLL_4
    for (int j = 0; j < kStates; ++j) {
      sum = multiply_add(left[j * kStates + row], right[column * kStates + j], sum);
    }
    return normalised(sum);
  };
  const auto save = [&](C* table, const auto* matrix) {
    constexpr int kPadded = Tables<Filter, Steps>::kPadded;
    JAXGPU_NO_UNROLL
    for (int i = thread; i < kPadded * kPadded; i += Threads) {
      const int row = i / kPadded, column = i % kPadded;
      table[i] = larger(row, column) < kStates ? rounded(matrix[column * kStates + row]) : C{};
    }
  };
  // The transposed cascade's basis is the lattice's rows, and the other's is their inverse
  // transpose.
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
    C feedback[kOrder];
    JAXGPU_UNROLL
    for (int i = 0; i < kStates; ++i) {
      if (i < kOrder || i / kOrder == thread)
        feedback[i % kOrder] = filter.feedback[i / kOrder][i % kOrder];
    }
    lattice_rows(feedback, spare + first, [&](int row, int column) -> Wide& {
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
  save(tables.to_lattice(), to);
  save(tables.from_lattice(), from);
  block_barrier();

  // One step from each state of the basis gives a column of A, and one from rest gives B.
  if (thread <= kStates) {
    Wide* const state = from + thread * kStates;
    filter.step(state, extended(convert<C>(double(thread == kStates))));
    JAXGPU_NO_UNROLL
    for (int j = 0; j < kStates; ++j) state[j] = normalised(state[j]);
  }
  block_barrier();
  using Power = decltype(kept<Precise>(Wide{}));
  Power *power = reinterpret_cast<Power*>(spare), *next = reinterpret_cast<Power*>(to);
  for_each(kSize + kStates, [&](int i, int row, int column) {
    power[i] = kept<Precise>(product(to, from, row, column));
  });
  block_barrier();

  // Each round doubles the steps of the power, and at first the responses that are known.
  C* const responses = reinterpret_cast<C*>(from);
  if (thread < kStates) responses[thread] = rounded(power[kSize + thread]);
  JAXGPU_NO_UNROLL
  for (int known = 1, level = 0; level < levels; known < Steps ? known *= 2 : ++level) {
    block_barrier();
    for_each(kSize + (known < Steps ? known * kStates : 0), [&](int i, int row, int column) {
      if (i < kSize) {
        next[i] = product(power, power, row, column);
        return;
      }
      C sum{};
      JAXGPU_UNROLL_4
      for (int j = 0; j < kStates; ++j) {
        const C earlier = responses[(column - kStates) * kStates + j];
        sum = multiply_add(rounded(power[j * kStates + row]), earlier, sum);
      }
      responses[known * kStates + i - kSize] = normalised(sum);
    });
    if (known == Steps) save(tables.jump(level), power);
    Power* const spent = power;
    power = next;
    next = spent;
  }
  // Product j of a quad's lane k takes step 16 (j / 4) + 4 k + j % 4.
  JAXGPU_UNROLL_4
  for (int i = thread; i < Steps * tables.kPadded; i += Threads) {
    const int j = i / kWarpSize / tables.kOctets, row = i / kQuad % tables.kPadded;
    const int step = (j / kQuad * kQuad + i % kQuad) * kQuad + j % kQuad;
    tables.responses()[i] = row < kStates ? responses[(Steps - 1 - step) * kStates + row] : C{};
  }
}

// The first `count` blocks each make a filter's tables. The others meanwhile set the scan's tree to
// zeros, which saves the launch that would do only that.
template <class Filter, int Steps, int Threads, bool Precise, class Given>
JAXGPU_INLINE void prepare(Given filters, i64 count, typename Filter::Coefficient* tables,
                           i64 stride, i64 levels, u64* tree, i64 words, int words_each) {
  if (block_index() < count) {
    return make_tables<Filter, Steps, Threads, Precise>(filters, tables, stride, levels);
  }
  const i64 first = (block_index() - count) * words_each;
  for (int i = thread_index(); i < words_each && first + i < words; i += Threads)
    tree[first + i] = 0;
}

}  // namespace jaxgpu::filter
