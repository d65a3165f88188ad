#include "runtime/module_cache.h"

#include "runtime/error.h"

namespace jaxgpu {

const ResolvedProgram& ModuleCache::resolve(std::string_view bytes, Driver::Context context) {
  InContext<ProgramKey> key{0, read_key(bytes)};
  driver_.check(driver_.get_context_id(context, &key.first), "get_context");
  {
    const std::lock_guard lock(lookup_mutex_);
    if (const auto found = programs_.find(key); found != programs_.end()) return found->second;
  }
  ResolvedProgram resolved = load(bytes, key.first);
  const std::lock_guard lock(lookup_mutex_);
  return programs_.try_emplace(key, std::move(resolved)).first->second;
}

ResolvedProgram ModuleCache::load(std::string_view bytes, unsigned long long context_id) {
  ResolvedProgram resolved{read_program(bytes), {}};
  Program& program = resolved.program;

  int version = 0;
  driver_.check(driver_.get_version(&version), "get_version");
  if (static_cast<std::uint32_t>(version) < program.driver_version) {
    const std::string have = std::to_string(version / 1000);
    throw Error::backend_unavailable(
        program.name + " was compiled by NVRTC " + std::to_string(program.driver_version / 1000) +
            ", and the driver supports CUDA " + have,
        "update the driver, or compile the function again with NVRTC " + have + " (jaxgpu's cuda" +
            have + " extra)");
  }

  const std::lock_guard lock(load_mutex_);
  for (Kernel& kernel : program.kernels) {
    const Driver::Module module = module_of(program, kernel, context_id);
    kernel.code = {};

    // Getting the function also finishes a lazy load, so no loading is left for a launch that a
    // CUDA graph is capturing.
    Driver::Function function = nullptr;
    const Driver::Result result = driver_.get_function(&function, module, kernel.entry.c_str());
    if (result == Driver::kNotFound) {
      throw Error::missing_entry_point(
          kernel.entry, "the code in " + program.name + " has no kernel " + kernel.entry,
          "call jaxgpu.clear_cache() and compile the function again");
    }
    driver_.check(result, "get_function");
    resolved.functions.push_back(function);
  }
  for (const Launch& launch : program.launches) {
    allow_shared_bytes(program, launch, resolved.functions[launch.kernel]);
  }
  return resolved;
}

Driver::Module ModuleCache::module_of(const Program& program, const Kernel& kernel,
                                      unsigned long long context_id) {
  Module& module = modules_[{context_id, kernel.digest}];
  if (module.handle != nullptr) return module.handle;

  module.code = kernel.code;
  Driver::Module handle = nullptr;
  const Driver::Result result = driver_.load_module(&handle, module.code.c_str());
  if (result == Driver::kNoBinaryForGpu) {
    throw Error::other_gpu(kernel.entry, kernel.entry + " was compiled for " +
                                             program.architecture + ", which this GPU cannot run");
  }
  driver_.check(result, "load_module");
  return module.handle = handle;
}

// A kernel must opt in to more than 48 KiB of shared memory. The allowance only grows, because
// Programs share kernels.
void ModuleCache::allow_shared_bytes(const Program& program, const Launch& launch,
                                     Driver::Function function) {
  std::uint32_t& allowed = allowed_shared_bytes_[function];
  if (launch.shared_bytes <= allowed) return;
  const Driver::Result result = driver_.set_attribute(function, Driver::kMaxDynamicSharedBytes,
                                                      static_cast<int>(launch.shared_bytes));
  // Code for sm_80 loads on sm_86 and sm_89, which have less shared memory.
  if (result == Driver::kInvalidValue) {
    const std::string& entry = program.kernels[launch.kernel].entry;
    throw Error::other_gpu(
        entry, entry + " was planned for " + program.architecture + " and needs " +
                   std::to_string(launch.shared_bytes) +
                   " bytes of shared memory, which is more than this GPU gives a block");
  }
  driver_.check(result, "set_attribute");
  allowed = launch.shared_bytes;
}

}  // namespace jaxgpu
