// The scanned axis, as the three-pass kernels see it.
//
// Each line is cut into tiles, counted in the direction of travel. Pass one writes the total of
// every tile but the last, so it sees full tiles only and the operator needs no identity. Pass two
// scans those totals forwards, with the same kernels. Pass three scans tile t from entry t - 1.
#pragma once

#include "core/types.h"

namespace jaxgpu::scan {

// An (outer, length, inner) array.
struct Axis {
  i64 outer, length, inner;
  i64 tiles;      // in each line
  i64 direction;  // 1, or -1 for a reverse scan

  // The position along the axis that lies `step` steps from the start of the scan.
  JAXGPU_INLINE i64 position(i64 step) const { return direction > 0 ? step : length - 1 - step; }
};

}  // namespace jaxgpu::scan
