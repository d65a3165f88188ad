// These tasks convolve by the convolution theorem, and multiply the spectra while they are in
// registers. They cover what `convolve` in tasks.cuh does not: a half spectrum, two operands that
// both need a transform, and sums of products. tasks.cuh has their rules for barriers. With
// Conjugates, the first operand's spectrum is conjugated, which makes a correlation.
#pragma once

#include "cuda/fft/batches.cuh"
#include "cuda/fft/real.cuh"
#include "cuda/fft/tasks.cuh"

namespace jaxgpu::fft {

// Convolves a real axis that is packed as in real.cuh, with a response for its half spectrum. It
// stores twice the conjugate of the packed result.
//
// Bins k and m - k need one another, so the spectrum passes through shared memory, with a barrier
// before it is written and one after.
template <class Tile, bool FromShared, bool ToShared, class Forward, class Reverse, bool Conjugates,
          class Numbering, class Load, class Response, class RootTable, class Store>
JAXGPU_INLINE void convolve_real(TileId id, Numbering lines,
                                 const typename Tile::Value* forward_twiddles,
                                 const typename Tile::Value* reverse_twiddles, Load load,
                                 Response response, RootTable roots, Store store) {
  constexpr int m = Tile::kLength;
  ThreadPoints<Tile, FromShared, ToShared, Numbering> points(lines, id);
  points.template load_and_transform<Forward>(load, forward_twiddles);
  const LineId line = points.line();
  auto* held = Tile::shared_line(points.to.line);
  const auto each_bin = [&](auto visit) {
    each_point<Tile, typename Forward::Last>(points.to, visit);
  };
  block_barrier();
  each_bin([&](int i, auto k) { held[int(k)] = points.v[i]; });
  block_barrier();
  each_bin([&](int i, auto k) {
    const auto root = arc_root<2>(roots, m, line, k);
    const auto mirror = conjugate(held[k.number == 0 && k.first == 0 ? 0 : m - int(k)]);
    const auto even = points.v[i] + mirror, odd = times_minus_i(points.v[i] - mirror) * root;
    const auto bin = multiplied<Conjugates>(even + odd, response.load(line, k));
    const auto other = multiplied<!Conjugates>(even - odd, response.load(line, m - k));
    points.v[i] = real_fft_bin(conjugate(bin), conjugate(other), root);
  });
  points.template transform_again<Forward, Reverse>(reverse_twiddles);
  if constexpr (ToShared) block_barrier();
  points.template store<Reverse>(store);
}

// Leaves in `points` the sum over `terms` of DFT(first) * DFT(second) * scale. Unless Transforms is
// set, `second` is a spectrum already. Neither operand may be in shared memory.
//
// With Sums, each thread has running totals of its own in shared memory, after the block's lines.
template <class Tile, class Forward, bool Conjugates, bool Transforms, bool Sums, class Points,
          class Terms, class First, class Second>
JAXGPU_INLINE void sum_products(Points& points, const typename Tile::Value* twiddles, Terms terms,
                                double scale, First first, Second second) {
  using Value = typename Tile::Value;
  constexpr int kWorking = Tile::kThreads * Tile::kLines;
  Value* totals = Tile::shared_line(Tile::kLines) + thread_index();
  const auto each_bin = [&](auto visit) {
    each_point<Tile, typename Forward::Last>(points.to, visit);
  };
  if constexpr (Sums) each_bin([&](int i, auto) { totals[i * kWorking] = Value{}; });

  JAXGPU_NO_UNROLL
  for (i64 term = 0; term < (Sums ? terms.most : 1); ++term) {
    // A line that lacks this term computes its first term again, and drops the result.
    const auto line_at = [&](LineCoordinates mine) {
      LineId line = points.block_lines.nearest(mine.line);
      line.part = terms.has(line, term) ? term : 0;
      return line;
    };
    // Each transform gets its coordinates through arithmetic that the compiler cannot see through.
    // The compiler would otherwise keep every twiddle in a register from one transform to the next.
    const auto recomputed = [&](LineCoordinates mine, i64 nonce) {
      return LineCoordinates{mine.line,
                             int(u32(opaque(nonce + mine.thread) - nonce) % Tile::kThreads)};
    };
    const auto spectrum = [&](Value* v, const auto& load, i64 nonce) {
      const LineCoordinates from = recomputed(points.from, nonce);
      const LineCoordinates to = recomputed(points.to, nonce);
      const LineId line = line_at(from);
      each_point<Tile, typename Forward::Front>(from,
                                                [&](int i, auto k) { v[i] = load.load(line, k); });
      run_stages<Tile, true>(Forward{}, v, twiddles, from, to);
    };

    Value others[Tile::kPoints] = {};
    spectrum(points.v, first, 2 * term + 1);
    if constexpr (Transforms) spectrum(others, second, 2 * term + 2);
    const LineId line = line_at(points.to);
    each_bin([&](int i, auto k) {
      if constexpr (!Transforms) others[i] = second.load(line, k);
      points.v[i] = multiplied<Conjugates>(points.v[i], others[i]);
    });
    if (Sums && line.part == term) {
      each_bin([&](int i, auto) { totals[i * kWorking] = totals[i * kWorking] + points.v[i]; });
    }
  }
  each_bin(
      [&](int i, auto) { points.v[i] = scaled(Sums ? totals[i * kWorking] : points.v[i], scale); });
}

// Stores the result of sum_products.
template <class Tile, bool FromShared, bool ToShared, class Forward, bool... Flags, class Numbering,
          class Terms, class First, class Second, class Store>
JAXGPU_INLINE void cross_spectrum(TileId id, Numbering lines, const typename Tile::Value* twiddles,
                                  Terms terms, double scale, First first, Second second,
                                  Store store) {
  static_assert(!FromShared && !ToShared);
  ThreadPoints<Tile, false, false, Numbering> points(lines, id);
  sum_products<Tile, Forward, Flags...>(points, twiddles, terms, scale, first, second);
  points.template store<Forward>(store);
}

// Stores the unnormalised inverse DFT of the result of sum_products.
template <class Tile, bool FromShared, bool ToShared, class Forward, class Reverse, bool... Flags,
          class Numbering, class Terms, class First, class Second, class Store>
JAXGPU_INLINE void convolve_pairs(TileId id, Numbering lines,
                                  const typename Tile::Value* forward_twiddles,
                                  const typename Tile::Value* reverse_twiddles, Terms terms,
                                  double scale, First first, Second second, Store store) {
  static_assert(!FromShared && !ToShared);
  ThreadPoints<Tile, false, false, Numbering> points(lines, id);
  sum_products<Tile, Forward, Flags...>(points, forward_twiddles, terms, scale, first, second);
  points.template invert<Forward, Reverse>(reverse_twiddles);
  points.template store<Reverse>(store);
}

}  // namespace jaxgpu::fft
