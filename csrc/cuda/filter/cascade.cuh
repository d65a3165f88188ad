// This file defines a cascade of filter sections, and one step of it.
//
// A section is in transposed direct form II, as in SciPy. Cotangents go through the transposed
// cascade, which has the sections in the opposite order and in direct form II.
#pragma once

#include "cuda/filter/arithmetic.cuh"

namespace jaxgpu::filter {

// Numbers are an array of T. Its buffer may have another type, and it is null if it is absent.
template <class T>
struct Numbers {
  const void* data;

  JAXGPU_INLINE explicit operator bool() const { return data != nullptr; }
  JAXGPU_INLINE T* at(i64 index) const { return static_cast<T*>(const_cast<void*>(data)) + index; }
};

// Filters say where the coefficients of each line's filter are. A launch takes some of the
// `sections` of each filter, from the `first` on.
template <class B, class A>
struct Filters {
  Numbers<B> b;
  Numbers<A> a;
  int sections, first;
  // This many consecutive lines share a filter. It is 0 if all of them do.
  i64 lines_each;

  JAXGPU_INLINE i64 of_line(i64 line) const { return lines_each ? line / lines_each : 0; }
};

template <class B, class A>
Filters(Numbers<B>, Numbers<A>, int, int, i64) -> Filters<B, A>;

// The coefficients are of type C, and the signal and the state of type V.
template <class C, class V, int Sections, int Order, bool Transposed>
struct Cascade {
  using Coefficient = C;
  using Value = V;
  static constexpr int kSections = Sections, kOrder = Order, kStates = Sections * Order;
  static constexpr bool kTransposed = Transposed;

  struct alignas(kStates % 2 ? sizeof(V) : 16) State {
    V at[kStates];
  };

  // These are over a[0]. `feedback` is minus the rest of the denominator.
  C b[Sections][Order + 1], feedback[Sections][Order];

  template <class Given>
  JAXGPU_INLINE Cascade(const Given& filters, i64 filter) {
    const i64 start = (filter * filters.sections + filters.first) * (Order + 1);
    C leading[Sections];
    JAXGPU_UNROLL
    for (int i = 0; i < Sections * (Order + 1); ++i) {
      const int k = i / (Order + 1), j = i % (Order + 1);
      const C a = convert<C>(*filters.a.at(start + i));
      b[k][j] = convert<C>(*filters.b.at(start + i));
      j == 0 ? leading[k] = a : feedback[k][j - 1] = negated(a);
    }
    JAXGPU_UNROLL
    for (int k = 0; k < Sections; ++k) {
      if (is_zero(leading[k] - convert<C>(1.0))) continue;
      JAXGPU_UNROLL
      for (C& each : b[k]) each = divided(each, leading[k]);
      JAXGPU_UNROLL
      for (C& each : feedback[k]) each = divided(each, leading[k]);
    }
  }

  // Takes one sample through section k, whose state is at `z`, and returns the section's output.
  template <class N>
  JAXGPU_INLINE N forward(int k, N* z, N x) const {
    const N y = multiply_add(b[k][0], x, z[0]);
    JAXGPU_UNROLL
    for (int j = 0; j < Order; ++j) {
      const N later = j + 1 < Order ? z[j + 1] : N{};
      z[j] = multiply_add(feedback[k][j], y, multiply_add(b[k][j + 1], x, later));
    }
    return y;
  }

  // This is the transpose of `forward`. The state holds the last outputs of the section's poles.
  template <class N>
  JAXGPU_INLINE N backward(int k, N* z, N x) const {
    N y{};
    JAXGPU_UNROLL
    for (int j = Order - 1; j >= 0; --j) {
      x = multiply_add(feedback[k][j], z[j], x);
      y = multiply_add(b[k][j + 1], z[j], y);
      if (j + 1 < Order) z[j + 1] = z[j];
    }
    z[0] = x;
    return multiply_add(b[k][0], x, y);
  }

  template <class N>
  JAXGPU_INLINE N step(N* state, N x) const {
    JAXGPU_UNROLL
    for (int i = 0; i < Sections; ++i) {
      const int k = Transposed ? Sections - 1 - i : i;
      x = Transposed ? backward(k, state + k * Order, x) : forward(k, state + k * Order, x);
    }
    return x;
  }
};

}  // namespace jaxgpu::filter
