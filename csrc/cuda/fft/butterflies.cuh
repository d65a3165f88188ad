// A stage's butterfly multiplies its input r by the twiddle w^r, and then takes a short DFT.
//
// A radix that is a power of two takes radix-2 steps of decimation in time, whose twiddles include
// the powers of w. Each pair of values then costs six fused multiply-adds, after Linzer and Feig.
// Any other radix applies its twiddles first, and then uses core/butterfly.h.
//
// A stage's twiddle table has rows of Span entries, and `column` points into the first row.
// `twiddle_powers` in jaxgpu/_fft/tables.py lists the rows.
#pragma once

#include "core/butterfly.h"

namespace jaxgpu::fft {

// Replaces a and b by scale * a + w * b and scale * a - w * b.
template <class T>
JAXGPU_INLINE void twiddled_pair(Complex<T>& a, Complex<T>& b, Complex<T> w, double scale) {
  const Complex<T> own = scaled(a, scale);
  const Complex<T> sum{::fma(w.re, b.re, ::fma(-w.im, b.im, own.re)),
                       ::fma(w.re, b.im, ::fma(w.im, b.re, own.im))};
  b = {::fma(T(2), own.re, -sum.re), ::fma(T(2), own.im, -sum.im)};
  a = sum;
}

// Replaces a and b by a + w * b and a - w * b, for the constant w = exp(-2 pi i k / N) with k below
// N / 4. Its larger part is factored out.
template <int N, class T>
JAXGPU_INLINE void constant_pair(Complex<T>& a, Complex<T>& b, int k) {
  const Complex<T> own = a;
  if (k == 0) {
    a = own + b, b = own - b;
    return;
  }
  const Complex<double> w = unit_root<N>(k);
  const bool is_steep = 8 * k > N;
  const T factor = T(is_steep ? -w.im : w.re), tangent = T((is_steep ? w.re : w.im) / factor);
  if (is_steep) b = times_minus_i(b);
  const Complex<T> turned{::fma(-tangent, b.im, b.re), ::fma(tangent, b.re, b.im)};
  a = {::fma(factor, turned.re, own.re), ::fma(factor, turned.im, own.im)};
  b = {::fma(-factor, turned.re, own.re), ::fma(-factor, turned.im, own.im)};
}

// Joins DFTs of Size points in pairs, until one DFT has all the points. Pair k of each has the
// twiddle in row Size / 2 + k, or -i times that of pair k - Size / 2. Row 0 includes the scale.
template <class Stage, int Size = 1, class T>
JAXGPU_INLINE void radix2_steps(Complex<T>* v, [[maybe_unused]] const Complex<T>* column) {
  constexpr int kRadix = Stage::kRadix, kPairs = kRadix / 2, kRows = (Size + 1) / 2;
  if constexpr (Size < kRadix) {
    Complex<T> joined[kRadix];
    JAXGPU_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      const int k = pair % Size, row = k % kRows;
      Complex<T> a = v[pair], b = k == row ? v[pair + kPairs] : times_minus_i(v[pair + kPairs]);
      if constexpr (Stage::kSpan > 1) {
        twiddled_pair(a, b, column[(Size / 2 + row) * Stage::kSpan], Size > 1 ? 1 : Stage::kScale);
      } else {
        constant_pair<2 * Size>(a, b, row);
      }
      joined[2 * pair - k] = a, joined[2 * pair - k + Size] = b;
    }
    JAXGPU_UNROLL
    for (int r = 0; r < kRadix; ++r) v[r] = joined[r];
    radix2_steps<Stage, 2 * Size>(v, column);
  }
}

// Multiplies v[r] by w^r and by the stage's scale. The table has a row for each of the powers
// 1, 2, 3 and 4, 8, 12, ... Any other power is the product of two of them, which costs one
// rounding. The first three rows include the scale.
template <class Stage, class T>
JAXGPU_INLINE void apply_twiddles(Complex<T>* v, const Complex<T>* column) {
  Complex<T> low[4] = {}, high = {};
  v[0] = scaled(v[0], Stage::kScale);
  JAXGPU_UNROLL
  for (int r = 1; r < Stage::kRadix; ++r) {
    if (r < 4) {
      low[r] = column[(r - 1) * Stage::kSpan];
      v[r] = v[r] * low[r];
    } else if (r % 4 == 0) {
      high = column[(r / 4 + 2) * Stage::kSpan];
      v[r] = scaled(v[r] * high, Stage::kScale);
    } else {
      v[r] = v[r] * (high * low[r % 4]);
    }
  }
}

// Does one butterfly of a stage. The first stage has no twiddles, and ignores `column`.
template <class Stage, class T>
JAXGPU_INLINE void stage_butterfly(Complex<T>* v, [[maybe_unused]] const Complex<T>* column) {
  if constexpr (Stage::kSpan == 1) {
    JAXGPU_UNROLL
    for (int r = 0; r < Stage::kRadix; ++r) v[r] = scaled(v[r], Stage::kScale);
  }
  if constexpr ((Stage::kRadix & (Stage::kRadix - 1)) == 0) {
    radix2_steps<Stage>(v, column);
  } else {
    if constexpr (Stage::kSpan > 1) apply_twiddles<Stage>(v, column);
    butterfly<Stage::kRadix>(v);
  }
}

}  // namespace jaxgpu::fft
