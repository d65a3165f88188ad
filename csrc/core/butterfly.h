// A butterfly is a forward DFT of up to a few dozen points held in registers. Its inputs and
// outputs are both in natural order.
//
// Radices 2 and 4 are written out, odd primes use the symmetry of their roots, and every other
// radix splits into two factors, by the Cooley-Tukey or Good-Thomas algorithm. Indices are plain
// loop counters that become constants when the loops are unrolled, which compiles several times
// faster than unrolling through templates.
#pragma once

#include "core/complex.h"
#include "core/roots.h"

namespace jaxgpu {

template <int Radix, class T>
JAXGPU_INLINE void butterfly(Complex<T>* v);

// A Split factors a radix into kFirst x kSecond.
template <int Radix>
struct Split {
  static constexpr int smallest_prime() {
    int p = 2;
    while (Radix % p != 0) ++p;
    return p;
  }
  static constexpr int prime_power() {
    int power = 1;
    while (Radix % (power * smallest_prime()) == 0) power *= smallest_prime();
    return power;
  }
  static constexpr bool kCoprime = prime_power() != Radix;
  static constexpr int kFirst = kCoprime ? prime_power() : Radix % 4 == 0 ? 4 : smallest_prime();
  static constexpr int kSecond = Radix / kFirst;
};

// Returns a * exp(-2 pi i k / N), without multiplying where the root is 1 or -i.
template <int N, class T>
JAXGPU_INLINE Complex<T> rotated(Complex<T> a, int k) {
  if (k == 0) return a;
  if (4 * k == N) return times_minus_i(a);
  const Complex<double> root = unit_root<N>(k);
  return a * Complex<T>{T(root.re), T(root.im)};
}

// Outputs k and P - k share a cosine sum over v[j] + v[P - j] and a sine sum over v[j] - v[P - j].
template <int P, class T>
JAXGPU_INLINE void odd_prime_butterfly(Complex<T>* v) {
  constexpr int kPairs = P / 2;
  const Complex<T> first = v[0];
  Complex<T> sums[kPairs], differences[kPairs];
  JAXGPU_UNROLL
  for (int j = 0; j < kPairs; ++j) {
    sums[j] = v[j + 1] + v[P - 1 - j];
    differences[j] = times_minus_i(v[j + 1] - v[P - 1 - j]);
    v[0] = v[0] + sums[j];
  }
  JAXGPU_UNROLL
  for (int k = 1; k <= kPairs; ++k) {
    Complex<T> even = first + scaled(sums[0], unit_root<P>(k).re);
    Complex<T> odd = scaled(differences[0], -unit_root<P>(k).im);
    JAXGPU_UNROLL
    for (int j = 1; j < kPairs; ++j) {
      const Complex<double> root = unit_root<P>((j + 1) * k % P);
      even = even + scaled(sums[j], root.re);
      odd = odd + scaled(differences[j], -root.im);
    }
    v[k] = even + odd;
    v[P - k] = even - odd;
  }
}

// Uses the Good-Thomas algorithm, whose index maps need no twiddles, where the two factors are
// coprime, and the Cooley-Tukey algorithm elsewhere.
template <int Radix, class T>
JAXGPU_INLINE void composite_butterfly(Complex<T>* v) {
  constexpr int A = Split<Radix>::kFirst, B = Split<Radix>::kSecond;
  constexpr bool kCoprime = Split<Radix>::kCoprime;
  Complex<T> grid[A][B];
  JAXGPU_UNROLL
  for (int b = 0; b < B; ++b) {
    Complex<T> column[A];
    JAXGPU_UNROLL
    for (int a = 0; a < A; ++a) column[a] = v[(B * a + (kCoprime ? A : 1) * b) % Radix];
    butterfly<A>(column);
    JAXGPU_UNROLL
    for (int a = 0; a < A; ++a) {
      if constexpr (kCoprime) {
        grid[a][b] = column[a];
      } else {
        grid[a][b] = rotated<Radix>(column[a], a * b);
      }
    }
  }
  JAXGPU_UNROLL
  for (int a = 0; a < A; ++a) butterfly<B>(grid[a]);
  JAXGPU_UNROLL
  for (int k = 0; k < Radix; ++k) v[k] = grid[k % A][kCoprime ? k % B : k / A];
}

template <int Radix, class T>
JAXGPU_INLINE void butterfly([[maybe_unused]] Complex<T>* v) {
  if constexpr (Radix == 2) {
    const Complex<T> first = v[0];
    v[0] = first + v[1];
    v[1] = first - v[1];
  } else if constexpr (Radix == 4) {
    const Complex<T> a = v[0] + v[2], b = v[0] - v[2];
    const Complex<T> c = v[1] + v[3], d = times_minus_i(v[1] - v[3]);
    v[0] = a + c;
    v[1] = b + d;
    v[2] = a - c;
    v[3] = b - d;
  } else if constexpr (Radix > 1) {
    if constexpr (Split<Radix>::kSecond == 1) {
      odd_prime_butterfly<Radix>(v);
    } else {
      composite_butterfly<Radix>(v);
    }
  }
}

}  // namespace jaxgpu
