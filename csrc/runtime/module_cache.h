// This file caches the loaded modules and Programs of each CUDA context.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/driver.h"
#include "runtime/program.h"

namespace jaxgpu {

struct ResolvedProgram {
  // The `code` of the Program's kernels is empty, since the bytes that it viewed may be gone.
  Program program;
  // Each kernel has one function.
  std::vector<Driver::Function> functions;
};

// A ModuleCache is thread-safe. Its entries live as long as the process, since a CUDA graph may
// still name any of the functions. Programs that differ only in their batch size share modules.
class ModuleCache {
 public:
  explicit ModuleCache(const Driver& driver) : driver_(driver) {}

  // Returns the Program in `bytes`, and loads it if it is new to `context`, which must be current.
  const ResolvedProgram& resolve(std::string_view bytes, Driver::Context context);

 private:
  // A context's id, unlike its address, is never reused.
  template <class T>
  using InContext = std::pair<unsigned long long, T>;

  struct Module {
    // The module keeps an aligned copy of its cubin, because the driver loads kernels lazily and
    // does not promise to keep a copy of its own.
    std::string code;
    Driver::Module handle = nullptr;
  };

  ResolvedProgram load(std::string_view bytes, unsigned long long context_id);
  Driver::Module module_of(const Program& program, const Kernel& kernel,
                           unsigned long long context_id);
  void allow_shared_bytes(const Program& program, const Launch& launch, Driver::Function function);

  const Driver& driver_;

  // This mutex guards only programs_, so that running a loaded Program never waits for another to
  // load.
  std::mutex lookup_mutex_;
  std::map<InContext<ProgramKey>, ResolvedProgram> programs_;

  std::mutex load_mutex_;
  std::map<InContext<Digest>, Module> modules_;
  std::map<Driver::Function, std::uint32_t> allowed_shared_bytes_;
};

}  // namespace jaxgpu
