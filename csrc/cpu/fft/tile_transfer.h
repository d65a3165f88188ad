// This file describes one tile's share of a load or a store, for columns.h and rows.h to move.
#pragma once

#include "cpu/fft/lines.h"
#include "cpu/lanes.h"

namespace jaxgpu::cpu::fft {

template <class T>
constexpr int kLanes = Lanes<T>::kCount;

// A TileTransfer says where a tile's lines lie in memory, and which slots hold them.
template <class T>
struct TileTransfer {
  const TransferRecord* record;
  void* data;
  Lanes<T>* tile;
  // Position 0 of each line is this many numbers from `data`.
  LineValues offsets;
  // Positions are `pitch` numbers apart in memory. Only the first `lanes` lanes have a line.
  i64 pitch, lanes;
  // Every line has these positions, so they move as whole vectors.
  Range in_vectors;

  JAXGPU_INLINE Lanes<T>* slot(i64 part, i64 p) const {
    return tile + (record->views[part].start + p * record->views[part].stride);
  }
  JAXGPU_INLINE T* address(i64 lane, i64 p) const {
    return static_cast<T*>(data) + (offsets[lane] + p * pitch);
  }
};

}  // namespace jaxgpu::cpu::fft
