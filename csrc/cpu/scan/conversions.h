// This file converts elements between the types that arrays store and the types that scans compute
// in.
#pragma once

#include "cpu/bytecode.h"

namespace jaxgpu::cpu::scan {

using Conversion = void (*)(const char* from, char* to, i64 count);

// Returns the function that converts `from` to `to`, or null if the bits need no change.
Conversion conversion(Type from, Type to);

constexpr bool is_integer(Type type) { return type <= Type::kUint64; }

constexpr i64 bytes_of(Type type) {
  constexpr i8 kBytes[] = {1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 8, 16};
  return kBytes[i64(type)];
}

}  // namespace jaxgpu::cpu::scan
