// This file computes the forward DFT of each line of a tile. Each lane holds its own line, so no
// butterfly needs a shuffle.
//
// The algorithm is a mixed-radix Cooley-Tukey FFT, by decimation in time and depth first. A stage
// of radix R splits its points into R subsequences, each of every R-th point. It has each
// subsequence transformed into one row of the stage's own buffer, and then combines the rows with
// butterflies. As a result, the inner stages' buffers stay in the L1 cache, only reads are
// scattered, and the source may be the destination. Rows are padded by one point, since their
// lengths are often powers of two.
//
// The table lists the stages from the outermost to the innermost. If R has no unrolled butterfly, a
// stage's entry starts with the R roots of unity. Every stage but the innermost then has the
// twiddles of points 1 to R - 1 of each butterfly. The twiddles include the stage's scale, and
// point 0 is multiplied by that scale alone.
#pragma once

#include "cpu/fft/format.h"
#include "cpu/fft/prefetch.h"
#include "cpu/fft/streamed_butterfly.h"

namespace jaxgpu::cpu::fft {

// ButterflyPoints locates a stage's inputs or outputs. Point r of butterfly j has its real part at
// `re[j * butterfly_stride + r * point_stride]`, and its imaginary part `im` slots after that.
template <class T>
struct ButterflyPoints {
  Lanes<T>* re;
  i64 im, point_stride, butterfly_stride;
};

template <class T>
JAXGPU_INLINE Complex<Lanes<T>> broadcast_complex(const T* number) {
  return {Lanes<T>(number[0]), Lanes<T>(number[1])};
}

// Runs `count` butterflies of a radix that is known at compile time.
template <int Radix, bool Twiddled, class T>
JAXGPU_FLATTEN JAXGPU_NO_INLINE void unrolled_stage(const ButterflyPoints<T>& source,
                                                    const ButterflyPoints<T>& destination,
                                                    i64 count, const T* twiddles, T scale,
                                                    Prefetcher& prefetcher) {
  ButterflyPoints<T> from = source, to = destination;
  // A stage with twiddles reads the rows of a buffer.
  if constexpr (Twiddled) from.im = 1, from.butterfly_stride = 2;
  for (i64 j = 0; j < count; ++j) {
    prefetcher.fetch(Radix);
    const Strided<const Lanes<T>> in(from.re + j * from.butterfly_stride, from.point_stride);
    const Strided<Lanes<T>> out(to.re + j * to.butterfly_stride, to.point_stride);
    const auto get = [&](int r) {
      const auto v = in_registers<T>({in[r][0], in[r][from.im]});
      if (!Twiddled) return v;
      if (r == 0) return in_registers(scaled(v, scale));
      return v * broadcast_complex(twiddles + 2 * (j * (Radix - 1) + r - 1));
    };
    streamed_butterfly<Radix, T>(
        get, [&](int k, int part, Lanes<T> value) { out[k][part * to.im] = value; });
  }
}

// Runs a stage whose radix is an odd prime that is known only at run time. The arithmetic is that
// of odd_prime_butterfly in core/butterfly.h.
template <class T>
JAXGPU_NO_INLINE void generic_stage(i64 radix, const ButterflyPoints<T> from,
                                    const ButterflyPoints<T> to, i64 count, const T* roots,
                                    const T* twiddles, T scale, Prefetcher& prefetcher) {
  using ComplexLanes = Complex<Lanes<T>>;
  const i64 pairs = radix / 2;
  ComplexLanes sums[kLargestRadix / 2], differences[kLargestRadix / 2];
  for (i64 j = 0; j < count; ++j) {
    const auto get = [&](i64 r) {
      const Lanes<T>* in = from.re + j * from.butterfly_stride + r * from.point_stride;
      const ComplexLanes v{in[0], in[from.im]};
      return twiddles && r > 0 ? v * broadcast_complex(twiddles + 2 * (j * (radix - 1) + r - 1))
                               : v;
    };
    const auto put = [&](i64 r, ComplexLanes v) {
      Lanes<T>* out = to.re + j * to.butterfly_stride + r * to.point_stride;
      out[0] = v.re;
      out[to.im] = v.im;
    };
    prefetcher.fetch(radix);
    const ComplexLanes first = scaled(get(0), scale);
    ComplexLanes total = first;
    for (i64 r = 0; r < pairs; ++r) {
      const ComplexLanes low = get(r + 1), high = get(radix - 1 - r);
      sums[r] = low + high;
      differences[r] = times_minus_i(low - high);
      total = total + sums[r];
    }
    put(0, total);
    // Two pairs of outputs at a time keep enough sums in flight. The last may be computed twice.
    for (i64 k = 1; k <= pairs; k += 2) {
      const i64 bins[2] = {k, smaller(k + 1, pairs)};
      ComplexLanes even[2] = {first, first}, odd[2] = {};
      i64 powers[2] = {};
      for (i64 r = 0; r < pairs; ++r) {
        JAXGPU_UNROLL
        for (int i = 0; i < 2; ++i) {
          powers[i] += bins[i];
          powers[i] -= powers[i] >= radix ? radix : 0;
          const ComplexLanes root = broadcast_complex(roots + 2 * powers[i]);
          even[i] = even[i] + ComplexLanes{sums[r].re * root.re, sums[r].im * root.re};
          odd[i] = odd[i] - ComplexLanes{differences[r].re * root.im, differences[r].im * root.im};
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
JAXGPU_INLINE void run_stage(i64 radix, const ButterflyPoints<T>& from,
                             const ButterflyPoints<T>& to, i64 count, const T* table, T scale,
                             Prefetcher& prefetcher) {
  switch (radix) {
    case 2: return unrolled_stage<2, Twiddled>(from, to, count, table, scale, prefetcher);
    case 3: return unrolled_stage<3, Twiddled>(from, to, count, table, scale, prefetcher);
    case 4: return unrolled_stage<4, Twiddled>(from, to, count, table, scale, prefetcher);
    case 5: return unrolled_stage<5, Twiddled>(from, to, count, table, scale, prefetcher);
    case 6: return unrolled_stage<6, Twiddled>(from, to, count, table, scale, prefetcher);
    case 7: return unrolled_stage<7, Twiddled>(from, to, count, table, scale, prefetcher);
    case 8: return unrolled_stage<8, Twiddled>(from, to, count, table, scale, prefetcher);
    case 9: return unrolled_stage<9, Twiddled>(from, to, count, table, scale, prefetcher);
    case 10: return unrolled_stage<10, Twiddled>(from, to, count, table, scale, prefetcher);
    case 11: return unrolled_stage<11, Twiddled>(from, to, count, table, scale, prefetcher);
    case 12: return unrolled_stage<12, Twiddled>(from, to, count, table, scale, prefetcher);
    case 13: return unrolled_stage<13, Twiddled>(from, to, count, table, scale, prefetcher);
    case 14: return unrolled_stage<14, Twiddled>(from, to, count, table, scale, prefetcher);
    case 15: return unrolled_stage<15, Twiddled>(from, to, count, table, scale, prefetcher);
    case 16: return unrolled_stage<16, Twiddled>(from, to, count, table, scale, prefetcher);
    case 20: return unrolled_stage<20, Twiddled>(from, to, count, table, scale, prefetcher);
    case 25: return unrolled_stage<25, Twiddled>(from, to, count, table, scale, prefetcher);
    default:
      return generic_stage(radix, from, to, count, table, Twiddled ? table + 2 * radix : nullptr,
                           scale, prefetcher);
  }
}

// Returns a number of slots that suffices for the buffers of any DFT of that many points.
constexpr i64 stage_buffer_slots(i64 points) { return 6 * points; }

// Computes a DFT of `points` points, whose stages have the `radices`, from the outermost on. It
// ignores the `butterfly_stride` of `from` and `to`. If `scales` is null, every stage has a scale
// of 1.
template <class T>
void cooley_tukey(i64 points, const i64* radices, const double* scales, i64 stages, const T* table,
                  const ButterflyPoints<T>& from, const ButterflyPoints<T>& to, Lanes<T>* buffers,
                  Prefetcher& prefetcher) {
  if (stages == 1) return run_stage<false>(points, from, to, 1, table, T(1), prefetcher);
  const i64 radix = radices[0], inner_points = i64(u32(points) / u32(radix));
  const i64 row = 2 * (inner_points + 1);
  const T* inner_table =
      table + 2 * (inner_points * (radix - 1) + (is_unrolled(radix) ? 0 : radix));
  // The innermost stage transforms all the subsequences in one call, as one butterfly each.
  if (stages == 2) {
    run_stage<false, T>(inner_points,
                        {from.re, from.im, from.point_stride * radix, from.point_stride},
                        {buffers, 1, 2, row}, radix, inner_table, 1, prefetcher);
  }
  for (i64 r = 0; stages > 2 && r < radix; ++r) {
    cooley_tukey<T>(inner_points, radices + 1, scales ? scales + 1 : nullptr, stages - 1,
                    inner_table,
                    {from.re + r * from.point_stride, from.im, from.point_stride * radix, 0},
                    {buffers + r * row, 1, 2, 0}, buffers + radix * row, prefetcher);
  }
  run_stage<true, T>(radix, {buffers, 1, row, 2},
                     {to.re, to.im, to.point_stride * inner_points, to.point_stride}, inner_points,
                     table, T(scales ? scales[0] : 1), prefetcher);
}

}  // namespace jaxgpu::cpu::fft
