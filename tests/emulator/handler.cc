// This FFI handler for JAX's CPU backend runs Programs through the real CUDA launcher.
//
// Kernels see copies of XLA's buffers. Results start poisoned, operands are read-only, and each
// copy ends as near an unmapped page as its alignment allows, so a kernel that strays crashes.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cfenv>
#include <cstring>
#include <deque>
#include <memory>
#include <stdexcept>

#include "ffi/call.h"
#include "runtime/cuda_launcher.h"

namespace {

namespace ffi = xla::ffi;

constexpr unsigned char kPoison = 0xff;

class GuardedCopy {
 public:
  GuardedCopy(const ffi::AnyBuffer& buffer, bool writable)
      : original_(buffer.untyped_data()), bytes_(buffer.size_bytes()), writable_(writable) {
    void* mapping =
        mmap(nullptr, span() + 2 * page_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) throw std::bad_alloc();
    start_ = static_cast<unsigned char*>(mapping) + page_;
    mprotect(start_, span(), PROT_READ | PROT_WRITE);
    std::memset(start_, kPoison, span());
    if (writable) return;
    std::copy_n(static_cast<unsigned char*>(original_), bytes_, data());
    mprotect(start_, span(), PROT_READ);
  }
  ~GuardedCopy() { munmap(start_ - page_, span() + 2 * page_); }
  GuardedCopy(const GuardedCopy&) = delete;
  GuardedCopy& operator=(const GuardedCopy&) = delete;

  const void* original() const { return original_; }
  std::size_t bytes() const { return bytes_; }
  unsigned char* data() const {
    return start_ + (span() - bytes_) / jaxgpu::kAlignment * jaxgpu::kAlignment;
  }

  void finish() const {
    const auto written = [](unsigned char byte) { return byte != kPoison; };
    if (std::any_of(start_, data(), written)) {
      throw std::runtime_error("a kernel stored before the start of a buffer");
    }
    if (std::any_of(data() + bytes_, start_ + span(), written)) {
      throw std::runtime_error("a kernel stored past the end of a buffer");
    }
    if (writable_) std::copy_n(data(), bytes_, static_cast<unsigned char*>(original_));
  }

 private:
  std::size_t span() const { return (bytes_ / page_ + 1) * page_; }

  const std::size_t page_ = static_cast<std::size_t>(getpagesize());
  void* original_;
  std::size_t bytes_;
  bool writable_;
  unsigned char* start_;
};

// A GPU keeps subnormal numbers, which XLA's threads flush to zero.
class DefaultFloats {
 public:
  DefaultFloats() { std::fegetenv(&saved_), std::fesetenv(FE_DFL_ENV); }
  ~DefaultFloats() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

std::mutex mutex;
std::string driver_library;
std::unique_ptr<jaxgpu::CudaLauncher> launcher;
// Device 0 has this context. Each later device has the next, since each GPU has a context of its
// own.
std::uintptr_t first_context;

ffi::Error execute(std::int32_t device, ffi::RemainingArgs operands, ffi::RemainingRets results,
                   std::string_view program) {
  return jaxgpu::guarded([&] {
    const std::lock_guard lock(mutex);
    const DefaultFloats floats;
    if (!launcher) launcher = std::make_unique<jaxgpu::CudaLauncher>(driver_library);
    auto bindings = jaxgpu::collect_bindings(operands, results);
    std::deque<GuardedCopy> copies;
    for (std::size_t i = 0; i < bindings.size(); ++i) {
      const bool is_result = i >= operands.size();
      void* const original = bindings[i].data;
      copies.emplace_back(is_result ? **results.get<ffi::AnyBuffer>(i - operands.size())
                                    : *operands.get<ffi::AnyBuffer>(i),
                          is_result);
      bindings[i].data = copies.back().data();
      // A result that takes the last operand's memory starts with its contents.
      const std::size_t last = operands.size() - 1;
      if (is_result && !operands.empty() && copies[last].original() == original) {
        std::copy_n(copies[last].data(), copies[last].bytes(), copies.back().data());
        bindings[last].data = bindings[i].data;
      }
    }
    const auto stream = reinterpret_cast<jaxgpu::Driver::Stream>(first_context + unsigned(device));
    launcher->load(program, stream);
    launcher->run(program, stream, bindings);
    for (const GuardedCopy& copy : copies) copy.finish();
  });
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(emulator_execute, execute,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::DeviceOrdinal>()
                                  .RemainingArgs()
                                  .RemainingRets()
                                  .Attr<std::string_view>("program"));

// The next call starts a launcher on this driver, with nothing loaded.
extern "C" void emulator_use_driver(const char* library) {
  const std::lock_guard lock(mutex);
  driver_library = library;
  launcher.reset();
}

extern "C" void emulator_use_context(std::uintptr_t id) {
  const std::lock_guard lock(mutex);
  first_context = id;
}
