// What one thread does with its chunk of a tile: total it, and later scan it from its prefix.
#pragma once

#include "cuda/scan/run.cuh"
#include "cuda/scan/tile.cuh"

namespace jaxgpu::scan {

// Calls `visit(slot, step)` for `count` steps of a column. Reading a batch at a time hides the
// latency of shared memory, which the compiler cannot do across the visitor's writes.
template <class Scan, class Visit>
JAXGPU_INLINE void walk(const Scan& scan, const Tile& tile, int first, int count, int column,
                        Visit visit) {
  constexpr int kBatch = larger(1, smaller(8, int(96 / sizeof(typename Scan::Step))));
  const int stride = tile.stride();
  int slot = tile.slot(first, column);
  JAXGPU_NO_UNROLL
  for (; count >= kBatch; count -= kBatch, slot += kBatch * stride) {
    typename Scan::Step steps[kBatch];
    JAXGPU_UNROLL
    for (int i = 0; i < kBatch; ++i) steps[i] = scan.read(slot + i * stride);
    JAXGPU_UNROLL
    for (int i = 0; i < kBatch; ++i) visit(slot + i * stride, steps[i]);
  }
  JAXGPU_NO_UNROLL
  for (; count > 0; --count, slot += stride) visit(slot, scan.read(slot));
}

struct Chunk {
  int begin, end;  // steps of the tile

  template <int Threads>
  JAXGPU_INLINE Chunk(const Tile& tile, const Seat<Threads>& seat)
      : begin(seat.chunk * int(tile.tiling.items)),
        end(smaller(begin + int(tile.tiling.items), tile.steps)) {}
};

// The steps that a thread has met in its current line, combined.
template <class Op>
struct Piece {
  typename Op::State state{};
  bool started = false, restarts = false;

  JAXGPU_INLINE void add(typename Op::State later, bool reset) {
    state = started && !reset ? Op::combine(state, later) : later;
    started = true;
    restarts |= reset;
  }
};

// Only the chunk's last line matters, since its start forgets the others.
template <class Scan, class Op = typename Scan::Operator>
JAXGPU_INLINE Run<Op> chunk_total(Scan& scan, const Tile& tile, Chunk chunk, int column) {
  if (chunk.begin >= chunk.end || column >= tile.columns) return {};
  const int passed = tile.lines_before(chunk.end - 1);
  const int first = larger(chunk.begin, passed * tile.period);
  const Line line = tile.line(passed, column);
  scan.for_each_input([&](auto& input) { input.enter(line); });
  Piece<Op> piece;
  // Lines often start in the same bank, so threads set out at one distance from their chunks' ends.
  const int from = larger(chunk.begin, chunk.end - tile.period),
            first_slot = tile.slot(first, column);
  walk(scan, tile, from, chunk.end - from, column, [&](int slot, auto step) {
    if (tile.tiling.packed && slot == first_slot) piece = {piece.state};
    piece.add(scan.state(step), step.reset);
  });
  const Run<Op> total{piece.state, piece.restarts ? kPresent | kRestarts : kPresent};
  return tile.opens_line(first - passed * tile.period) ? scan.opening(line).then(total) : total;
}

// Steps are combined among themselves first, and then with the prefix, so that a large prefix does
// not swallow small terms one at a time.
template <class Scan, class Op>
JAXGPU_INLINE void chunk_scan(Scan& scan, const Tile& tile, Chunk chunk, int column,
                              Run<Op> prefix) {
  if (chunk.begin >= chunk.end) return;
  int passed = tile.lines_before(chunk.begin), offset = chunk.begin - passed * tile.period;
  Piece<Op> piece;
  Run<Op> before;
  const auto enter = [&] {
    const Line line = tile.line(passed, column);
    scan.for_each_input([&](auto& input) { input.enter(line); });
    if (tile.opens_line(offset)) prefix = scan.opening(line);
    piece = {piece.state};
    before = prefix;
  };
  const auto advance = [&](int slot, auto step) {
    piece.add(scan.state(step), step.reset);
    const bool alone = piece.restarts || !prefix.present();
    const auto after = alone ? piece.state : Op::combine(prefix.state, piece.state);
    scan.write(slot, step, before, after);
    before = {after, kPresent};
  };

  enter();
  const int count = chunk.end - chunk.begin;
  if (!tile.tiling.packed) {
    walk(scan, tile, chunk.begin, count, column, advance);
    if (tile.closes_line(offset + count)) scan.close(tile.line(0, column), before.state);
    return;
  }
  // A loop for each line would bring a warp's threads to the starts of lines together, and so often
  // to one bank. Instead they keep in step, and look for the end of a line every time.
  int slot = tile.slot(chunk.begin, column);
  JAXGPU_UNROLL_4
  for (int i = 0; i < count; ++i, slot += tile.stride()) {
    if (offset == tile.period) {
      ++passed;
      offset = 0;
      enter();
    }
    advance(slot, scan.read(slot));
    if (++offset == tile.period) scan.close(tile.line(passed, column), before.state);
  }
}

}  // namespace jaxgpu::scan
