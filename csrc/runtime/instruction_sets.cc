#include "runtime/instruction_sets.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "runtime/error.h"

namespace jaxgpu {
namespace {

// The folder of kernels lies beside the library that holds this code. The path is resolved when
// that library loads, since it may be relative to the working directory.
const std::string kFolder = [] {
  Dl_info own{};
  if (dladdr(reinterpret_cast<void*>(&find_cpu_kernel), &own) == 0) return std::string();
  const std::unique_ptr<char, void (*)(void*)> real(realpath(own.dli_fname, nullptr), std::free);
  const std::string path = real ? real.get() : own.dli_fname;
  return path.substr(0, path.rfind('/') + 1) + "_kernels/";
}();

}  // namespace

const std::vector<std::string>& instruction_sets() {
  static const auto* const sets = [] {
    auto* found = new std::vector<std::string>{"baseline"};
#ifdef __x86_64__
    // CMakeLists.txt compiles for the same features. These checks also ask whether the operating
    // system supports them. F16C needs no check, since every processor with AVX2 and FMA has it.
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return found;
    found->push_back("avx2");
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")) {
      found->push_back("avx512");
    }
#endif
    return found;
  }();
  return *sets;
}

cpu::Kernel find_cpu_kernel(const Program& program, const std::string& entry) {
  const auto& sets = instruction_sets();
  const std::string& set = program.architecture == "cpu" ? sets.back() : program.architecture;
  if (std::find(sets.begin(), sets.end(), set) == sets.end()) {
    throw Error::missing_entry_point(
        entry, program.name + " was planned for " + set + ", which this processor cannot run",
        "compile or export the function for the CPU again, with JAXGPU_CPU_ISA unset");
  }
  const auto missing = [&](const std::string& detail) {
    return Error::missing_entry_point(
        entry, "this jaxgpu has no " + set + " kernel " + entry + " (" + detail + ")",
        "reinstall jaxgpu, in the release that exported the function or a later one");
  };
  // Each set has libraries of its own, so no linker can give one set the inline functions of
  // another.
  const std::string path = kFolder + entry.substr(0, entry.find('_')) + "-" + set + ".so";
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw missing(dlerror());
  void* kernel = dlsym(library, entry.c_str());
  if (kernel == nullptr) throw missing("it is not in " + path);
  return reinterpret_cast<cpu::Kernel>(kernel);
}

}  // namespace jaxgpu
