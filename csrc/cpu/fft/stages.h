// Forward DFTs of a tile: one line in each lane, so that no butterfly needs a shuffle.
//
// This is decimation in frequency, depth first. A stage of radix R turns n points into R rows of
// n / R in a buffer of its own, each row is transformed in turn, and the last stage writes the
// results in natural order. So the deeper buffers stay in the first cache, and the source may be
// the destination. Rows are padded by a point, as their lengths are often powers of two.
//
// The table has, for each stage in turn: the R roots of unity if R has no butterfly of its own, and
// unless it is the last, the twiddles of legs 1 to R - 1 for each of its butterflies.
#pragma once

#include "core/butterfly.h"
#include "cpu/lanes.h"

namespace jaxgpu::cpu::fft {

constexpr int kLargestButterfly = 16, kLargestRadix = 127;

// Point r of butterfly j has its real part at re[j * next + r * leg].
template <class T>
struct Legs {
  Lanes<T>* re;
  i64 im, leg, next;  // `im` is how far the imaginary part is from the real one
};

template <class T>
JAXGPU_INLINE Complex<Lanes<T>> splat(const T* number) {
  return {Lanes<T>(number[0]), Lanes<T>(number[1])};
}

template <int Radix, bool Twiddled, class T>
JAXGPU_NO_INLINE void stage(const Legs<T>& source, const Legs<T>& target, i64 count,
                            const T* twiddles) {
  Legs<T> from = source, to = target;
  // A last stage reads the rows of a buffer, unless it is also the first, and others write them.
  if constexpr (Twiddled) to.im = 1, to.next = 2;
  for (i64 j = 0; j < count; ++j) {
    Complex<Lanes<T>> v[Radix];
    const Lanes<T>* in = from.re + j * from.next;
    JAXGPU_UNROLL
    for (int r = 0; r < Radix; ++r) v[r] = {in[r * from.leg], in[r * from.leg + from.im]};
    butterfly<Radix>(v);
    Lanes<T>* out = to.re + j * to.next;
    JAXGPU_UNROLL
    for (int r = 0; r < Radix; ++r) {
      if (Twiddled && r > 0) v[r] = v[r] * splat(twiddles + 2 * (j * (Radix - 1) + r - 1));
      out[r * to.leg] = v[r].re;
      out[r * to.leg + to.im] = v[r].im;
    }
  }
}

// odd_prime_butterfly, for a radix that is known only now.
template <class T>
JAXGPU_NO_INLINE void odd_stage(i64 radix, const Legs<T> from, const Legs<T> to, i64 count,
                                const T* roots, const T* twiddles) {
  using Point = Complex<Lanes<T>>;
  const i64 pairs = radix / 2;
  Point sums[kLargestRadix / 2], differences[kLargestRadix / 2];
  for (i64 j = 0; j < count; ++j) {
    const auto get = [&](i64 r) {
      const Lanes<T>* in = from.re + j * from.next + r * from.leg;
      return Point{in[0], in[from.im]};
    };
    const auto put = [&](i64 r, Point v) {
      if (twiddles && r > 0) v = v * splat(twiddles + 2 * (j * (radix - 1) + r - 1));
      Lanes<T>* out = to.re + j * to.next + r * to.leg;
      out[0] = v.re;
      out[to.im] = v.im;
    };
    const Point first = get(0);
    Point total = first;
    for (i64 r = 0; r < pairs; ++r) {
      sums[r] = get(r + 1) + get(radix - 1 - r);
      differences[r] = times_minus_i(get(r + 1) - get(radix - 1 - r));
      total = total + sums[r];
    }
    put(0, total);
    // Two outputs at a time keep enough sums in flight. The last may be done twice.
    for (i64 k = 1; k <= pairs; k += 2) {
      const i64 bins[2] = {k, smaller(k + 1, pairs)};
      Point even[2] = {first, first}, odd[2] = {};
      i64 powers[2] = {};
      for (i64 r = 0; r < pairs; ++r) {
        JAXGPU_UNROLL
        for (int i = 0; i < 2; ++i) {
          powers[i] += bins[i];
          powers[i] -= powers[i] >= radix ? radix : 0;
          const Point root = splat(roots + 2 * powers[i]);
          even[i] = even[i] + Point{sums[r].re * root.re, sums[r].im * root.re};
          odd[i] = odd[i] - Point{differences[r].re * root.im, differences[r].im * root.im};
        }
      }
      JAXGPU_UNROLL
      for (int i = 0; i < 2; ++i) {
        put(bins[i], even[i] + odd[i]);
        put(radix - bins[i], even[i] - odd[i]);
      }
    }
  }
}

template <bool Twiddled, class T>
JAXGPU_INLINE void any_stage(i64 radix, const Legs<T>& from, const Legs<T>& to, i64 count,
                             const T* table) {
  switch (radix) {
    case 2: return stage<2, Twiddled>(from, to, count, table);
    case 3: return stage<3, Twiddled>(from, to, count, table);
    case 4: return stage<4, Twiddled>(from, to, count, table);
    case 5: return stage<5, Twiddled>(from, to, count, table);
    case 6: return stage<6, Twiddled>(from, to, count, table);
    case 7: return stage<7, Twiddled>(from, to, count, table);
    case 8: return stage<8, Twiddled>(from, to, count, table);
    case 9: return stage<9, Twiddled>(from, to, count, table);
    case 10: return stage<10, Twiddled>(from, to, count, table);
    case 11: return stage<11, Twiddled>(from, to, count, table);
    case 12: return stage<12, Twiddled>(from, to, count, table);
    case 13: return stage<13, Twiddled>(from, to, count, table);
    case 16: return stage<16, Twiddled>(from, to, count, table);
    default:
      return odd_stage(radix, from, to, count, table, Twiddled ? table + 2 * radix : nullptr);
  }
}

// The slots that the buffers of any transform of `points` take.
constexpr i64 work_slots(i64 points) { return 6 * points; }

// In `from` and `to`, `leg` is the step from one point to the next.
template <class T>
void transform(i64 points, const i64* radices, i64 stages, const T* table, Legs<T> from, Legs<T> to,
               Lanes<T>* work) {
  if (stages == 1) return any_stage<false>(points, from, to, 1, table);
  const i64 radix = radices[0], rest = i64(u32(points) / u32(radix)), row = 2 * (rest + 1);
  any_stage<true, T>(radix, {from.re, from.im, from.leg * rest, from.leg}, {work, 1, row, 2}, rest,
                     table);
  table += 2 * (rest * (radix - 1) + (radix > kLargestButterfly ? radix : 0));
  if (stages == 2) {
    return any_stage<false, T>(rest, {work, 1, 2, row}, {to.re, to.im, to.leg * radix, to.leg},
                               radix, table);
  }
  for (i64 r = 0; r < radix; ++r) {
    transform<T>(rest, radices + 1, stages - 1, table, {work + r * row, 1, 2, 0},
                 {to.re + r * to.leg, to.im, to.leg * radix, 0}, work + radix * row);
  }
}

}  // namespace jaxgpu::cpu::fft
