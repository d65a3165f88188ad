// This file finds a filter's arrays, and reads and writes their numbers one at a time.
#pragma once

#include <cmath>

#include "core/complex.h"
#include "core/convert.h"
#include "cpu/scan/filter/format.h"

namespace jaxgpu::cpu::scan::filter {

using Number = Complex<double>;

constexpr bool is_complex(Type type) { return type >= Type::kComplex64; }
constexpr bool is_single(Type type) { return type == Type::kFloat32 || type == Type::kComplex64; }

// XLA's threads read a subnormal float as zero. The first coefficients of a narrow filter of a high
// order can be that small, while its results are not.
inline double exactly(float x) {
  const u32 bits = same_bits<u32>(x), size = bits & 0x7fffffff;
  return size < 0x00800000 ? (bits == size ? 0x1p-149 : -0x1p-149) * size : x;
}

inline Number divided(Number x, Number by) {
  if (by.im == 0) return {x.re / by.re, x.im / by.re};
  // Scaling keeps the square of the divisor in range.
  const double scale = std::abs(by.re) + std::abs(by.im);
  const Number unit{by.re / scale, by.im / scale}, product = x * conjugate(unit);
  const double norm = unit.re * by.re + unit.im * by.im;
  return {product.re / norm, product.im / norm};
}

// Returns x - u v, without rounding the product of real numbers. The terms of a high-pass filter's
// feeds nearly cancel, and that rounding would let a signal's mean through.
inline Number minus_product(Number x, Number u, Number v) {
  return {std::fma(-u.re, v.re, std::fma(u.im, v.im, x.re)),
          std::fma(-u.re, v.im, std::fma(-u.im, v.re, x.im))};
}

class Array {
 public:
  Array() = default;
  Array(const Task& task, const ArrayRecord& record)
      : data_(record.argument < 0 ? nullptr : buffer<void>(task, record.argument)),
        type_(record.type) {}

  explicit operator bool() const { return data_ != nullptr; }
  void* data() const { return data_; }
  Type type() const { return type_; }

  // These two see a complex array as twice as many real numbers.
  double real(i64 i) const {
    return is_single(type_) ? exactly(static_cast<float*>(data_)[i])
                            : static_cast<double*>(data_)[i];
  }
  void set_real(i64 i, double x) const {
    if (is_single(type_)) {
      static_cast<float*>(data_)[i] = float(x);
    } else {
      static_cast<double*>(data_)[i] = x;
    }
  }

  Number number(i64 i) const {
    return is_complex(type_) ? Number{real(2 * i), real(2 * i + 1)} : Number{real(i), 0};
  }
  // A real array takes the real part, and an absent array takes nothing.
  void set_number(i64 i, Number x) const {
    if (!data_) return;
    if (!is_complex(type_)) return set_real(i, x.re);
    set_real(2 * i, x.re), set_real(2 * i + 1, x.im);
  }

 private:
  void* data_;
  Type type_;
};

// A Problem is what the bytecode says.
struct Problem : Header {
  Array arrays[kNames], cotangents[kNames];

  explicit Problem(const Task& task) {
    Bytecode bytecode(task);
    static_cast<Header&>(*this) = bytecode.one<Header>();
    for (i64 name = 0; name < kNames; ++name) {
      arrays[name] = Array(task, bytecode.one<ArrayRecord>());
      cotangents[name] = Array(task, bytecode.one<ArrayRecord>());
    }
  }

  i64 channels_per_line() const { return is_complex(signal) ? 2 : 1; }
  i64 channels() const { return outer * inner * channels_per_line(); }
  bool has_complex_coefficients() const { return is_complex(arrays[kA].type()); }
  bool has_gradient() const { return cotangents[kB] || cotangents[kA]; }
};

}  // namespace jaxgpu::cpu::scan::filter
