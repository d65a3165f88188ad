// A Program as the runtime reads it. docs/internals/program-format.md defines the bytes.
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
  std::uint64_t size;  // in elements
};

struct Kernel {
  std::string entry;
  Digest digest;           // of the image
  std::string_view image;  // points into the bytes that were read
};

struct Argument {
  bool is_buffer;
  std::uint64_t value;  // a buffer's index, or a scalar's bits
};

struct Launch {
  std::uint32_t kernel, grid, block, shared_bytes;
  std::vector<Argument> arguments;
};

struct Program {
  std::string name, architecture;
  std::uint32_t driver_version;  // the oldest that loads the images, as cuDriverGetVersion counts
  std::vector<Buffer> buffers;   // the call's operands, then its results
  std::vector<Kernel> kernels;
  std::vector<Launch> launches;
};

// What a loaded Program is looked up by: its digest, its checksum and its length. Checking the body
// on every call would take longer than a launch, and a call that finds its Program never reads it.
using Identity = std::tuple<Digest, std::uint32_t, std::size_t>;

// Both throw Error for bytes that are damaged or from a later release.
Identity read_identity(std::string_view bytes);  // looks at the header alone
Program read_program(std::string_view bytes);

}  // namespace jaxgpu
