// This file has what all the handlers share: it converts XLA's buffers for the runtime, and the
// runtime's exceptions for XLA.
#pragma once

#include <exception>
#include <vector>

#include "runtime/bindings.h"
#include "runtime/error.h"
#include "xla/ffi/api/ffi.h"

namespace jaxgpu {

// Returns the operands of a call, followed by its results.
std::vector<Binding> collect_bindings(xla::ffi::RemainingArgs operands,
                                      xla::ffi::RemainingRets results);

// Runs `body` and returns any exception as an XLA error, because an exception that reaches XLA ends
// the process.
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
