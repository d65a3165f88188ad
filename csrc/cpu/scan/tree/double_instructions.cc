// This file has the instructions that run on vectors of doubles, whatever their own type. The extra
// digits make a quotient of 32-bit integers exact, and a power or a sine of floats accurate. A lane
// whose operands are out of a formula's range goes to the function that has the corner cases.
#include "core/complex_scalars.h"
#include "cpu/scan/tree/elementary.h"
#include "cpu/scan/tree/instructions.h"

namespace jaxgpu::cpu::scan::tree {
namespace {

using Doubles = Lanes<double>;
using Bits = FloatBits<double>;
using Mask = LaneMask<i64>;
constexpr int kCount = Doubles::kCount;

// A Short<T> has one T for each lane of a vector of doubles.
template <class T>
using Short = Vector<T, int(sizeof(T)) * kCount>;

template <class T>
JAXGPU_INLINE Short<T> read(const T* from) {
  Short<T> vector;
  memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class T>
JAXGPU_INLINE Doubles read_doubles(const T* from) {
  return __builtin_convertvector(read(from), Vector<double>);
}

template <class T>
JAXGPU_INLINE void write(Doubles x, T* to) {
  const auto rounded = __builtin_convertvector(x.v, Short<T>);
  memcpy(to, &rounded, sizeof rounded);
}

// Calls `visit` with each of the first `lanes` lanes in which `is_in_range` is false.
template <class Visit>
JAXGPU_INLINE void for_each_outlier(Mask is_in_range, i64 lanes, Visit visit) {
  if (all_of(is_in_range, Mask{~Vector<i64>{}})) return;
  for (int k = 0; k < kCount && k < lanes; ++k) {
    if (!is_in_range.v[k]) visit(k);
  }
}

// As in XLA, a quotient by zero has every bit set, and the lowest integer over -1 wraps around.
template <Op op, class T>
const u32* integer_division(const u32* words, const Batch& batch) {
  T *to = batch.at<T>(words[0]), *dividends = batch.at<T>(words[1]);
  const T* divisors = batch.at<T>(words[2]);
  for (i64 i = 0, n = batch.lanes; i < n; i += kCount) {
    const Short<T> a = read(dividends + i), b = read(divisors + i);
    const auto by_zero = Short<u32>(b == 0);
    const auto negates = std::is_signed_v<T> ? Short<u32>(b == T(-1)) : Short<u32>{};
    const auto is_special = by_zero | negates;
    const auto divisor = Short<T>((Short<u32>(b) & ~is_special) - is_special);
    const auto exact = __builtin_convertvector(a, Vector<double>) /
                       __builtin_convertvector(divisor, Vector<double>);
    const auto whole = Short<u32>(__builtin_convertvector(exact, Short<T>));
    const Short<u32> quotient = ((whole ^ negates) - negates) | by_zero;
    const Short<u32> result = op == Op::kDiv ? quotient : Short<u32>(a) - quotient * Short<u32>(b);
    memcpy(to + i, &result, sizeof result);
  }
  return words + 3;
}

const u32* power(const u32* words, const Batch& batch) {
  float *to = batch.at<float>(words[0]), *bases = batch.at<float>(words[1]);
  const float* exponents = batch.at<float>(words[2]);
  for (i64 i = 0, n = batch.lanes; i < n; i += kCount) {
    const Doubles logarithm = log_of(read_doubles(bases + i)) * read_doubles(exponents + i);
    Doubles result = exp_of(logarithm);
    for_each_outlier(Doubles(kInfinity<double>) > magnitude(logarithm), n - i,
                     [&](int k) { result.v[k] = op::pow(bases[i + k], exponents[i + k]); });
    write(result, to + i);
  }
  return words + 3;
}

// Below this many radians, the products in `on_unit_circle` are exact.
constexpr double kMostAngle = 0x1p20;

// Returns the terms of a sine's or cosine's series from x^First to x^Last, divided by the first
// power and by its sign.
template <int First, int Last>
JAXGPU_INLINE Doubles alternating_series(Doubles square) {
  constexpr double kCoefficient = inverse_factorial(First);
  if constexpr (First == Last) {
    return Doubles(kCoefficient);
  } else {
    return Doubles(kCoefficient) - alternating_series<First + 2, Last>(square) * square;
  }
}

// Returns the cosine and sine to the precision of a T. This is Cody and Waite's reduction, in which
// the three parts sum to pi / 2, and the first two have 33 bits.
template <class T>
JAXGPU_INLINE Complex<Doubles> on_unit_circle(Doubles angle) {
  constexpr int kLast = sizeof(T) == 4 ? 10 : 16;
  const Doubles rounded = angle * Doubles(M_2_PI) + Doubles(Bits::kRounder);
  const Doubles n = rounded - Doubles(Bits::kRounder);
  const Doubles rest = angle - n * Doubles(0x1.921fb544p0) - n * Doubles(0x1.0b4611a6p-34) -
                       n * Doubles(0x1.3198a2e037073p-69);
  const Doubles cosine = alternating_series<0, kLast>(rest * rest);
  const Doubles sine = rest * alternating_series<1, kLast + 1>(rest * rest);
  const auto quadrant = Bits::bits(rounded);
  const Mask is_odd{Vector<i64>(-(quadrant & 1))};
  return {Bits::number(Bits::bits(chosen(is_odd, sine, cosine)) ^ ((quadrant + 1) >> 1 << 63)),
          Bits::number(Bits::bits(chosen(is_odd, cosine, sine)) ^ (quadrant >> 1 << 63))};
}

template <Op op, class T>
const u32* circular(const u32* words, const Batch& batch) {
  T *to = batch.at<T>(words[0]), *angles = batch.at<T>(words[1]);
  for (i64 i = 0, n = batch.lanes; i < n; i += kCount) {
    const Doubles angle = read_doubles(angles + i);
    const Complex<Doubles> point = on_unit_circle<T>(angle);
    Doubles result = op == Op::kSin ? point.im : point.re;
    for_each_outlier(Doubles(kMostAngle) > magnitude(angle), n - i, [&](int k) {
      result.v[k] = op == Op::kSin ? op::sin(angles[i + k]) : op::cos(angles[i + k]);
    });
    write(result, to + i);
  }
  return words + 2;
}

template <class T>
const u32* complex_exponential(const u32* words, const Batch& batch) {
  const T *re = batch.at<T>(words[2]), *im = batch.at<T>(words[3]);
  for (i64 i = 0, n = batch.lanes; i < n; i += kCount) {
    const Doubles angle = read_doubles(im + i), size = exp_of(read_doubles(re + i));
    const Complex<Doubles> point = on_unit_circle<T>(angle);
    Doubles x = size * point.re, y = size * point.im;
    const Mask is_in_range{(Doubles(kMostAngle) > magnitude(angle)).v &
                           (Doubles(kInfinity<double>) > size).v};
    for_each_outlier(is_in_range, n - i, [&](int k) {
      const Complex<T> z = op::exp(op::complex(re[i + k], im[i + k]));
      x.v[k] = z.re, y.v[k] = z.im;
    });
    write(x, batch.at<T>(words[0]) + i), write(y, batch.at<T>(words[1]) + i);
  }
  return words + 4;
}

template <class T>
Handler integer_handler(Op op) {
  if (op == Op::kDiv) return integer_division<Op::kDiv, T>;
  return op == Op::kRem ? integer_division<Op::kRem, T> : nullptr;
}

template <class T>
Handler float_handler(Op op) {
  if (op == Op::kSin) return circular<Op::kSin, T>;
  return op == Op::kCos ? circular<Op::kCos, T> : nullptr;
}

}  // namespace

Handler double_handler(Op op, LaneType type) {
  switch (type) {
    case LaneType::kI32: return integer_handler<i32>(op);
    case LaneType::kU32: return integer_handler<u32>(op);
    case LaneType::kF32: return op == Op::kPow ? power : float_handler<float>(op);
    case LaneType::kF64: return float_handler<double>(op);
    case LaneType::kC64: return op == Op::kExp ? complex_exponential<float> : nullptr;
    case LaneType::kC128: return op == Op::kExp ? complex_exponential<double> : nullptr;
    default: return nullptr;
  }
}

}  // namespace jaxgpu::cpu::scan::tree
