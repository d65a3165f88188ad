// This file has what one thread does with its chunk of a tile. The thread first totals the chunk,
// and later, when it has learnt its prefix, scans the chunk in place.
#pragma once

#include "cuda/scan/steps.cuh"
#include "cuda/scan/tile.cuh"

namespace jaxgpu::scan {

// A batch has at most this many steps, which is as many gates as a Gain takes before it must be
// normalised (core/gains.h). Its steps take at most this many bytes of registers.
constexpr int kMostBatchSteps = 8, kBatchBytes = 96;

// Calls `visit(slot, step)` for `count` steps of a column, and `end_batch()` after each batch of
// them. Reading a batch at a time hides the latency of shared memory, which the compiler cannot do
// across the visitor's writes.
template <class Adapter, class Visit, class EndBatch>
JAXGPU_INLINE void for_each_step(const Adapter& adapter, const Tile& tile, int first, int count,
                                 int column, Visit visit, EndBatch end_batch) {
  constexpr int kMost = Adapter::Operator::kLight ? kMostBatchSteps : 1;
  constexpr int kBatch =
      larger(1, smaller(kMost, int(kBatchBytes / sizeof(typename Adapter::Step))));
  const int stride = tile.stride();
  int slot = tile.slot(first, column);
  JAXGPU_NO_UNROLL
  for (; count >= kBatch; count -= kBatch, slot += kBatch * stride) {
    typename Adapter::Step steps[kBatch];
    JAXGPU_UNROLL
    for (int i = 0; i < kBatch; ++i) steps[i] = adapter.read(slot + i * stride);
    JAXGPU_UNROLL
    for (int i = 0; i < kBatch; ++i) visit(slot + i * stride, steps[i]);
    end_batch();
  }
  if constexpr (kBatch > 1) {
    if (count == 0) return;
    JAXGPU_NO_UNROLL
    for (; count > 0; --count, slot += stride) visit(slot, adapter.read(slot));
    end_batch();
  }
}

// A thread scans the steps [begin, end) of its tile.
struct ThreadChunk {
  int begin, end;

  template <int Threads>
  JAXGPU_INLINE ThreadChunk(const Tile& tile, const ThreadCoordinates<Threads>& coords)
      : begin(coords.chunk * int(tile.tiling.chunk_steps)),
        end(smaller(begin + int(tile.tiling.chunk_steps), tile.steps)) {}
};

// Returns the subtotal of a chunk. Only the chunk's last line matters, since the start of that line
// discards the others. Every later result inherits this total's rounding errors, which are fewer if
// each batch is totalled first.
template <class Adapter, class Op = typename Adapter::Operator>
JAXGPU_INLINE Subtotal<Op> chunk_total(Adapter& adapter, const Tile& tile, ThreadChunk chunk,
                                       int column) {
  if (chunk.begin >= chunk.end || column >= tile.columns) return {};
  const int earlier_lines = tile.lines_before(chunk.end - 1);
  const int first = larger(chunk.begin, earlier_lines * tile.line_steps),
            first_slot = tile.slot(first, column);
  const LineIndex line = tile.line(earlier_lines, column);
  adapter.for_each_input([&](auto& input) { input.enter(line); });
  RunningTotal<Op> total, batch;
  const auto visit = [&](int slot, auto step) {
    if (tile.tiling.several_lines && slot == first_slot) {
      total.started = total.restarts = batch.started = batch.restarts = false;
    }
    (kStepByStep<Adapter> ? total : batch).add(adapter.state(step), step.reset);
  };
  const auto end_batch = [&] {
    if constexpr (kStepByStep<Adapter>) {
      total.state.gate = total.state.gate.with_headroom();
    } else {
      total.add(batch);
      batch = {};
    }
  };
  // Lines often start in the same bank, so starting at the last line would make bank conflicts. All
  // threads start at one distance from the ends of their chunks, and `visit` discards whatever
  // precedes the last line.
  const int from = larger(chunk.begin, chunk.end - tile.line_steps);
  for_each_step(adapter, tile, from, chunk.end - from, column, visit, end_batch);
  const bool starts = tile.starts_line(first - earlier_lines * tile.line_steps);
  return starts ? adapter.line_start(line).then(total.subtotal()) : total.subtotal();
}

// Writes the results of a chunk, given the subtotal of all the steps before it.
template <class Adapter, class Op>
JAXGPU_INLINE void chunk_scan(Adapter& adapter, const Tile& tile, ThreadChunk chunk, int column,
                              Subtotal<Op> prefix) {
  if (chunk.begin >= chunk.end) return;
  int earlier_lines = tile.lines_before(chunk.begin);
  int offset = chunk.begin - earlier_lines * tile.line_steps;
  const auto enter_line = [&] {
    const LineIndex line = tile.line(earlier_lines, column);
    adapter.for_each_input([&](auto& input) { input.enter(line); });
    return typename WriterOf<Adapter>::Type(tile.starts_line(offset) ? adapter.line_start(line)
                                                                     : prefix);
  };

  auto writer = enter_line();
  const int count = chunk.end - chunk.begin;
  if (!tile.tiling.several_lines) {
    const auto visit = [&](int slot, auto step) { writer.advance(adapter, slot, step); };
    for_each_step(adapter, tile, chunk.begin, count, column, visit, [] {});
    if (tile.ends_line(offset + count)) adapter.finish_line(tile.line(0, column), writer.state());
    return;
  }
  // A loop for each line would bring a warp's threads to the starts of lines together, which often
  // lie in one bank. The threads instead share one loop, and look for a line's end at every step.
  int slot = tile.slot(chunk.begin, column);
  const auto advance = [&] {
    if (offset == tile.line_steps) {
      ++earlier_lines;
      offset = 0;
      writer = enter_line();
    }
    writer.advance(adapter, slot, adapter.read(slot));
    if (++offset == tile.line_steps) {
      adapter.finish_line(tile.line(earlier_lines, column), writer.state());
    }
    slot += tile.stride();
  };
  if constexpr (Op::kLight) {
    JAXGPU_UNROLL_4
    for (int i = 0; i < count; ++i) advance();
  } else {
    JAXGPU_NO_UNROLL
    for (int i = 0; i < count; ++i) advance();
  }
}

}  // namespace jaxgpu::scan
