// This file moves numbers between XLA's arrays, in which the numbers of a field are adjacent, and
// the rows of a tile, in which the lanes of a number are adjacent.
#pragma once

#include "cpu/scan/tree/format.h"

namespace jaxgpu::cpu::scan::tree {

// No tile has more lanes than this.
constexpr i64 kMostTileLanes = 512;

// A Span is a range of a tile's lanes whose chunks are evenly spaced in an array.
struct Span {
  // The first of the chunks has its first step at this address.
  std::uint64_t address;
  i64 lanes;
};

// A Transfer describes one field of a tile's chunks, over some consecutive steps.
struct Transfer {
  const FieldRecord& field;
  // These spans add up to the tile's lanes. Within each, chunks are `lane_stride` bytes apart.
  const Span* spans;
  i64 span_count, lanes, lane_stride;
  // Each of the `steps` steps has one of these rows.
  char* const* rows;
  i64 steps;
  i64 slot_bytes;
};

void load(const Transfer& transfer);
void store(const Transfer& transfer);

}  // namespace jaxgpu::cpu::scan::tree
