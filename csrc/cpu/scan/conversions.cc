#include "cpu/scan/conversions.h"

#include <stdexcept>

#ifdef __F16C__
#include <immintrin.h>
#endif

namespace jaxgpu::cpu::scan {
namespace {

// Elements are converted in batches of this many, because compilers vectorise a loop of a fixed
// length at -O2.
template <class To, class From>
constexpr i64 kBatch = sizeof(From) == 1 || sizeof(To) == 1 ? 64 : 32;

template <class To, class From>
JAXGPU_INLINE To converted(From x) {
  if constexpr (std::is_same_v<From, double> && sizeof(To) == 2) {
    return convert<To>(float(x));
  } else {
    return convert<To>(x);
  }
}

template <class To, class From>
JAXGPU_INLINE void convert_batch(const From* __restrict from, To* __restrict to) {
  for (i64 i = 0; i < kBatch<To, From>; ++i) to[i] = converted<To>(from[i]);
}

#ifdef __F16C__
JAXGPU_INLINE void convert_batch(const Float16* from, float* to) {
  JAXGPU_UNROLL
  for (i64 i = 0; i < kBatch<float, Float16>; i += 8) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i));
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(halves));
  }
}

JAXGPU_INLINE void convert_batch(const float* from, Float16* to) {
  JAXGPU_UNROLL
  for (i64 i = 0; i < kBatch<Float16, float>; i += 8) {
    const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i), halves);
  }
}
#endif

template <class To, class From>
void convert_all(const char* from_bytes, char* to_bytes, i64 count) {
  constexpr i64 kEach = kBatch<To, From>;
  const auto* from = reinterpret_cast<const From*>(from_bytes);
  auto* to = reinterpret_cast<To*>(to_bytes);
  if (count < kEach) {
    for (i64 i = 0; i < count; ++i) to[i] = converted<To>(from[i]);
    return;
  }
  for (i64 i = 0; i < count; i += kEach) {
    const i64 first = smaller(i, count - kEach);
    convert_batch(from + first, to + first);
  }
}

template <class To>
Conversion from_integer(Type from) {
  switch (from) {
    case Type::kInt8: return convert_all<To, i8>;
    case Type::kInt16: return convert_all<To, i16>;
    case Type::kUint16: return convert_all<To, u16>;
    case Type::kInt32: return convert_all<To, i32>;
    case Type::kUint32: return convert_all<To, u32>;
    case Type::kInt64:
    case Type::kUint64: return convert_all<To, u64>;
    default: return convert_all<To, u8>;
  }
}

template <class To>
Conversion from_float(Type from) {
  if (from == Type::kFloat32) return convert_all<To, float>;
  if (from == Type::kFloat64) return convert_all<To, double>;
  throw std::invalid_argument("a scan cannot convert between its types");
}

template <class To>
Conversion from_real(Type from) {
  if (from == Type::kBool) return convert_all<To, u8>;
  if (from == Type::kFloat16) return convert_all<To, Float16>;
  if (from == Type::kBFloat16) return convert_all<To, BFloat16>;
  return from_float<To>(from);
}

Conversion between_integers(Type from, Type to) {
  const bool from_32 = bytes_of(from) == 4;
  switch (bytes_of(to)) {
    case 1: return from_32 ? convert_all<u8, u32> : convert_all<u8, u64>;
    case 2: return from_32 ? convert_all<u16, u32> : convert_all<u16, u64>;
    case 4: return from_integer<u32>(from);
    default: return from_integer<u64>(from);
  }
}

}  // namespace

Conversion conversion(Type from, Type to) {
  if (is_integer(from) && is_integer(to)) {
    return bytes_of(from) == bytes_of(to) ? nullptr : between_integers(from, to);
  }
  if (from == to) return nullptr;
  switch (to) {
    case Type::kFloat16: return from_float<Float16>(from);
    case Type::kBFloat16: return from_float<BFloat16>(from);
    case Type::kFloat32: return from_real<float>(from);
    case Type::kFloat64: return from_real<double>(from);
    case Type::kComplex64: return from_real<Complex<float>>(from);
    case Type::kComplex128:
      return from == Type::kComplex64 ? convert_all<Complex<double>, Complex<float>>
                                      : from_real<Complex<double>>(from);
    default: throw std::invalid_argument("a scan cannot convert between its types");
  }
}

}  // namespace jaxgpu::cpu::scan
