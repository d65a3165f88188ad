// What every handler does between XLA and the runtime.
#pragma once

#include <exception>
#include <vector>

#include "runtime/bindings.h"
#include "runtime/error.h"
#include "xla/ffi/api/ffi.h"

namespace jaxgpu {

// The operands of a call, then its results.
std::vector<Binding> collect_bindings(xla::ffi::RemainingArgs operands,
                                      xla::ffi::RemainingRets results);

// Runs `body` and returns what it throws: an exception that reaches XLA ends the process.
template <class Body>
xla::ffi::Error guarded(Body body) {
  const auto unexpected = [](const char* what) {
    return xla::ffi::Error::Internal(
        Error::dispatch(std::string("the handler failed: ") + what,
                        "free some host memory if it ran out; otherwise report this as a bug")
            .what());
  };
  try {
    body();
    return xla::ffi::Error::Success();
  } catch (const Error& error) {
    return xla::ffi::Error::Internal(error.what());
  } catch (const std::exception& error) {
    return unexpected(error.what());
  } catch (...) {
    return unexpected("unknown exception");
  }
}

}  // namespace jaxgpu
