// This file declares a Program as the runtime reads it. docs/internals/program-format.md defines
// the bytes.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace jaxgpu {

constexpr std::uint32_t kFormatVersion = 1;
constexpr std::size_t kMaxArguments = 256;

using Digest = std::array<unsigned char, 32>;

enum class Role : std::uint32_t { kInput, kTable, kOutput, kWorkspace, kFlags };

struct Buffer {
  std::string name;
  Role role;
  std::string dtype;
  std::uint32_t item_bytes;
  // The size counts elements.
  std::uint64_t size;
};

struct Kernel {
  std::string entry;
  // The digest is the SHA-256 of `code`.
  Digest digest;
  // The code is a cubin, or bytecode on the CPU. It is a view of the bytes that were read.
  std::string_view code;
};

struct Argument {
  bool is_buffer;
  // The value is a buffer's index or a scalar's bits.
  std::uint64_t value;
};

struct Launch {
  std::uint32_t kernel, grid, block, shared_bytes;
  std::vector<Argument> arguments;
};

struct Program {
  std::string name, architecture;
  // The code needs at least this version of the driver, as cuDriverGetVersion counts.
  std::uint32_t driver_version;
  // The call's operands come first, and then its results.
  std::vector<Buffer> buffers;
  std::vector<Kernel> kernels;
  std::vector<Launch> launches;
};

// A loaded Program is looked up by its digest, its checksum and its length in bytes. Checking the
// body on every call would take longer than a launch, so a call that finds its Program never reads
// the body.
using ProgramKey = std::tuple<Digest, std::uint32_t, std::size_t>;

// Both functions throw Error for bytes that are damaged or come from a later release. `read_key`
// looks only at the header.
ProgramKey read_key(std::string_view bytes);
Program read_program(std::string_view bytes);

}  // namespace jaxgpu
