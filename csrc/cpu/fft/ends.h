// The two ends of a Transfer for one tile: its lines in memory, and their slots.
#pragma once

#include "cpu/fft/lines.h"
#include "cpu/lanes.h"

namespace jaxgpu::cpu::fft {

template <class T>
constexpr int kLanes = Lanes<T>::kCount;

template <class T>
struct Ends {
  const Transfer* transfer;
  void* data;
  Lanes<T>* tile;
  Values offsets;    // of position 0 of each line
  i64 pitch, lanes;  // the step between positions, and the lanes that have a line
  Range all;         // the positions that move in vectors
  bool streams;

  JAXGPU_INLINE Lanes<T>* slot(i64 part, i64 p) const {
    return tile + (transfer->views[part].start + p * transfer->views[part].step);
  }
  JAXGPU_INLINE T* address(i64 lane, i64 p) const {
    return static_cast<T*>(data) + (offsets[lane] + p * pitch);
  }
};

}  // namespace jaxgpu::cpu::fft
