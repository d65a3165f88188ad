// How a vector is scanned that holds several steps of a few columns. layout.h says where they lie.
#pragma once

#include "cpu/scan/permutation.h"

namespace jaxgpu::cpu::scan {

struct Shuffles {
  static constexpr int kMostRounds = __builtin_ctz(Lanes<i32>::kCount);

  Permutation earlier[kMostRounds];  // takes each lane's column from 2^round steps before,
  Vector<i32> alone[kMostRounds];    // or marks the lanes that have no such step
  Permutation first, last;           // take each lane's column from those steps
  int rounds;                        // there are 2^rounds steps, as many as fit
};

// Null unless two steps fit.
const Shuffles* shuffles_for(i64 lanes, i64 columns, bool reverse);

}  // namespace jaxgpu::cpu::scan
