// This file lays a scan's steps and columns over the vectors of this instruction set, and sizes its
// tiles.
//
// A wide array has one column in each lane. A narrow array has fewer columns than there are lanes,
// so one vector holds several steps, as many as the largest power of two that fits. The steps start
// from the vector's first lane, or from its last lane in reverse, and any lanes left over overlap
// the steps to come.
#pragma once

#include "cpu/scan/arrays.h"

namespace jaxgpu::cpu::scan {

// A slice is cut into sections of this many vectors. Within a section the vectors are combined one
// by one, and each adds a rounding error. The sections are then combined pairwise.
constexpr i64 kSectionVectors = 32;
// The loops of compensated.h carry those errors along, so their sections can be longer.
constexpr i64 kCompensatedSectionVectors = 128;
// A tile has about this many bytes, so that its copies stay in the L1 cache.
constexpr i64 kTileBytes = 8192;
// A tile loop prefetches each array this many bytes ahead.
constexpr i64 kAheadBytes = 4096;
// A step of more than this many vectors is scanned across its columns. The partials then live in
// memory, but there are enough independent chains of them to hide that latency.
constexpr i64 kMostDownVectors = 3;

constexpr i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }
constexpr int floor_log2(i64 x) { return 63 - __builtin_clzll(u64(x)); }

struct LaneLayout {
  i64 lanes, inner;
  bool reverse;
  // `shuffles` is null unless a vector holds several steps.
  const Shuffles* shuffles;
  // A vector holds 2^rounds steps.
  int rounds;
  i64 section_steps;
  // A tile within one slice has this many steps, which divides `section_steps`.
  i64 tile_steps;
  // A packed tile has this many whole slices. It is 1 if slices are not packed.
  i64 tile_slices;
  // The loops prefetch this many vectors ahead in each column.
  i64 ahead;
  LoopOrder order;

  LaneLayout(const Header& header, i64 lane_count, i64 width, bool compensated)
      : lanes(lane_count), inner(header.inner), reverse(header.reverse) {
    const i64 steps = kTileBytes / (width * bytes_of(header.number));
    shuffles = shuffles_for(lanes, inner, reverse);
    rounds = shuffles ? shuffles->rounds : 0;
    section_steps = (compensated && rounds > 0 ? kCompensatedSectionVectors : kSectionVectors)
                    << rounds;
    tile_steps = smaller(section_steps, i64(1) << floor_log2(larger<i64>(steps, 1)));
    ahead = ceil_div(kAheadBytes, (width << rounds) * bytes_of(header.number));
    order = rounds > 0                         ? kAlongLines
            : width > kMostDownVectors * lanes ? kAcrossColumns
                                               : kDownColumns;
    const bool whole = header.strips == 1 && header.chunk_steps == header.length;
    const bool packs = whole && header.length <= kSectionVectors << rounds;
    tile_slices = packs ? larger<i64>(1, smaller(header.outer, steps / header.length)) : 1;
  }

  bool is_narrow() const { return inner < lanes; }
  i64 vectors(i64 steps) const { return (steps + (i64(1) << rounds) - 1) >> rounds; }

  // Returns `tile`, with a count of the elements outside it that its last vector covers.
  Tile with_overrun(Tile tile) const {
    if (!is_narrow()) return tile;
    const i64 covered = ((vectors(tile.steps) - 1) << rounds) * inner + lanes;
    (reverse ? tile.before : tile.after) = covered - tile.steps * inner;
    return tile;
  }

  // Turns a view of `steps` steps into a view of their vectors, in the direction of the scan.
  StridedView as_vectors(StridedView view, i64 steps) const {
    if (!view.start) return {};
    const i64 stride = view.step_stride << rounds;
    if (!reverse) return {view.start, stride, view.column_stride};
    return {view.at(steps - 1, is_narrow() ? inner - lanes : 0), -stride, view.column_stride};
  }
};

}  // namespace jaxgpu::cpu::scan
