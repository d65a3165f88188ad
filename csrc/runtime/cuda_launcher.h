// This file runs Programs on CUDA streams.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/bindings.h"
#include "runtime/driver.h"
#include "runtime/module_cache.h"

namespace jaxgpu {

// A CudaLauncher is thread-safe. Every method throws Error on failure and leaves the launcher
// usable.
class CudaLauncher {
 public:
  explicit CudaLauncher(const std::string& driver_library)
      : driver_(driver_library), cache_(driver_) {}

  // Loads the Program's kernels into the stream's context, unless they are there already.
  void load(std::string_view program, Driver::Stream stream);

  // Checks the bindings, clears the flags and enqueues the launches. After load() it allocates no
  // device memory and never waits, so a CUDA graph can capture it.
  void run(std::string_view program, Driver::Stream stream, const std::vector<Binding>& arrays);

 private:
  Driver driver_;
  ModuleCache cache_;
};

}  // namespace jaxgpu
