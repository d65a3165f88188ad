// This file gives fused code the scalar operations in forms that neither branch nor call.
#pragma once

#include "core/complex_scalars.h"

namespace jaxgpu::branchless {

using namespace op;

}  // namespace jaxgpu::branchless
