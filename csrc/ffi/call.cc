#include "ffi/call.h"

namespace jaxgpu {
namespace {

namespace ffi = xla::ffi;

std::string_view dtype_name(ffi::DataType type) {
  switch (type) {
    case ffi::PRED: return "bool";
    case ffi::S8: return "int8";
    case ffi::S16: return "int16";
    case ffi::S32: return "int32";
    case ffi::S64: return "int64";
    case ffi::U8: return "uint8";
    case ffi::U16: return "uint16";
    case ffi::U32: return "uint32";
    case ffi::U64: return "uint64";
    case ffi::F16: return "float16";
    case ffi::BF16: return "bfloat16";
    case ffi::F32: return "float32";
    case ffi::F64: return "float64";
    case ffi::C64: return "complex64";
    case ffi::C128: return "complex128";
    default: return "unsupported";
  }
}

Binding bind(const ffi::AnyBuffer& buffer, bool writable) {
  return {buffer.untyped_data(), dtype_name(buffer.element_type()), buffer.element_count(),
          writable};
}

template <class T>
T decoded(ffi::ErrorOr<T> value) {
  if (!value.has_value()) {
    throw Error::binding_mismatch("the call", "an array", value.error().message());
  }
  return *value;
}

}  // namespace

std::vector<Binding> collect_bindings(ffi::RemainingArgs operands, ffi::RemainingRets results) {
  std::vector<Binding> bindings;
  bindings.reserve(operands.size() + results.size());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    bindings.push_back(bind(decoded(operands.get<ffi::AnyBuffer>(i)), false));
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    bindings.push_back(bind(*decoded(results.get<ffi::AnyBuffer>(i)), true));
  }
  return bindings;
}

}  // namespace jaxgpu
