// This file checks the buffers that a call receives against those that its Program declares.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "runtime/program.h"

namespace jaxgpu {

// Kernels move this many bytes at once. XLA aligns whole buffers that far, but not slices of
// buffers.
constexpr std::uint64_t kAlignment = 16;

// A Binding is one buffer of a call.
struct Binding {
  void* data;
  // The dtype goes by NumPy's name.
  std::string_view dtype;
  // The size counts elements.
  std::uint64_t size;
  // A result is writable, and an operand is not.
  bool writable;
};

// A result may start as an operand and take its memory. The call then has that operand last, and
// the Program has no buffer for it. This returns the bindings without it.
std::vector<Binding> without_updated_operand(const Program& program, std::vector<Binding> bindings);

// Throws Error::binding_mismatch unless the count, roles, dtypes, sizes and alignments all fit, and
// no result overlaps another buffer.
void check_bindings(const Program& program, const std::vector<Binding>& bindings);

}  // namespace jaxgpu
