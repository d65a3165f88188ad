// Tasks that multiply spectra while they are in registers. tasks.cuh has their layout and barrier
// rules. With Conjugates, the first operand's spectrum is conjugated, which makes a correlation.
#pragma once

#include "cuda/fft/batches.cuh"
#include "cuda/fft/real.cuh"
#include "cuda/fft/tasks.cuh"

namespace jaxgpu::fft {

template <bool Conjugates, class T>
JAXGPU_INLINE Complex<T> multiplied(Complex<T> a, Complex<T> b) {
  return (Conjugates ? conjugate(a) : a) * b;
}

// The unnormalised inverse of the spectra that `points` hold.
template <class Tile, class Forward, class Backward, class Points, class Value, class Store>
JAXGPU_INLINE void invert_and_store(Points& points, const Value* twiddles, const Store& store) {
  JAXGPU_UNROLL
  for (int i = 0; i < Tile::kPoints; ++i) points.v[i] = swapped(points.v[i]);
  points.template transform_again<Forward, Backward>(twiddles);
  JAXGPU_UNROLL
  for (int i = 0; i < Tile::kPoints; ++i) points.v[i] = swapped(points.v[i]);
  points.template store<Backward>(store);
}

// store(inverse(DFT(load) * response)).
template <class Tile, bool FromShared, bool ToShared, class Forward, class Backward,
          bool Conjugates, class Numbering, class Load, class Response, class Store>
JAXGPU_INLINE void filter(Place place, Numbering lines,
                          const typename Tile::Value* forward_twiddles,
                          const typename Tile::Value* backward_twiddles, Load load,
                          Response response, Store store) {
  Points<Tile, FromShared, ToShared, Numbering> points(lines, place);
  points.template load_and_transform<Forward>(load, forward_twiddles);
  const Line line = points.line();
  each_point<Tile, typename Forward::Last>(points.to, [&](int i, auto k) {
    points.v[i] = multiplied<Conjugates>(points.v[i], response.load(line, k));
  });
  invert_and_store<Tile, Forward, Backward>(points, backward_twiddles, store);
}

// The same for a real axis that is packed as in real.cuh, and a response for its half spectrum.
// It stores twice the conjugate of the packed result.
//
// Bins k and m - k need one another, so the spectrum passes through shared memory, with a barrier
// before it is written and one after.
template <class Tile, bool FromShared, bool ToShared, class Forward, class Backward,
          bool Conjugates, class Numbering, class Load, class Response, class Phase, class Store>
JAXGPU_INLINE void mirror(Place place, Numbering lines,
                          const typename Tile::Value* forward_twiddles,
                          const typename Tile::Value* backward_twiddles, Load load,
                          Response response, Phase roots, Store store) {
  constexpr int m = Tile::kLength;
  Points<Tile, FromShared, ToShared, Numbering> points(lines, place);
  points.template load_and_transform<Forward>(load, forward_twiddles);
  const Line line = points.line();
  auto* held = Tile::shared_line(points.to.line);
  const auto each_bin = [&](auto visit) {
    each_point<Tile, typename Forward::Last>(points.to, visit);
  };
  block_barrier();
  each_bin([&](int i, auto k) { held[int(k)] = points.v[i]; });
  block_barrier();
  each_bin([&](int i, auto k) {
    const auto root = arc<2>(roots, m, line, k);
    const auto twin = conjugate(held[k.number == 0 && k.first == 0 ? 0 : m - int(k)]);
    const auto even = points.v[i] + twin, odd = times_minus_i(points.v[i] - twin) * root;
    const auto bin = multiplied<Conjugates>(even + odd, response.load(line, k));
    const auto other = multiplied<!Conjugates>(even - odd, response.load(line, m - k));
    points.v[i] = untangled(conjugate(bin), conjugate(other), root);
  });
  points.template transform_again<Forward, Backward>(backward_twiddles);
  if constexpr (ToShared) block_barrier();
  points.template store<Backward>(store);
}

// Leaves in `points` the sum over `terms` of DFT(first) * DFT(second) * scale. Unless Transforms,
// `second` is a spectrum already. Neither may be in shared memory.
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
    // A line that lacks this term goes through the motions with its first.
    const auto line_at = [&](Seat seat) {
      Line line = points.window.nearest(seat.line);
      line.part = terms.has(line, term) ? term : 0;
      return line;
    };
    // Otherwise the compiler would keep every twiddle in a register from one transform to the next.
    const auto afresh = [&](Seat seat, i64 turn) {
      return Seat{seat.line, int(u32(opaque(turn + seat.thread) - turn) % Tile::kThreads)};
    };
    const auto spectrum = [&](Value* v, const auto& load, i64 turn) {
      const Seat from = afresh(points.from, turn), to = afresh(points.to, turn);
      const Line line = line_at(from);
      each_point<Tile, typename Forward::Head>(from,
                                               [&](int i, auto k) { v[i] = load.load(line, k); });
      run_stages<Tile, true>(Forward{}, v, twiddles, from, to);
    };

    Value factors[Tile::kPoints] = {};
    spectrum(points.v, first, 2 * term + 1);
    if constexpr (Transforms) spectrum(factors, second, 2 * term + 2);
    const Line line = line_at(points.to);
    each_bin([&](int i, auto k) {
      if constexpr (!Transforms) factors[i] = second.load(line, k);
      points.v[i] = multiplied<Conjugates>(points.v[i], factors[i]);
    });
    if (Sums && line.part == term) {
      each_bin([&](int i, auto) { totals[i * kWorking] = totals[i * kWorking] + points.v[i]; });
    }
  }
  each_bin(
      [&](int i, auto) { points.v[i] = scaled(Sums ? totals[i * kWorking] : points.v[i], scale); });
}

// Stores sum_products.
template <class Tile, bool FromShared, bool ToShared, class Forward, bool... Flags, class Numbering,
          class Terms, class First, class Second, class Store>
JAXGPU_INLINE void cross(Place place, Numbering lines, const typename Tile::Value* twiddles,
                         Terms terms, double scale, First first, Second second, Store store) {
  static_assert(!FromShared && !ToShared);
  Points<Tile, false, false, Numbering> points(lines, place);
  sum_products<Tile, Forward, Flags...>(points, twiddles, terms, scale, first, second);
  points.template store<Forward>(store);
}

// Stores the inverse of sum_products.
template <class Tile, bool FromShared, bool ToShared, class Forward, class Backward, bool... Flags,
          class Numbering, class Terms, class First, class Second, class Store>
JAXGPU_INLINE void product(Place place, Numbering lines,
                           const typename Tile::Value* forward_twiddles,
                           const typename Tile::Value* backward_twiddles, Terms terms, double scale,
                           First first, Second second, Store store) {
  static_assert(!FromShared && !ToShared);
  Points<Tile, false, false, Numbering> points(lines, place);
  sum_products<Tile, Forward, Flags...>(points, forward_twiddles, terms, scale, first, second);
  invert_and_store<Tile, Forward, Backward>(points, backward_twiddles, store);
}

}  // namespace jaxgpu::fft
