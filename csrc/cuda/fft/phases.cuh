// Load adapters that compute roots of unity of a large order instead of reading an array of them.
#pragma once

#include "core/complex.h"
#include "cuda/fft/lines.cuh"

namespace jaxgpu::fft {

// exp(-2 pi i index / order) from two tables of about sqrt(order) entries. The first 2^bits entries
// are fine steps, stored less one so that their rounding error is negligible; coarse steps follow.
template <class T>
struct Roots {
  const Complex<T>* table;
  i64 bits;

  JAXGPU_INLINE Complex<T> operator[](u64 index) const {
    const u64 fine_count = u64(1) << bits;
    const Complex<T> coarse = table[fine_count + (index >> bits)];
    return coarse + coarse * table[index & (fine_count - 1)];
  }
};
template <class T>
Roots(const Complex<T>*, i64) -> Roots<T>;

// The twiddle between two passes, for lines placed by Strided{points, stride}.
// `roots` has order points * stride.
template <class T>
struct Twiddle {
  Roots<T> roots;
  i64 stride;

  JAXGPU_INLINE Complex<T> load(const Line& line, int k) const {
    return roots[u64(line.part) % u64(stride) * u64(k)];
  }
};
template <class T>
Twiddle(Roots<T>, i64) -> Twiddle<T>;

// Bluestein's chirp exp(-pi i j^2 / n) at position j. `roots` has order 2 n. Positions stay below
// 2^32, so the square is exact.
template <class T>
struct Chirp {
  Roots<T> roots;
  i64 n;
  Strided placement;

  JAXGPU_INLINE Complex<T> at(i64 j) const { return roots[u64(j) * u64(j) % u64(2 * n)]; }
  JAXGPU_INLINE Complex<T> load(const Line& line, int k) const {
    return at(placement.position(line, k));
  }
};
template <class T>
Chirp(Roots<T>, i64, Strided) -> Chirp<T>;

// Bluestein's filter: the conjugate chirp for -n < j < n, wrapped around an axis of `length`.
template <class T>
struct ChirpFilter {
  Chirp<T> chirp;
  i64 length;

  JAXGPU_INLINE Complex<T> load(const Line& line, int k) const {
    const i64 position = chirp.placement.position(line, k);
    const i64 j = smaller(position, length - position);
    return j < chirp.n ? conjugate(chirp.at(j)) : Complex<T>{};
  }
};
template <class T>
ChirpFilter(Chirp<T>, i64) -> ChirpFilter<T>;

}  // namespace jaxgpu::fft
