#include "runtime/program.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "runtime/error.h"

namespace jaxgpu {
namespace {

constexpr std::string_view kMagic = "JAXGPUPG";

void require(bool condition, const char* otherwise) {
  if (condition) return;
  throw Error::dispatch(std::string("the Program in this call is damaged: ") + otherwise,
                        "export or compile the function again");
}

// Returns the CRC-32 of the bytes, as zlib computes it.
std::uint32_t checksum(std::string_view bytes) {
  static const auto table = [] {
    std::array<std::uint32_t, 256> entries{};
    for (std::uint32_t i = 0; i < entries.size(); ++i) {
      std::uint32_t crc = i;
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? 0xedb88320u : 0);
      entries[i] = crc;
    }
    return entries;
  }();
  std::uint32_t crc = ~0u;
  for (char c : bytes) crc = table[(crc ^ static_cast<unsigned char>(c)) & 0xff] ^ (crc >> 8);
  return ~crc;
}

class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : rest_(bytes) {}

  std::string_view rest() const { return rest_; }

  std::string_view take(std::size_t count) {
    require(count <= rest_.size(), "it ends early");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::uint32_t u32() { return static_cast<std::uint32_t>(little_endian(4)); }
  std::uint64_t u64() { return little_endian(8); }
  std::string_view blob() { return take(u32()); }

  Digest digest() {
    Digest result;
    std::memcpy(result.data(), take(result.size()).data(), result.size());
    return result;
  }

  // The list grows as it is read, so a damaged count runs out of bytes instead of memory.
  template <class Read>
  auto list(Read read) {
    std::vector<decltype(read())> items;
    for (std::uint32_t left = u32(); left > 0; --left) items.push_back(read());
    return items;
  }

 private:
  std::uint64_t little_endian(std::size_t count) {
    const std::string_view bytes = take(count);
    std::uint64_t value = 0;
    while (count-- > 0) value = value << 8 | static_cast<unsigned char>(bytes[count]);
    return value;
  }

  std::string_view rest_;
};

// Leaves the reader at the digest, and returns the checksum that the header states for everything
// from there on.
std::uint32_t read_header(ByteReader& in) {
  require(in.take(kMagic.size()) == kMagic, "it does not start as a Program");
  const std::uint32_t version = in.u32();
  if (version > kFormatVersion) {
    throw Error::backend_unavailable(
        "the Program in this call has format version " + std::to_string(version) +
            ", and this jaxgpu reads up to " + std::to_string(kFormatVersion),
        "install the jaxgpu release that exported it, or a later one");
  }
  require(version > 0, "its format version is zero");
  return in.u32();
}

// NumPy's names of dtypes end in their number of bits.
bool has_item_bytes(std::string_view dtype, std::uint64_t item_bytes) {
  if (dtype == "bool") return item_bytes == 1;
  const std::size_t digits = std::min(dtype.find_first_of("0123456789"), dtype.size());
  return item_bytes > 0 && dtype.substr(digits) == std::to_string(8 * item_bytes);
}

Buffer read_buffer(ByteReader& in) {
  // Braced initialisers are evaluated in order.
  Buffer buffer{std::string(in.blob()), Role{in.u32()}, std::string(in.blob()), in.u32(), in.u64()};
  require(buffer.role <= Role::kFlags, "a buffer has an unknown role");
  // The width must agree with the dtype, because a call's buffers are checked by dtype and elements
  // while flags are cleared by bytes.
  require(has_item_bytes(buffer.dtype, buffer.item_bytes), "a dtype has the wrong width");
  constexpr std::uint64_t kMaxBytes = std::numeric_limits<std::int64_t>::max();
  require(buffer.size <= kMaxBytes / buffer.item_bytes, "a buffer has an impossible size");
  return buffer;
}

Kernel read_kernel(ByteReader& in) {
  Kernel kernel{std::string(in.blob()), in.digest(), in.blob()};
  // The entry point becomes a C string, and on the CPU also a part of a library's path.
  constexpr char kInNames[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  require(!kernel.entry.empty() && kernel.entry.find_first_not_of(kInNames) == std::string::npos,
          "an entry point is no identifier");
  return kernel;
}

Argument read_argument(ByteReader& in, const Program& program) {
  const std::uint32_t kind = in.u32();
  require(kind <= 1, "an argument has an unknown kind");
  const Argument argument{kind == 1, in.u64()};
  require(!argument.is_buffer || argument.value < program.buffers.size(),
          "a launch binds an undeclared buffer");
  return argument;
}

Launch read_launch(ByteReader& in, const Program& program) {
  Launch launch{in.u32(), in.u32(), in.u32(), in.u32(),
                in.list([&] { return read_argument(in, program); })};
  require(launch.kernel < program.kernels.size(), "a launch names an undeclared kernel");
  require(launch.grid > 0 && launch.block > 0, "a launch has no threads");
  require(launch.arguments.size() <= kMaxArguments, "a launch has too many arguments");
  return launch;
}

}  // namespace

ProgramKey read_key(std::string_view bytes) {
  ByteReader in(bytes);
  const std::uint32_t stated = read_header(in);
  return {in.digest(), stated, bytes.size()};
}

Program read_program(std::string_view bytes) {
  ByteReader in(bytes);
  const std::uint32_t expected = read_header(in);
  require(checksum(in.rest()) == expected, "its checksum is wrong");
  in.digest();

  Program program;
  program.name = in.blob();
  program.architecture = in.blob();
  program.driver_version = in.u32();
  program.buffers = in.list([&] { return read_buffer(in); });
  program.kernels = in.list([&] { return read_kernel(in); });
  program.launches = in.list([&] { return read_launch(in, program); });
  require(in.rest().empty(), "bytes follow its end");
  return program;
}

}  // namespace jaxgpu
