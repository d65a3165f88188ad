// The FFT kernels: load adapter, stages, store adapter.
//
// Block i takes lines i * kLines onwards; stages.cuh has the layout within it. In the last block,
// threads without a line go through the motions and store nothing, so all reach every barrier. A
// line is loaded whole before any of it is stored, so a kernel may work in place.
#pragma once

#include "cuda/fft/adapters.cuh"
#include "cuda/fft/phases.cuh"
#include "cuda/fft/stages.cuh"

namespace jaxgpu::fft {

// The lines of this block.
template <class Tile>
struct Window {
  Lines lines;
  i64 first;
  int last;  // counted from `first`

  JAXGPU_INLINE explicit Window(Lines all)
      : lines(all),
        first(block_index() * Tile::kLines),
        last(Tile::kLines == 1 ? 0 : int(smaller<i64>(all.count - first, Tile::kLines)) - 1) {}

  JAXGPU_INLINE bool has(int line) const { return Tile::kLines == 1 || line <= last; }
  JAXGPU_INLINE Line operator[](int line) const { return lines[first + line]; }
  JAXGPU_INLINE Line nearest(int line) const { return (*this)[has(line) ? line : last]; }
};

// In flat order the block's threads sweep its lines end to end, a whole number of lines at a step.
// A thread therefore stays at one point, and its addresses differ by constants.
template <class Tile>
struct Sweep {
  static constexpr int kSteps = Tile::kLength / Tile::kThreads;
  static_assert(Tile::kLength % Tile::kThreads == 0 && Tile::kLines % kSteps == 0);
  int line, k;

  JAXGPU_INLINE explicit Sweep(int step)
      : line(int(u32(thread_index()) / Tile::kLength) + step * (Tile::kLines / kSteps)),
        k(int(u32(thread_index()) % Tile::kLength)) {}
};

// Calls `visit(register, k)` for each point k that a thread holds in a first or a last stage.
template <class Tile, class Stage, class Visit>
JAXGPU_INLINE void each_point(Seat seat, Visit visit) {
  using Mine = Share<Tile, Stage>;
  JAXGPU_UNROLL
  for (int round = 0; round < Mine::kRounds; ++round) {
    if (!Mine::busy(seat, round)) continue;
    JAXGPU_UNROLL
    for (int r = 0; r < Mine::kRadix; ++r) {
      visit(round * Mine::kRadix + r, Mine::butterfly(seat, round) + r * Mine::kButterflies);
    }
  }
}

// Fills the registers with the inputs of the first stage.
template <class Tile, class Stage, class Load, class Value>
JAXGPU_INLINE void load_points(Value* v, const Load& load, const Window<Tile>& window, Seat seat) {
  if constexpr (Tile::kLoad == Order::kFlat) {
    JAXGPU_UNROLL
    for (int step = 0; step < Sweep<Tile>::kSteps; ++step) {
      const Sweep<Tile> at(step);
      if (window.has(at.line)) v[step] = load.load(window[at.line], at.k);
    }
    JAXGPU_UNROLL
    for (int step = 0; step < Sweep<Tile>::kSteps; ++step) {
      const Sweep<Tile> at(step);
      Tile::shared_line(at.line)[at.k] = v[step];
    }
    block_barrier();
    gather<Tile, Stage, 0>(v, seat);
  } else {
    const Line line = window.nearest(seat.line);
    each_point<Tile, Stage>(seat, [&](int i, int k) { v[i] = load.load(line, k); });
  }
}

// Stores the results of the last stage.
template <class Tile, class Stage, class Store, class Value>
JAXGPU_INLINE void store_points(const Value* v, const Store& store, const Window<Tile>& window,
                                Seat seat) {
  if constexpr (Tile::kStore == Order::kFlat) {
    block_barrier();
    scatter<Tile, Stage>(v, seat);
    block_barrier();
    JAXGPU_UNROLL
    for (int step = 0; step < Sweep<Tile>::kSteps; ++step) {
      const Sweep<Tile> at(step);
      if (window.has(at.line)) {
        store.store(window[at.line], at.k, Tile::shared_line(at.line)[at.k]);
      }
    }
  } else if (window.has(seat.line)) {
    const Line line = window.nearest(seat.line);
    each_point<Tile, Stage>(seat, [&](int i, int k) { store.store(line, k, v[i]); });
  }
}

// store(DFT(load)).
template <class Tile, class Forward, class Load, class Store>
JAXGPU_INLINE void transform(Lines lines, const typename Tile::Value* twiddles, Load load,
                             Store store) {
  const Window<Tile> window(lines);
  const Seat from = Tile::seat(Tile::kLoad), to = Tile::seat(Tile::kStore);
  typename Tile::Value v[Tile::kPoints] = {};
  load_points<Tile, typename Forward::Head>(v, load, window, from);
  run_stages<Tile, Tile::kLoad == Order::kFlat>(Forward{}, v, twiddles, from, to);
  store_points<Tile, typename Forward::Last>(v, store, window, to);
}

// store(DFT(swapped(DFT(load) * response))): a circular convolution whose result still has its
// parts swapped. Backward has Forward's radices in reverse, so its first stage wants the very
// points that Forward's last leaves in each thread.
template <class Tile, class Forward, class Backward, class Load, class Response, class Store>
JAXGPU_INLINE void convolve(Lines lines, const typename Tile::Value* forward_twiddles,
                            const typename Tile::Value* backward_twiddles, Load load,
                            Response response, Store store) {
  static_assert(Tile::kLoad == Tile::kStore);
  static_assert(Forward::Last::kRadix == Backward::Head::kRadix);
  const Window<Tile> window(lines);
  const Seat seat = Tile::seat(Tile::kLoad);
  typename Tile::Value v[Tile::kPoints] = {};
  load_points<Tile, typename Forward::Head>(v, load, window, seat);
  run_stages<Tile, Tile::kLoad == Order::kFlat>(Forward{}, v, forward_twiddles, seat, seat);
  const Line line = window.nearest(seat.line);
  each_point<Tile, typename Forward::Last>(
      seat, [&](int i, int k) { v[i] = swapped(v[i] * response.load(line, k)); });
  run_stages<Tile, true>(Backward{}, v, backward_twiddles, seat, seat);
  store_points<Tile, typename Backward::Last>(v, store, window, seat);
}

}  // namespace jaxgpu::fft
