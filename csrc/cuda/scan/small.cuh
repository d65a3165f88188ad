// This file scans a small array of short lines, whose time is set by one thread's instructions and
// not by memory. It is a Kogge-Stone scan within a warp.
//
// `LineThreads` neighbouring threads of a warp take a line, and each of them holds `ChunkSteps`
// consecutive steps in registers. There are no tiles, so a slot is an index into the array itself.
// The kernel uses no shared memory, and has no barrier.
#pragma once

#include "cuda/scan/adapters.cuh"
#include "cuda/scan/block.cuh"
#include "cuda/scan/thread.cuh"

namespace jaxgpu::scan {

template <int Threads, int LineThreads, int ChunkSteps, class Adapter>
JAXGPU_INLINE void scan_small(Adapter adapter, i64 lines, i64 length, i64 inner, int direction) {
  using Op = typename Adapter::Operator;
  const u32 thread = u32(block_index()) * Threads + u32(thread_index());
  const u32 number = thread / LineThreads;
  const LineIndex line{number / u32(inner), number % u32(inner)};
  const int first = int(thread % LineThreads) * ChunkSteps;
  const int left = number < lines ? int(length) - first : 0;
  const int position = direction > 0 ? first : int(length) - 1 - first;
  const int slot = (int(line.outer) * int(length) + position) * int(inner) + int(line.column);
  const int stride = direction * int(inner);

  typename Adapter::Step steps[ChunkSteps] = {};
  Subtotal<Op> start;
  if (left > 0) adapter.for_each_input([&](auto& input) { input.enter(line); });
  if (left > 0 && first == 0) start = adapter.line_start(line);
  RunningTotal<Op> own;
  JAXGPU_UNROLL
  for (int i = 0; i < ChunkSteps; ++i) {
    if (i < left) steps[i] = adapter.read(slot + i * stride);
    own.add(adapter.state(steps[i]), steps[i].reset);  // Steps past the end reach no result.
  }

  // The start of a line restarts the scan, so nothing passes from one line's threads to the next's.
  Subtotal<Op> total = start.then(own.subtotal());
  JAXGPU_UNROLL
  for (int distance = 1; distance < LineThreads; distance *= 2) {
    total = from_lane_below(total, distance).joined(total);
  }
  const Subtotal<Op> earlier = LineThreads > 1 ? from_lane_below(total, 1) : start;
  typename WriterOf<Adapter>::Type writer(first == 0 ? start : earlier);
  JAXGPU_UNROLL
  for (int i = 0; i < ChunkSteps; ++i) {
    if (i < left) writer.advance(adapter, slot + i * stride, steps[i]);
  }
  if (left > 0 && left <= ChunkSteps) adapter.finish_line(line, writer.state());
}

}  // namespace jaxgpu::scan
