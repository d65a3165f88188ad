// A *task* takes a block's lines from a load adapter, through Stockham stages, to a store adapter.
// The tasks here are a plain DFT, a real one, a circular convolution (which Bluestein's algorithm
// also uses), Rader's algorithm and a copy. stages.cuh has the layout of the threads.
//
// A block may do several tasks in turn, and each leaves its results in shared memory for the next.
// FromShared and ToShared say whether a task's adapters end there. All tasks use the same bytes,
// and so do the stages.
//
// A task that loads from shared memory starts with a barrier. Before a task writes there, it has
// another barrier if anything has been read from there. Threads that have no line run the same code
// and store nothing, so all threads reach every barrier. A block loads all its lines before it
// stores any, so a pass may work in place.
#pragma once

#include "cuda/fft/adapters.cuh"
#include "cuda/fft/real.cuh"
#include "cuda/fft/stages.cuh"

namespace jaxgpu::fft {

// Calls `visit(register, k)` for each point k that a thread holds in a first or a last stage.
template <class Tile, class Stage, class Visit>
JAXGPU_INLINE void each_point(LineCoordinates mine, Visit visit) {
  using Butterflies = ThreadButterflies<Tile, Stage>;
  JAXGPU_UNROLL
  for (int round = 0; round < Butterflies::kRounds; ++round) {
    if (!Butterflies::busy(mine, round)) continue;
    JAXGPU_UNROLL
    for (int r = 0; r < Butterflies::kRadix; ++r) {
      visit(round * Butterflies::kRadix + r,
            Point<Butterflies::kRadix>{Butterflies::butterfly(mine, round), r,
                                       Butterflies::kButterflies});
    }
  }
}

// ThreadPoints holds one thread's points on their way through a task.
template <class Tile, bool FromShared, bool ToShared, class Numbering>
struct ThreadPoints {
  using Value = typename Tile::Value;
  const BlockLines<Tile::kLines, Numbering> block_lines;
  const LineCoordinates from = Tile::coordinates(Tile::kLoad, block_lines.thread());
  LineCoordinates to = Tile::coordinates(Tile::kStore, block_lines.thread());
  Value v[Tile::kPoints] = {};

  JAXGPU_INLINE ThreadPoints(Numbering lines, TileId id) : block_lines(lines, id) {
    if constexpr (FromShared) block_barrier();
  }
  JAXGPU_INLINE LineId line() const { return block_lines.nearest(to.line); }

  // Loads the points, and runs the stages on them.
  template <class Stages, class Load>
  JAXGPU_INLINE void load_and_transform(const Load& load, const Value* twiddles) {
    const LineId source = block_lines.nearest(from.line);
    each_point<Tile, typename Stages::Front>(from,
                                             [&](int i, auto k) { v[i] = load.load(source, k); });
    run_stages<Tile, FromShared>(Stages{}, v, twiddles, from, to);
  }

  // Runs the Reverse stages on the results of the Forward stages. Reverse has the same radices
  // backwards, so its first stage wants the very points that Forward's last leaves in each thread.
  template <class Forward, class Reverse>
  JAXGPU_INLINE void transform_again(const Value* twiddles) {
    static_assert(Forward::Last::kRadix == Reverse::Front::kRadix);
    run_stages<Tile, true>(Reverse{}, v, twiddles, to, to);
  }

  // Undoes the Forward stages, unnormalised. A forward DFT between two swaps of the real and
  // imaginary parts is an inverse DFT.
  template <class Forward, class Reverse>
  JAXGPU_INLINE void invert(const Value* twiddles) {
    JAXGPU_UNROLL
    for (int i = 0; i < Tile::kPoints; ++i) v[i] = swapped(v[i]);
    transform_again<Forward, Reverse>(twiddles);
    JAXGPU_UNROLL
    for (int i = 0; i < Tile::kPoints; ++i) v[i] = swapped(v[i]);
  }

  // Stores the results of the last stage, and returns whether the thread has a line.
  template <class Stages, class Store>
  JAXGPU_INLINE bool store(const Store& store) const {
    if constexpr (ToShared && (FromShared || Stages::Last::kSpan > 1)) block_barrier();
    if (!block_lines.has(to.line)) return false;
    const LineId destination = line();
    each_point<Tile, typename Stages::Last>(
        to, [&](int i, auto k) { store.store(destination, k, v[i]); });
    return true;
  }
};

// Stores DFT(load).
template <class Tile, bool FromShared, bool ToShared, class Forward, class Numbering, class Load,
          class Store>
JAXGPU_INLINE void transform(TileId id, Numbering lines, const typename Tile::Value* twiddles,
                             Load load, Store store) {
  ThreadPoints<Tile, FromShared, ToShared, Numbering> points(lines, id);
  points.template load_and_transform<Forward>(load, twiddles);
  points.template store<Forward>(store);
}

// Stores the half spectrum of a real axis that is packed as in real.cuh. It does the
// post-processing in registers, and so needs no copy through shared memory.
//
// Half a warp lies across the lines. After the last stage, thread t of a line holds the bins
// t + i * kThreads, whose mirror images are with thread kThreads - t. The threads are renumbered so
// that those two share a warp, and they swap half of their bins. Threads 0 and kThreads / 2 hold
// their own mirror images.
template <class Tile, bool FromShared, bool ToShared, class Forward, class Numbering, class Load,
          class Store, class RootTable>
JAXGPU_INLINE void transform_to_half(TileId id, Numbering lines,
                                     const typename Tile::Value* twiddles, Load load, Store store,
                                     RootTable roots) {
  using Last = ThreadButterflies<Tile, typename Forward::Last>;
  constexpr int m = Tile::kLength, kThreads = Tile::kThreads;
  constexpr int kBins = Last::kRounds * Last::kRadix;
  static_assert(!ToShared && 2 * Tile::kLines == kWarpSize && kBins * kThreads == m);
  static_assert(kThreads % 2 == 0 && kBins % 2 == 0);
  ThreadPoints<Tile, FromShared, ToShared, Numbering> points(lines, id);
  const u32 warp = u32(points.to.thread) / 2, other = warp > 0 ? kThreads - warp : kThreads / 2;
  const int t = points.to.thread = int((points.to.thread % 2 ? other : warp) % kThreads);
  points.template load_and_transform<Forward>(load, twiddles);

  const auto bin = [&](int i) {
    return points.v[i % Last::kRounds * Last::kRadix + i / Last::kRounds];
  };
  typename Tile::Value mirrors[kBins / 2];
  JAXGPU_UNROLL
  for (int i = 0; i < kBins / 2; ++i) {
    const auto own = t == 0 ? bin((kBins - i) % kBins) : bin(kBins - 1 - i);
    mirrors[i] = shuffle_xor(own, warp > 0 ? Tile::kLines : 0);
  }
  if (!points.block_lines.has(points.to.line)) return;
  const LineId line = points.line();
  JAXGPU_UNROLL
  for (int i = 0; i < kBins / 2; ++i) {
    const Point<kBins> k{t, i, kThreads};
    const auto pair = real_fft_pair(bin(i), mirrors[i], arc_root<2>(roots, m, line, k));
    store.store(line, k, pair.bin);
    store.store(line, m - k, pair.mirror);
  }
  if (t == 0) store.store(line, m / 2, scaled(conjugate(bin(kBins / 2)), 2));
}

// Returns a * b, or conjugate(a) * b with Conjugates.
template <bool Conjugates, class T>
JAXGPU_INLINE Complex<T> multiplied(Complex<T> a, Complex<T> b) {
  return (Conjugates ? conjugate(a) : a) * b;
}

// Stores the unnormalised inverse DFT of DFT(load) * response, which is a circular convolution.
// With Conjugates, DFT(load) is conjugated first, which makes a correlation. Unless Inverts is set,
// the results are stored with their real and imaginary parts still swapped.
template <class Tile, bool FromShared, bool ToShared, class Forward, class Reverse, bool Conjugates,
          bool Inverts, class Numbering, class Load, class Response, class Store>
JAXGPU_INLINE void convolve(TileId id, Numbering lines,
                            const typename Tile::Value* forward_twiddles,
                            const typename Tile::Value* reverse_twiddles, Load load,
                            Response response, Store store) {
  ThreadPoints<Tile, FromShared, ToShared, Numbering> points(lines, id);
  points.template load_and_transform<Forward>(load, forward_twiddles);
  const LineId line = points.line();
  each_point<Tile, typename Forward::Last>(points.to, [&](int i, auto k) {
    const auto product = multiplied<Conjugates>(points.v[i], response.load(line, k));
    points.v[i] = Inverts ? product : swapped(product);
  });
  if constexpr (Inverts) {
    points.template invert<Forward, Reverse>(reverse_twiddles);
  } else {
    points.template transform_again<Forward, Reverse>(reverse_twiddles);
  }
  points.template store<Reverse>(store);
}

// Stores DFT(load) by Rader's algorithm, for a prime number of points that is one more than the
// tile's length. Take the points other than point 0 in the order of the powers of a primitive root.
// Their transform is then a circular correlation plus point 0, and adding that point to the
// correlation's first bin adds it to every result. The response makes up for Reverse's shift.
template <class Tile, bool FromShared, bool ToShared, class Forward, class Reverse, class Numbering,
          class Load, class Response, class Store>
JAXGPU_INLINE void rader(TileId id, Numbering lines, const typename Tile::Value* forward_twiddles,
                         const typename Tile::Value* reverse_twiddles, Listed powers, Load load,
                         Response response, Store store) {
  ThreadPoints<Tile, FromShared, ToShared, Numbering> points(lines, id);
  const LineId line = points.line();
  const bool leads = points.to.thread == 0 && Tile::is_active();
  typename Tile::Value first = {};
  if (leads) first = scaled(load.load(line, 0), Forward::kScale);
  points.template load_and_transform<Forward>(At{load, powers}, forward_twiddles);
  const auto total = first + points.v[0];
  each_point<Tile, typename Forward::Last>(
      points.to, [&](int i, auto k) { points.v[i] = points.v[i] * response.load(line, k); });
  points.v[0] = points.v[0] + scaled(first, 1 / Reverse::kScale);
  points.template transform_again<Forward, Reverse>(reverse_twiddles);
  if (points.template store<Reverse>(At{store, powers}) && leads) store.store(line, 0, total);
}

// Copies Size points of each line from `load` to `store`. Whatever the stages' layout is, threads
// sweep the block's lines in the order in which memory would hold them as slabs of Columns
// interleaved lines. A Dense side does hold them so, with no gaps. Its positions run on from one
// slab to the next, and its addresses differ by constants.
template <class Tile, bool FromShared, bool ToShared, int Size, int Columns, bool DenseLoad,
          bool DenseStore, class Numbering, class Load, class Store>
JAXGPU_INLINE void copy(TileId id, Numbering lines, Load load, Store store) {
  static_assert(Tile::kLines % Columns == 0);
  constexpr int kSlabs = Tile::kLines / Columns, kAtOnce = Tile::kThreads * kSlabs;
  constexpr int kRounds = (kSlabs * Size + kAtOnce - 1) / kAtOnce;
  const BlockLines<Tile::kLines, Numbering> block_lines(lines, id);
  const int column = int(u32(thread_index()) % Columns);
  const u32 row = u32(thread_index()) / Columns % kAtOnce;
  const auto has = [&](int round, int slabs) { return int(row) < slabs * Size - round * kAtOnce; };
  // Calls `visit(line, k)` for row round * kAtOnce + row. All rounds share one division.
  const auto at = [&](int round, bool dense, auto visit) {
    if (dense || kSlabs == 1) return visit(block_lines[column], int(row) + round * kAtOnce);
    const int offset = round * kAtOnce % Size;
    const bool wraps = offset + smaller(kAtOnce, Size) > Size && int(row % Size) >= Size - offset;
    const int slab = round * kAtOnce / Size + int(row / Size) + wraps;
    return visit(block_lines[slab * Columns + column],
                 int(row % Size) + offset - (wraps ? Size : 0));
  };
  const auto fetch = [&](int round) {
    return at(round, DenseLoad, [&](const LineId& line, i64 k) { return load.load(line, k); });
  };
  const auto put = [&](int round, auto value) {
    at(round, DenseStore, [&](const LineId& line, i64 k) { store.store(line, k, value); });
  };

  // Only global memory lacks the lines past the end. A full block's rounds have no test, so they
  // share their address arithmetic and their loads overlap.
  constexpr bool kWithin = FromShared && ToShared;
  const bool is_active = Tile::is_active() && (kWithin || block_lines.has(column));
  const bool full = kWithin || kSlabs == 1 || block_lines.has(Tile::kLines - 1);
  const auto each_round = [&](auto visit) {
    JAXGPU_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      if ((round + 1) * kAtOnce <= kSlabs * Size || has(round, kSlabs)) visit(round);
    }
  };

  if constexpr (FromShared) block_barrier();
  if constexpr (ToShared) {
    decltype(fetch(0)) v[kRounds] = {};
    if (is_active && full) each_round([&](int round) { v[round] = fetch(round); });
    if constexpr (FromShared) block_barrier();
    if (is_active && full) each_round([&](int round) { put(round, v[round]); });
  } else {
    if (is_active && full) each_round([&](int round) { put(round, fetch(round)); });
  }
  if (is_active && !full) {
    JAXGPU_NO_UNROLL
    for (int round = 0; has(round, block_lines.last / Columns + 1); ++round) {
      put(round, fetch(round));
    }
  }
}

}  // namespace jaxgpu::fft
