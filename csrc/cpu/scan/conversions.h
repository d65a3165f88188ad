// Converts runs of elements between the types of arrays and those that scans compute in.
#pragma once

#include "cpu/bytecode.h"

namespace jaxgpu::cpu::scan {

using Conversion = void (*)(const char* from, char* to, i64 count);

// Null where the bits stay as they are.
Conversion conversion(Type from, Type to);

constexpr bool is_integer(Type type) { return type <= Type::kUint64; }

constexpr i64 bytes_of(Type type) {
  constexpr i8 kBytes[] = {1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 8, 16};
  return kBytes[i64(type)];
}

}  // namespace jaxgpu::cpu::scan
