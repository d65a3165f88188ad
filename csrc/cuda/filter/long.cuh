// This file has the kernel for a section whose state is too long for a thread's registers.
//
// A block takes a line in direct form I, 32 steps at a time, with a lane for each step. Its warps
// share out the terms that come from the input and from earlier rounds. The first warp then adds
// those from within the round, by forward substitution.
#pragma once

#include "cuda/filter/cascade.cuh"
#include "cuda/intrinsics.cuh"

namespace jaxgpu::filter {

// `history` has a ring of `ring` outputs for each line, which is a power of two.
template <class C, int Warps, bool Reverse, class Given, class T, class V>
JAXGPU_INLINE void run_long(Given filters, i64 order, i64 length, i64 inner, const T* x, T* y,
                            V* history, i64 ring) {
  const int lane = thread_index() % kWarpSize, warp = thread_index() / kWarpSize;
  const i64 line = block_index(), row = filters.of_line(line) * (order + 1);
  const i64 start = line / inner * length * inner + line % inner;
  const auto offset = [&](i64 t) { return start + (Reverse ? length - 1 - t : t) * inner; };
  const auto a = [&](i64 lag) { return convert<C>(*filters.a.at(row + lag)); };
  const C scale = divided(convert<C>(1.0), a(0));
  V *const past = history + line * ring, *const sums = shared_memory<V>();
  // This lane's output takes the round's output i times feedback[i].
  C feedback[kWarpSize - 1];
  JAXGPU_UNROLL
  for (int i = 0; i < kWarpSize - 1; ++i) {
    feedback[i] = i < lane && lane - i <= order ? negated(a(lane - i) * scale) : C{};
  }

  for (i64 first = 0; first < length; first += kWarpSize) {
    const i64 t = first + lane, lags = t < length ? smaller(t, order) : -1;
    V sum{};
    JAXGPU_UNROLL_4
    for (i64 lag = warp; lag <= lags; lag += Warps) {
      sum = multiply_add(convert<C>(*filters.b.at(row + lag)), convert<V>(x[offset(t - lag)]), sum);
      if (lag > lane) sum = multiply_add(negated(a(lag)), past[(t - lag) & (ring - 1)], sum);
    }
    sums[thread_index()] = sum;
    block_barrier();
    if (warp == 0) {
      JAXGPU_UNROLL
      for (int other = 1; other < Warps; ++other) sum = sum + sums[other * kWarpSize + lane];
      sum = times(scale, sum);
      JAXGPU_UNROLL
      for (int i = 0; i < kWarpSize - 1; ++i) {
        const V known = shuffle_xor(sum, lane ^ i);
        if (i < lane) sum = multiply_add(feedback[i], known, sum);
      }
      past[t & (ring - 1)] = sum;
      if (t < length) y[offset(t)] = convert<T>(sum);
    }
    block_barrier();
  }
}

}  // namespace jaxgpu::filter
