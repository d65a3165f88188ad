// This file has the butterflies of core/butterfly.h in the order that suits few registers. Each
// point is read just before its first use, and each result is written as soon as it is known. With
// 16 registers, an array of all the points would go to the stack and back several times.
#pragma once

#include "core/butterfly.h"
#include "cpu/lanes.h"

namespace jaxgpu::cpu::fft {

// Makes the compiler compute a value once. It would otherwise load it again for each use, and the
// butterflies would be limited by their loads.
template <class T>
JAXGPU_INLINE Complex<Lanes<T>> in_registers(Complex<Lanes<T>> z) {
#if defined(__AVX2__) && !defined(JAXGPU_VECTOR_BYTES)
  asm("" : "+v"(z.re.v));
  asm("" : "+v"(z.im.v));
#endif
  return z;
}

// Returns the bin of the Good-Thomas algorithm that is 1 modulo a and 0 modulo b.
constexpr int unit_bin(int a, int b) {
  int bin = 0;
  while (bin % a != 1) bin += b;
  return bin;
}

// `get(r)` returns point r. `put(k, part, value)` takes the real part of bin k, or with a `part` of
// 1 its imaginary part. Every point is read before any result is written.
template <int Radix, class T, class Get, class Put>
JAXGPU_INLINE void streamed_butterfly(Get get, Put put) {
  using V = Lanes<T>;
  if constexpr (Radix == 2 || Radix == 4) {
    Complex<V> v[Radix];
    JAXGPU_UNROLL
    for (int r = 0; r < Radix; ++r) v[r] = get(r);
    butterfly<Radix>(v);
    JAXGPU_UNROLL
    for (int k = 0; k < Radix; ++k) put(k, 0, v[k].re), put(k, 1, v[k].im);
  } else if constexpr (Split<Radix>::kSecond == 1) {
    // The results' real parts need only half of these terms, and their imaginary parts the rest.
    constexpr int kPairs = Radix / 2;
    V sums[2][kPairs], differences[2][kPairs];
    JAXGPU_UNROLL
    for (int j = 0; j < kPairs; ++j) {
      const Complex<V> low = get(j + 1), high = get(Radix - 1 - j);
      sums[0][j] = low.re + high.re, differences[0][j] = low.im - high.im;
      sums[1][j] = low.im + high.im, differences[1][j] = high.re - low.re;
    }
    const Complex<V> point_zero = get(0);
    JAXGPU_UNROLL
    for (int part = 0; part < 2; ++part) {
      const V first = part ? point_zero.im : point_zero.re;
      V total = first;
      JAXGPU_UNROLL
      for (int j = 0; j < kPairs; ++j) total = total + sums[part][j];
      put(0, part, total);
      JAXGPU_UNROLL
      for (int k = 1; k <= kPairs; ++k) {
        V even = first + scaled(sums[part][0], unit_root<Radix>(k).re);
        V odd = scaled(differences[part][0], -unit_root<Radix>(k).im);
        JAXGPU_UNROLL
        for (int j = 1; j < kPairs; ++j) {
          const Complex<double> root = unit_root<Radix>((j + 1) * k % Radix);
          even = even + scaled(sums[part][j], root.re);
          odd = odd + scaled(differences[part][j], -root.im);
        }
        put(k, part, even + odd);
        put(Radix - k, part, even - odd);
      }
    }
  } else {
    constexpr int A = Split<Radix>::kFirst, B = Split<Radix>::kSecond;
    constexpr bool kCoprime = Split<Radix>::kCoprime;
    // Result b of row a is bin `a * kPerRow + b * kPerColumn`, modulo the radix.
    constexpr int kPerRow = kCoprime ? unit_bin(A, B) : 1;
    constexpr int kPerColumn = kCoprime ? unit_bin(B, A) : A;
    V grid[A][B][2];
    JAXGPU_UNROLL
    for (int b = 0; b < B; ++b) {
      streamed_butterfly<A, T>([&](int a) { return get((B * a + (kCoprime ? A : 1) * b) % Radix); },
                               [&](int a, int part, V value) { grid[a][b][part] = value; });
    }
    JAXGPU_UNROLL
    for (int a = 0; a < A; ++a) {
      streamed_butterfly<B, T>(
          [&](int b) {
            return rotated<Radix>(Complex<V>{grid[a][b][0], grid[a][b][1]}, kCoprime ? 0 : a * b);
          },
          [&](int b, int part, V value) {
            put((a * kPerRow + b * kPerColumn) % Radix, part, value);
          });
    }
  }
}

// Strided finds the points of one butterfly. It hides its stride from the optimiser, which would
// otherwise keep the offset of every point across butterflies, and spill them to the stack.
template <class T>
class Strided {
 public:
  JAXGPU_INLINE Strided(T* first, i64 stride) : first_(first), bytes_(stride * i64(sizeof(T))) {
    asm volatile("" : "+r"(bytes_));
  }
  JAXGPU_INLINE T* operator[](int point) const {
    using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;
    return reinterpret_cast<T*>(reinterpret_cast<Byte*>(first_) + point * bytes_);
  }

 private:
  T* first_;
  i64 bytes_;
};

}  // namespace jaxgpu::cpu::fft
