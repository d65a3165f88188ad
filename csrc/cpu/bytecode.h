// CPU kernels are compiled ahead of time, and learn their plan from bytecode. This file has what
// every family needs to read its bytecode, which jaxgpu/_program/bytecode.py writes.
#pragma once

#include <type_traits>

#include "core/convert.h"
#include "cpu/task.h"

namespace jaxgpu::cpu {

// A Bytecode reads a task's bytecode from the start, as records whose fields are all 64 bits wide.
class Bytecode {
 public:
  explicit Bytecode(const Task& task) : next_(task.bytecode) {}

  template <class Record>
  const Record* list(i64 count) {
    static_assert(sizeof(Record) % 8 == 0 && std::is_trivially_copyable_v<Record>);
    const auto* records = reinterpret_cast<const Record*>(next_);
    next_ += count * i64(sizeof(Record) / 8);
    return records;
  }
  template <class Record>
  const Record& one() {
    return *list<Record>(1);
  }

 private:
  const std::uint64_t* next_;
};

// Returns the buffer that is the launch's argument number `index`.
template <class T>
T* buffer(const Task& task, i64 index) {
  return reinterpret_cast<T*>(task.arguments[index]);
}

struct Range {
  i64 begin, end;
};

// Divides `count` items evenly among the launch's tasks, and returns this task's items.
inline Range share(const Task& task, i64 count) {
  const i64 each = count / task.count, extra = count % task.count;
  const i64 begin = task.index * each + smaller<i64>(task.index, extra);
  return {begin, begin + each + (task.index < extra)};
}

// A Type names the dtype of an array. Exports hold these numbers, so they never change.
enum class Type : i64 {
  kBool,
  kInt8,
  kUint8,
  kInt16,
  kUint16,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
};

template <class T>
constexpr Type kTypeOf = std::is_same_v<T, float> ? Type::kFloat32 : Type::kFloat64;

// Calls `visit` with a value of the C++ type that `type` names, which must not be complex.
template <class Visit>
void with_real_type(Type type, Visit visit) {
  switch (type) {
    case Type::kBool: return visit(bool{});
    case Type::kInt8: return visit(i8{});
    case Type::kUint8: return visit(u8{});
    case Type::kInt16: return visit(i16{});
    case Type::kUint16: return visit(u16{});
    case Type::kInt32: return visit(i32{});
    case Type::kUint32: return visit(u32{});
    case Type::kInt64: return visit(i64{});
    case Type::kUint64: return visit(u64{});
    case Type::kFloat16: return visit(Float16{});
    case Type::kBFloat16: return visit(BFloat16{});
    case Type::kFloat32: return visit(float{});
    default: return visit(double{});
  }
}

}  // namespace jaxgpu::cpu
