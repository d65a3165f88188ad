// This kernel runs a compiled `lax.scan`. One thread walks each lane through all its steps, in
// order, and keeps the lane's state in registers. The thread moves its own data, and fetches the
// next Batch steps while it runs the present ones.
//
// jaxgpu/_loop/cuda/source.py generates the Body, and describes its methods.
#pragma once

#include "cuda/intrinsics.cuh"
#include "cuda/loop/arithmetic.cuh"

namespace jaxgpu::loop {

template <i64 Steps, i64 Lanes, int Threads, int Batch, class Body>
JAXGPU_INLINE void direct(const Body& body) {
  const i64 lane = block_index() * Threads + thread_index();
  if (lane >= Lanes) return;
  constexpr i64 kWhole = Steps / Batch * Batch;
  constexpr int kRest = Steps % Batch;
  struct Fetched {
    typename Body::Raw raw;
    typename Body::Late late;
  };
  const auto fetch = [&](i64 step) {
    return Fetched{body.fetch(step, 0, lane), body.fetch_late(step, 0, lane)};
  };
  Fetched now[Batch], next[Batch];
  JAXGPU_UNROLL
  for (int i = 0; i < Batch; ++i) next[i] = now[i] = fetch(i);
  const auto held = body.hold(0, lane);
  auto state = body.start(0, lane);
  const auto run = [&](i64 step, const Fetched& fetched) {
    const auto in = body.prepare(step, 0, lane, held, fetched.raw);
    body.put(step, 0, lane, held, fetched.late, body.step(step, 0, lane, held, in, {}, state));
  };
  JAXGPU_NO_UNROLL
  for (i64 first = 0; first < kWhole; first += Batch) {
    JAXGPU_UNROLL
    for (int i = 0; i < Batch; ++i) {
      if (i < kRest || first + Batch < kWhole) next[i] = fetch(first + Batch + i);
    }
    JAXGPU_UNROLL
    for (int i = 0; i < Batch; ++i) {
      run(first + i, now[i]);
      now[i] = next[i];
    }
  }
  JAXGPU_UNROLL
  for (int i = 0; i < kRest; ++i) run(kWhole + i, now[i]);
  body.finish(0, lane, state);
}

}  // namespace jaxgpu::loop
