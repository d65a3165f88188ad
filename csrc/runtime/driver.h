// A Driver opens the CUDA driver at run time, so that building and importing jaxgpu need no CUDA.
// The declarations restate the few parts of the driver's stable C interface that jaxgpu calls.
#pragma once

#include <cstddef>
#include <string>

namespace jaxgpu {

struct Driver {
  using Result = int;
  using Context = struct OpaqueContext*;
  using Module = struct OpaqueModule*;
  using Function = struct OpaqueFunction*;
  using Stream = struct OpaqueStream*;

  static constexpr Result kSuccess = 0;
  static constexpr Result kInvalidValue = 1;
  static constexpr Result kOutOfMemory = 2;
  static constexpr Result kNoBinaryForGpu = 209;
  static constexpr Result kNotFound = 500;
  static constexpr Result kInvalidClusterSize = 912;
  // This number selects an attribute in `set_attribute`.
  static constexpr int kMaxDynamicSharedBytes = 8;

  // Throws Error if the library or one of its functions is missing. The library is never closed.
  explicit Driver(const std::string& library);

  // Returns the name and description of a result.
  std::string describe(Result result) const;
  // Throws Error::backend unless the call succeeded.
  void check(Result result, const char* op) const;

  Result (*get_version)(int* version);
  Result (*get_error_name)(Result, const char** name);
  Result (*get_error_string)(Result, const char** description);
  Result (*get_stream_context)(Stream, Context*);
  Result (*get_context_id)(Context, unsigned long long* id);
  Result (*push_context)(Context);
  Result (*pop_context)(Context*);
  Result (*load_module)(Module*, const void* code);
  Result (*get_function)(Function*, Module, const char* name);
  Result (*set_attribute)(Function, int attribute, int value);
  Result (*fill_bytes)(unsigned long long address, unsigned char value, std::size_t count, Stream);
  Result (*launch)(Function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, Stream,
                   void** arguments, void** extra);
};

}  // namespace jaxgpu
