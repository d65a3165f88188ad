// This file copies rectangles between a selective scan's arrays and scratch memory, where the
// numbers have the type of the arithmetic and the rows are padded as the loops want them.
#pragma once

#include "cpu/partial_vector.h"
#include "cpu/prefetch_queue.h"
#include "cpu/scan/conversions.h"
#include "cpu/scan/selective/format.h"

namespace jaxgpu::cpu::scan::selective {

using Prefetcher = PrefetchQueue<12>;

// A Rectangle lies in one member of the batch. Its first row starts at element `first` of that
// member, and its rows are `stride` elements apart.
struct Rectangle {
  i64 member, first, stride, rows, columns;
};

template <class T>
void clear(T* numbers, i64 count) {
  memset(numbers, 0, size_t(count) * sizeof(T));
}

// An Array is one of the launch's buffers, seen as numbers of type T. A *pitch* is the number of
// elements from one row of a copy to the next.
template <class T>
class Array {
  using L = Lanes<T>;
  static constexpr Type kNumber = sizeof(T) == 4 ? Type::kFloat32 : Type::kFloat64;

 public:
  Array() = default;
  Array(const Task& task, const ArrayRecord& record) {
    if (record.argument < 0) return;
    data_ = buffer<char>(task, record.argument);
    bytes_ = bytes_of(record.type);
    batch_stride_ = record.batch_stride;
    if (record.type == kNumber || record.type == Type::kBool) return;
    widen_ = conversion(record.type, kNumber);
    narrow_ = conversion(kNumber, record.type);
  }

  explicit operator bool() const { return data_ != nullptr; }

  char* address(const Rectangle& where) const {
    return data_ + (where.member * batch_stride_ + where.first) * bytes_;
  }

  // Returns the array's own memory if that is laid out just as a copy would be, and else null.
  T* in_place(const Rectangle& where, i64 pitch) const {
    const bool fits = data_ && !widen_ && where.columns == pitch && where.stride == pitch;
    return fits ? reinterpret_cast<T*>(address(where)) : nullptr;
  }

  // Fills each row up to a whole vector with zeros, which the next row may overwrite. An absent
  // array gives zeros.
  JAXGPU_NO_INLINE void load(const Rectangle& given, T* to, i64 pitch) const {
    if (!data_) return clear(to, given.rows * pitch);
    const Rectangle where = joined(given, pitch);
    const i64 whole = where.columns / L::kCount * L::kCount, rest = where.columns - whole;
    const PartialVector<T> tail(0, rest);
    const char* row = address(where);
    for (i64 r = 0; r < where.rows; ++r, row += where.stride * bytes_, to += pitch) {
      if (widen_) {
        if (rest > 0) L(0).store(to + whole);
        widen_(row, reinterpret_cast<char*>(to), where.columns);
      } else {
        const T* from = reinterpret_cast<const T*>(row);
        for (i64 i = 0; i < whole; i += L::kCount) L::load(from + i).store(to + i);
        if (rest > 0) tail.load(from + whole, L(0)).store(to + whole);
      }
    }
  }

  // An absent array takes nothing.
  JAXGPU_NO_INLINE void store(const Rectangle& given, const T* from, i64 pitch) const {
    if (!data_) return;
    const Rectangle where = joined(given, pitch);
    const i64 whole = where.columns / L::kCount * L::kCount, rest = where.columns - whole;
    const PartialVector<T> tail(0, rest);
    char* row = address(where);
    for (i64 r = 0; r < where.rows; ++r, row += where.stride * bytes_, from += pitch) {
      if (narrow_) {
        narrow_(reinterpret_cast<const char*>(from), row, where.columns);
      } else {
        T* to = reinterpret_cast<T*>(row);
        for (i64 i = 0; i < whole; i += L::kCount) L::load(from + i).store(to + i);
        if (rest > 0) tail.store(to + whole, L::load(from + whole));
      }
    }
  }

  JAXGPU_NO_INLINE void expect(const Rectangle& given, Prefetcher& prefetcher) const {
    if (!data_) return;
    const Rectangle where = joined(given, given.columns);
    const auto start = std::uintptr_t(address(where));
    const i64 stride = where.stride * bytes_;
    // A row that starts within a cache line may reach into one line more.
    const i64 excess = (start | u64(stride)) % 64 == 0 ? 0 : 64;
    prefetcher.expect({start, where.columns * bytes_ + excess, stride, where.rows});
  }

 private:
  // Returns one long row, if there are no gaps between the rows in the array or in its copy.
  static JAXGPU_INLINE Rectangle joined(const Rectangle& where, i64 pitch) {
    const bool has_gaps = where.stride != where.columns || pitch != where.columns;
    return {where.member, where.first, where.stride, has_gaps ? where.rows : 1,
            has_gaps ? where.columns : where.rows * where.columns};
  }

  char* data_ = nullptr;
  i64 bytes_ = 0, batch_stride_ = 0;
  Conversion widen_ = nullptr, narrow_ = nullptr;
};

// The Arrays of a launch hold each Name's value and derivative.
template <class T>
class Arrays {
 public:
  Arrays(const Task& task, Bytecode& bytecode) {
    for (Array<T>& array : arrays_) array = Array<T>(task, bytecode.one<ArrayRecord>());
  }

  // Returns the value if `order` is 0, and the derivative if it is 1.
  const Array<T>& operator()(Name name, int order = 0) const { return arrays_[2 * name + order]; }
  const Array<T>& derivative(Name name) const { return (*this)(name, 1); }

 private:
  Array<T> arrays_[2 * kNames];
};

// Transposes a matrix whose sides are multiples of a vector.
template <class T>
JAXGPU_NO_INLINE void transpose_matrix(const T* from, i64 rows, i64 columns, T* to) {
  using L = Lanes<T>;
  for (i64 r = 0; r < rows; r += L::kCount) {
    for (i64 c = 0; c < columns; c += L::kCount) {
      L square[L::kCount];
      JAXGPU_UNROLL
      for (int i = 0; i < L::kCount; ++i) square[i] = L::load(from + (r + i) * columns + c);
      transpose(square);
      JAXGPU_UNROLL
      for (int i = 0; i < L::kCount; ++i) square[i].store(to + (c + i) * rows + r);
    }
  }
}

}  // namespace jaxgpu::cpu::scan::selective
