// This file has the loops that take one vector of channels through a tile.
//
// A section is in transposed direct form II, with its output substituted into its state's update:
//
//   y = b[0] x + z[0]      z[i] <- z[i + 1] + c[i] x + f[i] z[0]
//
// The *feed* c[i] is b[i + 1] - a[i + 1] b[0], and the *feedback* f[i] is -a[i + 1]. That takes as
// many operations as the usual form, but the next step does not wait for y. The transpose takes the
// cotangent g of y to that of x, and is in direct form II:
//
//   d_x = b[0] g + sum of c[i] z[i]      z <- (g + sum of f[i] z[i], z[0], z[1], ...)
#pragma once

#include "cpu/lanes.h"

namespace jaxgpu::cpu::scan::filter {

// A section's coefficients, and the sums that give their cotangents, lie in this order.
constexpr i64 kDirect = 0;
constexpr i64 feed(i64 i) { return 2 * i + 1; }
constexpr i64 feedback(i64 i) { return 2 * i + 2; }
constexpr i64 coefficient_count(i64 order) { return 2 * order + 1; }

// A Pass holds the arguments of a loop. Each pointer is to aligned vectors.
struct Pass {
  const double* coefficients;
  double* state;
  i64 order;
  // The loop visits `steps` vectors of each tile. It starts at vector `first`, and moves by
  // `direction`, which is 1 or -1.
  i64 first, direction, steps;
  // These two tiles may be the same.
  const double* from;
  double* to;
  // Only a gradient's loop uses the section's input and output, and adds to its sums.
  const double *x, *y;
  double* sums;
};

using Loop = void (*)(const Pass&);

// A RealFactor has a real number for each lane of a vector V.
template <class V>
struct RealFactor {
  using Value = V;
  V value;

  JAXGPU_INLINE V added_to(V sum, V x) const { return sum + value * x; }
  JAXGPU_INLINE void accumulate(V u, V x) { value += u * x; }
};

// A ComplexFactor multiplies vectors whose lanes are real and imaginary parts in turn. A number
// p + qi is (p, p) in `straight` and (-q, q) in `crossed`. A sum of products instead keeps its four
// real products apart.
template <class V>
struct ComplexFactor {
  using Value = V;
  V straight, crossed;

  JAXGPU_INLINE V added_to(V sum, V x) const { return sum + straight * x + crossed * exchanged(x); }
  JAXGPU_INLINE void accumulate(V u, V x) { straight += u * x, crossed += u * exchanged(x); }

 private:
  struct Neighbours {
    static constexpr int source(int i, int) { return i ^ 1; }
  };
  static JAXGPU_INLINE V exchanged(V x) {
    return shuffled<Neighbours>(x, x, std::make_integer_sequence<int, sizeof(V) / 8>{});
  }
};

// Takes one section through a step, and returns its output.
template <int Order, class F, class V>
JAXGPU_INLINE V step_forward(const F* c, V* z, V x) {
  const V first = z[0];
  JAXGPU_UNROLL
  for (int i = 0; i < Order; ++i) {
    z[i] = c[feedback(i)].added_to(c[feed(i)].added_to(i + 1 < Order ? z[i + 1] : V{}, x), first);
  }
  return c[kDirect].added_to(first, x);
}

// Takes one section's transpose through a step, and returns its output. The newest state comes last
// in each sum, so that the next step waits for one operation only.
template <int Order, class F, class V>
JAXGPU_INLINE V step_backward(const F* c, V* z, V g) {
  V fed{}, first = g;
  JAXGPU_UNROLL
  for (int i = Order - 1; i >= 0; --i) {
    fed = c[feed(i)].added_to(fed, z[i]);
    first = c[feedback(i)].added_to(first, z[i]);
    z[i] = i > 0 ? z[i - 1] : first;
  }
  return c[kDirect].added_to(fed, g);
}

// Runs a few short sections, whose states stay in registers.
template <class F, bool Transposed, int Order, int Sections>
void run_short(const Pass& pass) {
  using V = typename F::Value;
  constexpr int kStates = Sections * Order, kFactors = Sections * coefficient_count(Order);
  F c[kFactors];
  JAXGPU_UNROLL
  for (int i = 0; i < kFactors; ++i) c[i] = reinterpret_cast<const F*>(pass.coefficients)[i];
  const V* from = reinterpret_cast<const V*>(pass.from);
  V *to = reinterpret_cast<V*>(pass.to), *state = reinterpret_cast<V*>(pass.state), z[kStates];
  JAXGPU_UNROLL
  for (int i = 0; i < kStates; ++i) z[i] = state[i];
  const i64 direction = pass.direction, end = pass.first + pass.steps * direction;
  for (i64 n = pass.first; n != end; n += direction) {
    V x = from[n];
    JAXGPU_UNROLL
    for (int j = 0; j < Sections; ++j) {
      const int k = Transposed ? Sections - 1 - j : j;
      if constexpr (Transposed) {
        x = step_backward<Order>(c + k * coefficient_count(Order), z + k * Order, x);
      } else {
        x = step_forward<Order>(c + k * coefficient_count(Order), z + k * Order, x);
      }
    }
    to[n] = x;
  }
  JAXGPU_UNROLL
  for (int i = 0; i < kStates; ++i) state[i] = z[i];
}

// Runs one section of any order, whose state stays in memory.
template <class F, bool Transposed>
void run_long(const Pass& pass) {
  using V = typename F::Value;
  const F* c = reinterpret_cast<const F*>(pass.coefficients);
  const V* from = reinterpret_cast<const V*>(pass.from);
  V *to = reinterpret_cast<V*>(pass.to), *z = reinterpret_cast<V*>(pass.state);
  const i64 last = pass.order - 1, direction = pass.direction;
  for (i64 n = pass.first, end = n + pass.steps * direction; n != end; n += direction) {
    const V x = from[n];
    if constexpr (Transposed) {
      // Each sum has two halves, which do not wait for each other.
      V fed[2] = {}, first[2] = {x, V{}};
      const auto take = [&](i64 i, int half) {
        fed[half] = c[feed(i)].added_to(fed[half], z[i]);
        first[half] = c[feedback(i)].added_to(first[half], z[i]);
      };
      i64 i = last;
      for (; i > 1; i -= 2) take(i, 0), take(i - 1, 1), z[i] = z[i - 1], z[i - 1] = z[i - 2];
      if (i == 1) take(1, 1), z[1] = z[0];
      take(0, 0);
      z[0] = first[0] + first[1];
      to[n] = c[kDirect].added_to(fed[0] + fed[1], x);
    } else {
      const V first = z[0];
      for (i64 i = 0; i < last; ++i) {
        z[i] = c[feedback(i)].added_to(c[feed(i)].added_to(z[i + 1], x), first);
      }
      z[last] = c[feedback(last)].added_to(c[feed(last)].added_to(V{}, x), first);
      to[n] = c[kDirect].added_to(first, x);
    }
  }
}

// Runs one section's transpose, and adds to the cotangents of b[0], b[i + 1] and -a[i + 1]. Their
// sums lie where the direct coefficient, the feeds and the feedbacks do.
template <class F, int Order>
void run_gradient(const Pass& pass) {
  using V = typename F::Value;
  constexpr int kSums = coefficient_count(Order);
  const F* c = reinterpret_cast<const F*>(pass.coefficients);
  const V *from = reinterpret_cast<const V*>(pass.from), *xs = reinterpret_cast<const V*>(pass.x),
          *ys = reinterpret_cast<const V*>(pass.y);
  V *to = reinterpret_cast<V*>(pass.to), *state = reinterpret_cast<V*>(pass.state), z[Order];
  F *totals = reinterpret_cast<F*>(pass.sums), sums[kSums];
  JAXGPU_UNROLL
  for (int i = 0; i < kSums; ++i) sums[i] = totals[i];
  JAXGPU_UNROLL
  for (int i = 0; i < Order; ++i) z[i] = state[i];
  const i64 direction = pass.direction, end = pass.first + pass.steps * direction;
  for (i64 n = pass.first; n != end; n += direction) {
    const V x = xs[n], y = ys[n];
    JAXGPU_UNROLL
    for (int i = 0; i < Order; ++i) {
      sums[feed(i)].accumulate(z[i], x);
      sums[feedback(i)].accumulate(z[i], y);
    }
    to[n] = step_backward<Order>(c, z, from[n]);
    sums[kDirect].accumulate(z[0], x);
  }
  JAXGPU_UNROLL
  for (int i = 0; i < kSums; ++i) totals[i] = sums[i];
  JAXGPU_UNROLL
  for (int i = 0; i < Order; ++i) state[i] = z[i];
}

// Loops holds the loops for one order, one kind of coefficient and one width of vector.
struct Loops {
  static constexpr int kMostSections = 4;
  // A pass takes at most this many sections. The loops for k sections have the index k - 1.
  i64 sections;
  Loop forward[kMostSections], backward[kMostSections], gradient;
};

template <class F, int Order, int... K>
Loops short_loops(std::integer_sequence<int, K...>) {
  Loops loops{sizeof...(K),
              {run_short<F, false, Order, K + 1>...},
              {run_short<F, true, Order, K + 1>...},
              nullptr};
  if constexpr (Order <= 2) loops.gradient = run_gradient<F, Order>;
  return loops;
}

// Orders up to `Order` have loops of their own, and a pass takes up to `Biquads` of order 2.
template <class F, int Order, int Biquads>
Loops loops_up_to(i64 order) {
  if constexpr (Order == 0) {
    return {1, {run_long<F, false>}, {run_long<F, true>}, nullptr};
  } else {
    if (order != Order) return loops_up_to<F, Order - 1, Biquads>(order);
    return short_loops<F, Order>(std::make_integer_sequence<int, Order == 2 ? Biquads : 1>{});
  }
}

// A complex section has enough arithmetic to hide its own latency, so it needs fewer loops.
template <int Bytes>
Loops loops_for(i64 order, bool is_complex) {
  using V = Vector<double, Bytes>;
  return is_complex ? loops_up_to<ComplexFactor<V>, 2, 1>(order)
                    : loops_up_to<RealFactor<V>, 8, Loops::kMostSections>(order);
}

}  // namespace jaxgpu::cpu::scan::filter
