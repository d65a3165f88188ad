// This library stands in for libcuda. It runs kernels as fibers, and fails when a test tells it to.
//
// In place of a cubin, a kernel's code is the path of a shared library. Each stream has a context
// of its own, at the same address. Like the real driver, this one refuses a function from another
// context, and shared memory that a kernel has not opted in to. Like a driver that loads lazily, it
// reads the code again when it looks for a function.
#include <dlfcn.h>

#include <cstdint>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "fibers.h"

namespace {

constexpr int kInvalidValue = 1, kInvalidCode = 200, kInvalidContext = 201, kNoBinaryForGpu = 209;
constexpr int kInvalidHandle = 400, kNotFound = 500, kLaunchFailed = 719;

struct Function {
  emulator::Entry entry;
  void* context;
  unsigned allowed_shared_bytes;
};

struct Module {
  const char* code;
  // `code` held this path when the module was loaded.
  std::string path;
  void* library;
  void* context;
  std::map<std::string, Function> functions;
};

std::mutex mutex;
std::map<std::string, int> calls, planned_failures;
std::string fault;
unsigned seed = 0;
thread_local std::vector<void*> contexts;

// Counts a call, and runs it unless a test has planned its failure.
template <class Body>
int call(const std::string& name, Body body) {
  const std::lock_guard lock(mutex);
  ++calls[name];
  const auto failure = planned_failures.extract(name);
  return failure ? failure.mapped() : body();
}

}  // namespace

extern "C" {

void emulator_fail_next(const char* name, int result) {
  const std::lock_guard lock(mutex);
  planned_failures[name] = result;
}

int emulator_calls(const char* name) {
  const std::lock_guard lock(mutex);
  return calls[name];
}

void emulator_seed(unsigned value) {
  const std::lock_guard lock(mutex);
  seed = value;
}

int cuDriverGetVersion(int* version) {
  *version = 12080;
  return call(__func__, [] { return 0; });
}

int cuGetErrorName(int result, const char** name) {
  *name = result == 2 ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_EMULATED";
  return 0;
}

int cuGetErrorString(int result, const char** description) {
  *description = result == kLaunchFailed ? fault.c_str() : "from the emulator";
  return 0;
}

int cuStreamGetCtx(void* stream, void** context) {
  *context = stream;
  return call(__func__, [] { return 0; });
}

int cuCtxGetId(void* context, unsigned long long* id) {
  *id = reinterpret_cast<std::uintptr_t>(context);
  return 0;
}

int cuCtxPushCurrent_v2(void* context) {
  contexts.push_back(context);
  return 0;
}

int cuCtxPopCurrent_v2(void** context) {
  *context = contexts.back();
  contexts.pop_back();
  return 0;
}

int cuModuleLoadData(Module** module, const char* code) {
  return call(__func__, [&] {
    if (contexts.empty()) return kInvalidContext;
    void* library = code[0] == '/' ? dlopen(code, RTLD_NOW | RTLD_LOCAL) : nullptr;
    if (library == nullptr) return kNoBinaryForGpu;
    *module = new Module{code, code, library, contexts.back(), {}};
    return 0;
  });
}

int cuModuleGetFunction(Function** function, Module* module, const char* name) {
  return call(__func__, [&] {
    if (module->path != module->code) return kInvalidCode;
    void* symbol = dlsym(module->library, (std::string("emulated_") + name).c_str());
    if (symbol == nullptr) return kNotFound;
    const Function found{reinterpret_cast<emulator::Entry>(symbol), module->context, 48 * 1024};
    *function = &module->functions.try_emplace(name, found).first->second;
    return 0;
  });
}

int cuFuncSetAttribute(Function* function, int attribute, int value) {
  return call(__func__, [&] {
    const auto bytes = static_cast<unsigned>(value);
    if (attribute != 8 || bytes > emulator::kMaxSharedBytes) return kInvalidValue;
    function->allowed_shared_bytes = bytes;
    return 0;
  });
}

int cuMemsetD8Async(void* address, unsigned char value, std::size_t count, void*) {
  return call(__func__, [&] {
    std::memset(address, value, count);
    return 0;
  });
}

int cuLaunchKernel(Function* function, unsigned grid, unsigned, unsigned, unsigned block, unsigned,
                   unsigned, unsigned shared_bytes, void* stream, void** arguments, void**) {
  return call(__func__, [&] {
    if (function->context != stream) return kInvalidHandle;
    if (grid == 0 || block == 0 || block > 1024 || shared_bytes > function->allowed_shared_bytes) {
      return kInvalidValue;
    }
    const char* wrong =
        emulator::run_grid(function->entry, arguments, grid, block, shared_bytes, seed++);
    if (wrong == nullptr) return 0;
    fault = wrong;
    return kLaunchFailed;
  });
}

}  // extern "C"
