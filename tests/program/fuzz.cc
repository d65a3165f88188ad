// This program feeds damaged Programs to the reader and the CUDA launcher. fuzz.py builds it, and
// runs it as follows:
//
//   fuzz SEED ROUNDS SECONDS PROGRAM...
//
// The fuzzer tries every truncation, and then rounds of mutations until it runs out of rounds or
// seconds. Each input goes in twice: as it is, which the reader must refuse, and with its checksum
// corrected, which the reader must either refuse or understand. This executable is its own CUDA
// driver, and runs no kernel.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <random>

#include "runtime/cuda_launcher.h"
#include "runtime/error.h"

namespace fuzz {

using namespace jaxgpu;

constexpr std::size_t kChecksumAt = 12, kDigestAt = 16, kBodyAt = 48;

std::vector<std::uint64_t> driver_log;
std::map<std::string, long> outcomes;

void expect(bool condition, const char* promise) {
  if (condition) return;
  std::fprintf(stderr, "A broken promise: %s\n", promise);
  std::abort();
}

std::string number(std::uint64_t value, std::size_t bytes = 4) {
  std::string result(bytes, 0);
  for (std::size_t i = 0; i < bytes; ++i) result[i] = char(value >> 8 * i);
  return result;
}

// Returns the bytes with their checksum corrected.
std::string resealed(std::string bytes) {
  static const auto table = [] {
    std::vector<std::uint32_t> entries;
    for (std::uint32_t i = 0; i < 256; ++i) {
      std::uint32_t entry = i;
      for (int bit = 0; bit < 8; ++bit) entry = entry / 2 ^ entry % 2 * 0xedb88320u;
      entries.push_back(entry);
    }
    return entries;
  }();
  if (bytes.size() < kDigestAt) return bytes;
  std::uint32_t crc = ~0u;
  for (char c : std::string_view(bytes).substr(kDigestAt)) {
    crc = table[std::uint8_t(crc ^ std::uint8_t(c))] ^ crc >> 8;
  }
  return bytes.replace(kChecksumAt, 4, number(~crc));
}

std::string body_of(const Program& program) {
  const auto blob = [](std::string_view bytes) { return number(bytes.size()).append(bytes); };
  std::string body = blob(program.name) + blob(program.architecture);
  body += number(program.driver_version) + number(program.buffers.size());
  for (const Buffer& buffer : program.buffers) {
    body += blob(buffer.name) + number(std::uint32_t(buffer.role)) + blob(buffer.dtype);
    body += number(buffer.item_bytes) + number(buffer.size, 8);
  }
  body += number(program.kernels.size());
  for (const Kernel& kernel : program.kernels) {
    body += blob(kernel.entry).append(kernel.digest.begin(), kernel.digest.end());
    body += blob(kernel.code);
  }
  body += number(program.launches.size());
  for (const Launch& launch : program.launches) {
    body += number(launch.kernel) + number(launch.grid) + number(launch.block);
    body += number(launch.shared_bytes) + number(launch.arguments.size());
    for (Argument each : launch.arguments) body += number(each.is_buffer) + number(each.value, 8);
  }
  return body;
}

void check_invariants(const Program& program, std::string_view bytes) {
  expect(body_of(program) == bytes.substr(kBodyAt), "a Program is all that its bytes say");
  for (const Buffer& buffer : program.buffers) {
    expect(buffer.role <= Role::kFlags, "a role is known");
    expect(buffer.item_bytes > 0 && buffer.size <= std::uint64_t(INT64_MAX) / buffer.item_bytes,
           "a buffer's bytes can be counted");
  }
  for (const Kernel& kernel : program.kernels) {
    expect(kernel.entry.find_first_of(std::string("/\0", 2)) == std::string::npos,
           "an entry point is one C string, and no path");
  }
  for (const Launch& launch : program.launches) {
    expect(launch.kernel < program.kernels.size(), "a launch's kernel is declared");
    expect(launch.grid > 0 && launch.block > 0, "a launch has threads");
    expect(launch.arguments.size() <= kMaxArguments, "a launch's arguments fit");
    for (Argument each : launch.arguments) {
      expect(!each.is_buffer || each.value < program.buffers.size(), "a buffer is declared");
    }
  }
}

// A Subject holds an intact Program, the buffers of its call, and a launcher that has loaded it.
class Subject {
 public:
  explicit Subject(std::string bytes) : intact_(std::move(bytes)), program_(read_program(intact_)) {
    expect(resealed(intact_) == intact_, "the harness's checksum is the writer's");
    for (const Buffer& buffer : program_.buffers) {
      memory_.emplace_back(new char[buffer.size * buffer.item_bytes]);
      bindings_.push_back(
          {memory_.back().get(), buffer.dtype, buffer.size, buffer.role >= Role::kOutput});
    }
    expect(launch(loaded_, intact_), "the intact Program runs");
    intact_log_ = driver_log;
  }

  const std::string& intact() const { return intact_; }

  void test(const std::string& damaged) {
    if (damaged == intact_) return;
    const Copy copy(damaged);
    expect(!is_read(copy.bytes, "as it is"), "the reader refuses damage");
    if (launch(loaded_, copy.bytes)) {
      ++outcomes["as it is: ran the intact Program that was loaded"];
      expect(damaged.size() == intact_.size() && !damaged.compare(0, kBodyAt, intact_, 0, kBodyAt),
             "a loaded Program is found by its whole header and its length");
      expect(driver_log == intact_log_, "damage never changes what a loaded Program does");
    }

    const Copy sealed(resealed(damaged));
    if (!is_read(sealed.bytes, "resealed")) return;
    CudaLauncher fresh("");
    if (launch(fresh, sealed.bytes)) ++outcomes["resealed: launched"];
  }

 private:
  // Unlike a string, a Copy has no spare bytes, so the sanitiser sees a read past the end.
  struct Copy {
    explicit Copy(const std::string& from) : memory(from.begin(), from.end()) {}
    std::vector<char> memory;
    std::string_view bytes{memory.data(), memory.size()};
  };

  static bool is_read(std::string_view bytes, const std::string& how) {
    ++outcomes["inputs"];
    try {
      check_invariants(read_program(bytes), bytes);
      ++outcomes[how + ": read"];
      return true;
    } catch (const Error& error) {
      const std::string_view message = error.what();
      const std::string_view cause = message.substr(0, message.find(". Fix: "));
      const bool is_damaged = cause.find("JAXGPU_DISPATCH: ") == 0;
      expect(is_damaged || cause.find("format version") != cause.npos, "an error has its code");
      ++outcomes[(how + ": ")
                     .append(is_damaged ? cause.substr(cause.rfind(": ") + 2)
                                        : "it is from a later release")];
      return false;
    }
  }

  bool launch(CudaLauncher& launcher, std::string_view bytes) const {
    driver_log.clear();
    try {
      launcher.load(bytes, nullptr);
      launcher.run(bytes, nullptr, bindings_);
      return true;
    } catch (const Error&) {
      expect(driver_log.empty(), "a refused call starts nothing");
      return false;
    }
  }

  const std::string intact_;
  const Program program_;
  std::vector<std::unique_ptr<char[]>> memory_;
  std::vector<Binding> bindings_;
  // To dlopen, the empty name means this executable.
  CudaLauncher loaded_{""};
  std::vector<std::uint64_t> intact_log_;
};

std::string mutated(std::string bytes, std::mt19937_64& random) {
  const auto below = [&](std::size_t limit) { return std::size_t(random() % limit); };
  const auto stated = [&](std::size_t at) {
    std::uint32_t value = 0;
    bytes.copy(reinterpret_cast<char*>(&value), 4, at);
    return value;
  };
  do {
    // The kernels' code fills the middle of a Program, and the fields lie near the ends.
    const std::size_t near = below(std::min<std::size_t>(bytes.size(), 512));
    const std::size_t places[] = {near, bytes.size() - 1 - near, below(bytes.size())};
    const std::size_t at = places[below(3)], span = 1 + below(std::size_t(1) << below(8));
    const std::uint64_t edges[] = {0, 1, 2, 5, 257, INT32_MAX, UINT32_MAX, INT64_MAX, UINT64_MAX};
    const std::size_t width = below(2) ? 4 : 8;
    switch (below(8)) {
      case 0: bytes[at] = char(bytes[at] ^ 1 << below(8)); break;
      case 1: bytes[at] = char(random()); break;
      case 2: bytes.replace(at, width, number(edges[below(std::size(edges))], width)); break;
      case 3: bytes.replace(at, 4, number(stated(at) + below(9) - 4)); break;
      case 4: bytes.erase(at, span); break;
      case 5: bytes.insert(at, bytes.substr(below(bytes.size()), span)); break;
      case 6: bytes.replace(at, span, bytes.substr(below(bytes.size()), span)); break;
      default: {  // This lengthens what may be a list of arguments, to either side of its limit.
        const std::size_t more = 240 + below(20);
        bytes.replace(at, 4, number(stated(at) + more) + std::string(12 * more, 0));
      }
    }
  } while (!bytes.empty() && below(3) == 0);
  return bytes;
}

std::string contents(const char* path) {
  std::FILE* file = std::fopen(path, "rb");
  expect(file != nullptr, "a Program's file opens");
  std::string bytes;
  for (int c; (c = std::fgetc(file)) != EOF;) bytes += char(c);
  std::fclose(file);
  return bytes;
}

}  // namespace fuzz

extern "C" {

int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
int cuGetErrorName(int, const char**) { return 1; }
int cuGetErrorString(int, const char**) { return 1; }
int cuStreamGetCtx(jaxgpu::Driver::Stream, jaxgpu::Driver::Context*) { return 0; }
int cuCtxGetId(jaxgpu::Driver::Context, unsigned long long* id) { return *id = 1, 0; }
int cuCtxPushCurrent_v2(jaxgpu::Driver::Context) { return 0; }
int cuCtxPopCurrent_v2(jaxgpu::Driver::Context*) { return 0; }
int cuFuncSetAttribute(jaxgpu::Driver::Function, int, int value) { return value < 0; }

int cuModuleLoadData(jaxgpu::Driver::Module* module, const void* code) {
  *module = static_cast<jaxgpu::Driver::Module>(const_cast<void*>(code));
  return 0;
}

int cuModuleGetFunction(jaxgpu::Driver::Function* function, jaxgpu::Driver::Module module,
                        const char*) {
  *function = reinterpret_cast<jaxgpu::Driver::Function>(module);
  return 0;
}

int cuMemsetD8Async(unsigned long long address, unsigned char value, std::size_t count,
                    jaxgpu::Driver::Stream) {
  std::memset(reinterpret_cast<void*>(address), value, count);
  fuzz::driver_log.insert(fuzz::driver_log.end(), {address, count});
  return 0;
}

int cuLaunchKernel(jaxgpu::Driver::Function function, unsigned grid, unsigned, unsigned,
                   unsigned block, unsigned, unsigned, unsigned shared_bytes,
                   jaxgpu::Driver::Stream, void** arguments, void**) {
  // Reading this byte shows the sanitiser whether the module's code is still allocated.
  const auto first_byte = *reinterpret_cast<unsigned char*>(function);
  fuzz::driver_log.insert(fuzz::driver_log.end(), {first_byte, grid, block, shared_bytes});
  for (std::size_t i = 0; i < jaxgpu::kMaxArguments && arguments[i] != nullptr; ++i) {
    fuzz::driver_log.push_back(*static_cast<std::uint64_t*>(arguments[i]));
  }
  return 0;
}

}  // extern "C"

int main(int count, char** arguments) {
  using namespace fuzz;
  expect(count > 4, "the arguments are a seed, the rounds, the seconds and some Programs");
  std::mt19937_64 random(std::stoull(arguments[1]));
  std::vector<std::unique_ptr<Subject>> subjects;
  for (int i = 4; i < count; ++i) {
    Subject& subject = *subjects.emplace_back(std::make_unique<Subject>(contents(arguments[i])));
    for (std::size_t length = 0; length < subject.intact().size(); ++length) {
      subject.test(subject.intact().substr(0, length));
    }
  }

  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::seconds(std::stol(arguments[3]));
  for (long left = std::stol(arguments[2]); left > 0 && Clock::now() < deadline; --left) {
    for (const auto& subject : subjects) subject->test(mutated(subject->intact(), random));
  }
  for (const auto& [outcome, times] : outcomes) std::printf("%ld %s\n", times, outcome.c_str());
}
