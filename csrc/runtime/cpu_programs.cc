#include "runtime/cpu_programs.h"

#include <cstring>
#include <map>
#include <mutex>

#include "runtime/instruction_sets.h"

namespace jaxgpu {
namespace {

CpuProgram load(std::string_view bytes) {
  CpuProgram loaded{read_program(bytes), {}};
  for (Kernel& kernel : loaded.program.kernels) {
    std::vector<std::uint64_t> bytecode(kernel.code.size() / 8 + 1);
    std::memcpy(bytecode.data(), kernel.code.data(), kernel.code.size());
    kernel.code = {};
    loaded.kernels.push_back({find_cpu_kernel(loaded.program, kernel.entry), std::move(bytecode)});
  }
  return loaded;
}

struct Cache {
  std::mutex mutex;
  std::map<ProgramKey, CpuProgram> programs;
};

}  // namespace

const CpuProgram& resolve_cpu_program(std::string_view bytes) {
  // The cache is never destroyed, because XLA's threads may outlive static destructors.
  static Cache& cache = *new Cache;
  const ProgramKey key = read_key(bytes);
  {
    const std::lock_guard lock(cache.mutex);
    const auto found = cache.programs.find(key);
    if (found != cache.programs.end()) return found->second;
  }
  CpuProgram loaded = load(bytes);
  const std::lock_guard lock(cache.mutex);
  return cache.programs.try_emplace(key, std::move(loaded)).first->second;
}

}  // namespace jaxgpu
