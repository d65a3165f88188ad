// This file moves numbers between XLA's arrays, in which the numbers of a field are adjacent, and
// the rows of a tile, in which the lanes of a number are adjacent.
#pragma once

#include "cpu/scan/tree/format.h"

namespace jaxgpu::cpu::scan::tree {

// No tile or batch has more lanes than this.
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

// A Matrix is some adjacent numbers in each of many narrow rows, which a batch holds transposed.
struct Matrix {
  // There are at least a vector of rows, and each has at least 16 bytes of numbers from `offset`
  // on.
  char* const* rows;
  i64 row_count, offset, numbers;
  // A number has 4 or 8 bytes, which may be two lanes.
  i64 bytes;
  // The batch has the first number at this address, and the others `stride` bytes apart.
  char* batch;
  i64 stride;
};

void load(const Matrix& matrix);
void store(const Matrix& matrix);

}  // namespace jaxgpu::cpu::scan::tree
