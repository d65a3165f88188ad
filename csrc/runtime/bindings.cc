#include "runtime/bindings.h"

#include <algorithm>
#include <string>

#include "runtime/error.h"

namespace jaxgpu {
namespace {

std::string describe(bool writable, std::string_view dtype, std::uint64_t size) {
  return (writable ? "result " : "operand ") + std::string(dtype) + "[" + std::to_string(size) +
         "]";
}

// XLA's GPU compiler can pass a slice in place, and have a result written over that slice. Kernels
// would then read what other blocks have already stored.
void check_no_overlap(const Program& program, const std::vector<Binding>& bindings) {
  const auto start = [&](std::size_t i) {
    return reinterpret_cast<std::uintptr_t>(bindings[i].data);
  };
  const auto end = [&](std::size_t i) {
    return start(i) + program.buffers[i].size * program.buffers[i].item_bytes;
  };
  for (std::size_t i = 0; i < bindings.size(); ++i) {
    if (!bindings[i].writable) continue;
    // Operands come before results, so this loop meets every pair that includes a result.
    for (std::size_t j = 0; j < i; ++j) {
      if (std::max(start(i), start(j)) < std::min(end(i), end(j))) {
        throw Error::misplaced_binding(program.name + ", buffer " + program.buffers[i].name,
                                       "memory of its own",
                                       "memory that overlaps " + program.buffers[j].name);
      }
    }
  }
}

}  // namespace

std::vector<Binding> without_updated_operand(const Program& program,
                                             std::vector<Binding> bindings) {
  const auto results =
      std::find_if(bindings.begin(), bindings.end(), [](auto& each) { return each.writable; });
  if (bindings.size() == program.buffers.size() + 1 && results != bindings.begin()) {
    const auto is_operand = [&](auto& each) { return each.data == results[-1].data; };
    if (std::any_of(results, bindings.end(), is_operand)) bindings.erase(results - 1);
  }
  return bindings;
}

void check_bindings(const Program& program, const std::vector<Binding>& bindings) {
  if (bindings.size() != program.buffers.size()) {
    throw Error::binding_mismatch(program.name, std::to_string(program.buffers.size()) + " buffers",
                                  std::to_string(bindings.size()) + " buffers");
  }
  for (std::size_t i = 0; i < bindings.size(); ++i) {
    const Buffer& want = program.buffers[i];
    const Binding& got = bindings[i];
    const bool writable = want.role != Role::kInput && want.role != Role::kTable;
    if (got.writable != writable || got.dtype != want.dtype || got.size != want.size) {
      throw Error::binding_mismatch(program.name + ", buffer " + want.name,
                                    describe(writable, want.dtype, want.size),
                                    describe(got.writable, got.dtype, got.size));
    }
    const auto address = reinterpret_cast<std::uintptr_t>(got.data);
    if (want.size > 0 && (address == 0 || address % kAlignment != 0)) {
      throw Error::misplaced_binding(
          program.name + ", buffer " + want.name,
          "an address aligned to " + std::to_string(kAlignment) + " bytes",
          "address " + std::to_string(address));
    }
  }
  check_no_overlap(program, bindings);
}

}  // namespace jaxgpu
