// This file has the kernels that find the cotangents of a cascade's coefficients and of its signal.
//
// Let x be a section's input, y its output, and w the output of its poles in the transposed
// cascade. The cotangent of b[j] is the sum of w[t + j] x[t], and that of a[j] is minus the sum of
// w[t + j] y[t]. The values of w after t are the transposed section's state.
//
// Earlier launches have left both cascades' checkpoints, so the chunks are independent. A thread
// goes forwards through its chunk and keeps the state before each run. It then takes the runs from
// the last, computes each one's signals again, and goes back through them.
#pragma once

#include "cuda/filter/tile.cuh"

namespace jaxgpu::filter {

// Each section has this many sums: one for each b[j], and one for each a[j] but the first.
template <class Filter>
constexpr int kSums = 2 * Filter::kOrder + 1;

// Shared memory has two stages, and then `kept`, with a column for each thread. That holds the
// states before the middle runs, and later the sums. The state before the second run replaces the
// spent checkpoint in `backward`, which lets one more warp fit. `parts` gets the sums as
// [line][tile][sum].
template <class Filter, class S, int Width, class Given, class T, class V>
JAXGPU_INLINE void gradient_parts(Extent extent, Given filters, const T* x, const T* d_y,
                                  Numbers<T> d_x, const V* forward, V* backward, V* parts) {
  using State = typename Filter::State;
  using Staged = Stage<S, T, Width>;
  constexpr int kSections = Filter::kSections, kOrder = Filter::kOrder, kStates = Filter::kStates;
  constexpr int kAll = kSections * kSums<Filter>, kStride = S::kThreads + 1;
  const Tile<S> tile = Tile<S>::numbered(extent, u32(block_index()));
  const Staged signal{shared_memory<T>()}, cotangent{signal.data + Staged::kBytes / sizeof(T)};
  V* const kept = reinterpret_cast<V*>(shared_memory<u8>() + 2 * Staged::kBytes);
  V* const own = kept + thread_index();

  signal.start_loading(tile, x);
  cotangent.start_loading(tile, d_y);
  const Filter filter(filters, filters.of_line(tile.line_in_array(tile.line)));
  State state{}, adjoint{};
  const State* const first = reinterpret_cast<const State*>(forward) + tile.chunk_in_array();
  State* const second = reinterpret_cast<State*>(backward) + tile.chunk_in_array();
  if (tile.count > 0) state = *first, adjoint = *second;
  finish_copies();
  block_barrier();

  V sums[kSections][kSums<Filter>] = {};
  with_steps(tile, [&](auto has) {
    JAXGPU_NO_UNROLL
    for (int run = 0; run < S::kRuns - 1; ++run) {
      if (run == 1) *second = state;
      JAXGPU_UNROLL
      for (int i = 0; i < kStates; ++i) {
        if (run > 1) own[((run - 2) * kStates + i) * kStride] = state.at[i];
      }
      const auto samples = signal.read(tile, run);
      JAXGPU_UNROLL
      for (int i = 0; i < S::kRun; ++i) {
        if (has(run, i)) filter.step(state.at, convert<V>(samples.at[i]));
      }
    }
    JAXGPU_NO_UNROLL
    for (int run = S::kRuns - 1; run >= 0; --run) {
      const auto samples = signal.read(tile, run);
      V signals[S::kRun][kSections + 1];
      JAXGPU_UNROLL
      for (int i = 0; i < S::kRun; ++i) {
        signals[i][0] = convert<V>(samples.at[i]);
        JAXGPU_UNROLL
        for (int k = 0; k < kSections; ++k) {
          signals[i][k + 1] =
              has(run, i) ? filter.forward(k, state.at + k * kOrder, signals[i][k]) : V{};
        }
      }
      if (run <= 2) state = run == 2 ? *second : *first;
      JAXGPU_UNROLL
      for (int i = 0; i < kStates; ++i) {
        if (run > 2) state.at[i] = own[((run - 3) * kStates + i) * kStride];
      }
      auto flowing = cotangent.read(tile, run);
      JAXGPU_UNROLL
      for (int i = S::kRun - 1; i >= 0; --i) {
        if (!has(run, i)) continue;
        V flow = convert<V>(flowing.at[i]);
        JAXGPU_UNROLL
        for (int k = kSections - 1; k >= 0; --k) {
          V *const w = adjoint.at + k * kOrder, *const sum = sums[k];
          JAXGPU_UNROLL
          for (int j = 1; j <= kOrder; ++j) {
            sum[j] = multiply_add(w[j - 1], signals[i][k], sum[j]);
            sum[kOrder + j] = multiply_add(w[j - 1], signals[i][k + 1], sum[kOrder + j]);
          }
          flow = filter.backward(k, w, flow);
          sum[0] = multiply_add(w[0], signals[i][k], sum[0]);
        }
        flowing.at[i] = convert<T>(flow);
      }
      if (d_x) cotangent.write(tile, run, flowing);
    }
  });
  JAXGPU_UNROLL
  for (int i = 0; i < kAll; ++i) own[i * kStride] = sums[i / kSums<Filter>][i % kSums<Filter>];
  block_barrier();

  if (d_x) cotangent.store(tile, d_x.at(0));
  JAXGPU_NO_UNROLL
  for (int i = thread_index(); i < tile.lines() * kAll; i += S::kThreads) {
    const int line = i / kAll, which = i % kAll;
    V sum{};
    JAXGPU_UNROLL
    for (int chunk = 0; chunk < S::kChunks; ++chunk) {
      sum = sum + kept[which * kStride + S::thread_of(line, chunk)];
    }
    parts[((tile.first_line + line) * extent.tiles + tile.rank) * kAll + which] = sum;
  }
}

// Adds up the tiles' parts, and undoes the division by a[0]. Each section of each line has Team
// threads. `Section` is a cascade of one section.
template <class Section, int Threads, int Team, class Given, class V, class T>
JAXGPU_INLINE void gradient_sums(Extent extent, Given filters, const V* parts, Numbers<T> d_b,
                                 Numbers<T> d_a) {
  using C = typename Section::Coefficient;
  constexpr int kOrder = Section::kOrder, kCount = kSums<Section>;
  const i64 number = (block_index() * Threads + thread_index()) / Team;
  const i64 line = number / filters.sections;
  const int member = thread_index() % Team;
  filters.first = int(number % filters.sections);
  V sums[kCount] = {};
  V* const shared = shared_memory<V>() + thread_index() * kCount;
  JAXGPU_UNROLL_4
  for (i64 tile = member; line < extent.lines && tile < extent.tiles; tile += Team) {
    const V* const part =
        parts + ((line * extent.tiles + tile) * filters.sections + filters.first) * kCount;
    JAXGPU_UNROLL
    for (int j = 0; j < kCount; ++j) sums[j] = sums[j] + part[j];
  }
  JAXGPU_NO_UNROLL
  for (int half = Team / 2; half > 0; half /= 2) {
    JAXGPU_UNROLL
    for (int j = 0; j < kCount; ++j) {
      if (member >= half && member < 2 * half) shared[j] = sums[j];
    }
    block_barrier();
    JAXGPU_UNROLL
    for (int j = 0; j < kCount; ++j) {
      if (member < half) sums[j] = sums[j] + shared[half * kCount + j];
    }
  }
  if (member > 0 || line >= extent.lines) return;

  const i64 filter = filters.of_line(line);
  const Section section(filters, filter);
  const C leading =
      convert<C>(*filters.a.at((filter * filters.sections + filters.first) * (kOrder + 1)));
  const auto store = [&](Numbers<T> to, int j, V sum) {
    if (!to) return;
    const V value = divided(sum, leading);
    if constexpr (sizeof(C) == sizeof(V)) {
      *to.at(number * (kOrder + 1) + j) = convert<T>(value);
    } else {
      *to.at(number * (kOrder + 1) + j) = convert<T>(real_part(value));
    }
  };
  // Scaling all of b and a changes nothing, which gives the cotangent of a[0].
  V scaling{};
  JAXGPU_UNROLL
  for (int j = 0; j <= kOrder; ++j) {
    store(d_b, j, sums[j]);
    scaling = multiply_add(section.b[0][j], sums[j], scaling);
    if (j == 0) continue;
    store(d_a, j, negated(sums[kOrder + j]));
    scaling = multiply_add(section.feedback[0][j - 1], sums[kOrder + j], scaling);
  }
  store(d_a, 0, negated(scaling));
}

}  // namespace jaxgpu::filter
