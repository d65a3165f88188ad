// This file defines the errors that the runtime raises, in a form that can cross into Python.
#pragma once

#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace jaxgpu {

// XLA passes on nothing but a message, so each message has the form `CODE: cause. Fix: fix.
// {attributes as JSON}`, from which jaxgpu/_errors.py restores the Python class. The codes never
// change.
class Error : public std::runtime_error {
 public:
  static Error backend_unavailable(const std::string& cause, const std::string& fix);
  static Error missing_entry_point(const std::string& name, const std::string& cause,
                                   const std::string& fix);
  // Returns a `missing_entry_point` error for a kernel that was made for a different GPU.
  static Error other_gpu(const std::string& name, const std::string& cause);
  static Error binding_mismatch(const std::string& where, const std::string& expected,
                                const std::string& got);
  // Returns a `binding_mismatch` error for a buffer of which only the address is wrong.
  static Error misplaced_binding(const std::string& where, const std::string& expected,
                                 const std::string& got);
  static Error dispatch(const std::string& cause, const std::string& fix);
  // `op` is a value of jaxgpu.BackendError.Op.
  static Error backend(const std::string& op, const std::string& detail, const std::string& fix);

 private:
  using Attributes = std::initializer_list<std::pair<std::string_view, std::string_view>>;
  Error(std::string_view code, const std::string& cause, const std::string& fix,
        Attributes attributes);
  static std::string json(Attributes attributes);
};

}  // namespace jaxgpu
