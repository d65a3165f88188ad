// This file gives fused code the scalar operations in forms that neither branch nor call.
//
// A thread loads many points in an unrolled loop, and the compiler overlaps only the loads of one
// basic block. The slow paths of CUDA's division, square root and sine would end that block. The
// common operations on float and Complex<float> are therefore written again here, with errors of
// about 2 ulp. Every other name and type comes from `op`.
#pragma once

#include "core/complex_scalars.h"

namespace jaxgpu::branchless {

using namespace op;

// A name that is declared here hides the one in `op`, so the other types need forwarding.
#define JAXGPU_FORWARD(name)                      \
  template <class... Operands>                    \
  JAXGPU_INLINE auto name(Operands... operands) { \
    return op::name(operands...);                 \
  }

JAXGPU_FORWARD(abs)
JAXGPU_FORWARD(atan2)
JAXGPU_FORWARD(cos)
JAXGPU_FORWARD(exp)
JAXGPU_FORWARD(expm1)
JAXGPU_FORWARD(log)
JAXGPU_FORWARD(log1p)
JAXGPU_FORWARD(logistic)
JAXGPU_FORWARD(max)
JAXGPU_FORWARD(min)
JAXGPU_FORWARD(sign)
JAXGPU_FORWARD(sin)
JAXGPU_FORWARD(sqrt)

#undef JAXGPU_FORWARD

constexpr u32 kSignBit = 0x80000000, kExponentOne = 0x00800000;

// Adding kRounder to a float below 2^22 rounds it to an integer, which the sum's low bits hold.
constexpr float kRounder = 0x1.8p23f;

JAXGPU_INLINE u32 bits_of(float x) { return same_bits<u32>(x); }
JAXGPU_INLINE float from_bits(u32 bits) { return same_bits<float>(bits); }

// Negates `x` if the top bit of `flag` is set.
JAXGPU_INLINE float flipped(float x, u32 flag) { return from_bits(bits_of(x) ^ (flag & kSignBit)); }

// Returns the larger size of the two parts, ignoring a NaN.
JAXGPU_INLINE float larger_part(Complex<float> z) { return fmaxf(abs(z.re), abs(z.im)); }

// Evaluates a polynomial by Horner's rule. The constant term comes first.
template <class... Higher>
JAXGPU_INLINE float polynomial([[maybe_unused]] float x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0)
    return constant;
  else
    return fmaf(polynomial(x, higher...), x, constant);
}

#ifdef __CUDA_ARCH__

// Returns `which ? if_true : if_false`. Given a plain choice that is the same for all points, the
// compiler would copy the whole loop and branch between the copies.
JAXGPU_INLINE float picked(bool which, float if_true, float if_false) {
  asm("{ .reg .pred p; setp.ne.u32 p, %2, 0; selp.f32 %0, %0, %1, p; }"
      : "+f"(if_true)
      : "f"(if_false), "r"(u32(which)));
  return if_true;
}

// XLA divides with the same instruction.
JAXGPU_INLINE float div(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

JAXGPU_INLINE float sqrt(float x) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// These two take one instruction each, but flush subnormal operands and results to zero.
JAXGPU_INLINE float flushing_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

JAXGPU_INLINE float flushing_sqrt(float x) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

#else

JAXGPU_INLINE float picked(bool which, float if_true, float if_false) {
  return which ? if_true : if_false;
}

JAXGPU_INLINE float flushed(float x) { return abs(x) < 0x1p-126f ? copysign(0.0f, x) : x; }
JAXGPU_INLINE float div(float a, float b) { return a / b; }
JAXGPU_INLINE float sqrt(float x) { return op::sqrt(x); }
JAXGPU_INLINE float flushing_reciprocal(float x) { return flushed(1 / flushed(x)); }
JAXGPU_INLINE float flushing_sqrt(float x) { return op::sqrt(flushed(x)); }

#endif

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
// Later GPUs have one instruction for each of these, which `op` uses.
JAXGPU_INLINE float max(float a, float b) {
  return picked(isnan(a) | isnan(b), a + b, fmaxf(a, b));
}
JAXGPU_INLINE float min(float a, float b) {
  return picked(isnan(a) | isnan(b), a + b, fminf(a, b));
}
#endif

// Returns whether dividing by the integer `b` can be undefined in C++.
template <class T>
JAXGPU_INLINE bool is_awkward(T b) {
  return (b == T(0)) | (is_signed<T> & (b == T(-1)));
}

template <class T>
JAXGPU_INLINE T div(T a, T b) {
  if constexpr (is_float<T> || is_complex<T>) {
    return op::div(a, b);
  } else {
    const T quotient = T(a / (is_awkward(b) ? T(1) : b));
    return chosen(is_awkward(b), chosen(b == T(0), T(-1), neg(a)), quotient);
  }
}

template <class T>
JAXGPU_INLINE T rem(T a, T b) {
  if constexpr (is_float<T>)
    return op::rem(a, b);
  else
    return chosen(b == T(0), a, T(a % (is_awkward(b) ? T(1) : b)));
}

template <class To, class From>
JAXGPU_INLINE To cast(From x) {
#ifdef __CUDA_ARCH__
  // The GPU's conversions saturate, and those to 32 bits also take NaN to 0.
  if constexpr (is_same<From, Complex<float>> && !is_complex<To>) {
    return branchless::cast<To>(x.re);
  } else if constexpr (!is_same<From, float> || is_float<To> || is_complex<To> ||
                       is_same<To, bool>) {
    return op::cast<To>(x);
  } else if constexpr (sizeof(To) == 8) {
    const float number = x == x ? x : 0.0f;
    return is_signed<To> ? To(__float2ll_rz(number)) : To(__float2ull_rz(number));
  } else {
    constexpr u32 highest = ~0u >> (32 - width<To> + is_signed<To>);
    if constexpr (is_signed<To>)
      return To(larger(smaller(__float2int_rz(x), i32(highest)), ~i32(highest)));
    else
      return To(smaller(__float2uint_rz(x), highest));
  }
#else
  return op::cast<To>(x);
#endif
}

JAXGPU_INLINE float logistic(float x) {
  const float small = op::exp(-abs(x)), upper = flushing_reciprocal(1 + small);
  return x < 0 ? small * upper : upper;
}

// With x = k log(2) + r, the result is 2^k expm1(r) + (2^k - 1). Half of it is computed first,
// since k may be 128.
JAXGPU_INLINE float expm1(float x) {
  constexpr float rounder = kRounder + 126;  // The low bits become the exponent of 2^(k - 1).
  const float bounded = fminf(fmaxf(x, -20.0f), 89.0f);
  const float sum = fmaf(bounded, float(1 / kLogOfTwo), rounder), k = sum - rounder;
  const float r = fmaf(k, 0x1.05c61p-29f, fmaf(k, -0x1.62e43p-1f, bounded));
  const float tail =
      polynomial(r, 0.49999997f, 0.166665435f, 0.0416672006f, 0.00836659875f, 0.00138825155f);
  const float power = from_bits(bits_of(sum) * kExponentOne);
  const float half = fmaf(power, fmaf(r * r, tail, r), power - 0.5f);
  return abs(x) > 0x1p-30f ? half + half : x;
}

// The second term makes up for the rounding of 1 + x. It is NaN only if the first is not finite,
// and fminf then drops it.
JAXGPU_INLINE float log1p(float x) {
  const float sum = 1 + x, lost = (x - (sum - 1)) * flushing_reciprocal(sum);
  return copysign(op::log(sum) + fminf(lost, 1.0f), x);
}

JAXGPU_INLINE float atan2(float y, float x) {
  const float quotient = div(abs(y), abs(x)), diagonal = picked(y == 0, 0, 1);
  const float acute = atan(chosen(abs(y) == abs(x), diagonal, quotient));
  return copysign(picked(bits_of(x) & kSignBit, float(2 * kRightAngle) - acute, acute), y);
}

// Angles from kFarAngle on are too large for Cody and Waite's reduction.
constexpr float kFarAngle = 0x1p17f;
constexpr int kFarExponent = 127 + 17;

// For each exponent from kFarExponent on, this table holds the angle of a float's last place, in
// units of 2^-64 turns and without whole turns.
struct TurnsPerUlp {
  u64 of[256 - kFarExponent] = {};

  constexpr TurnsPerUlp() {
    const u64 inverse_of_two_pi[] = {0x28be60db9391054a, 0x7f09d5f47d4d3770, 0x36d8a5664f10e410};
    u64 window = 0;
    for (int bit = 0, exponent = 127 + 23 - 63; exponent < 256; ++bit, ++exponent) {
      window = window << 1 | (inverse_of_two_pi[bit / 64] >> (63 - bit % 64) & 1);
      if (exponent >= kFarExponent) of[exponent - kFarExponent] = window;
    }
  }
};

#ifdef __CUDACC__
__constant__
#endif
    constexpr TurnsPerUlp kTurnsPerUlp;

// Returns cos(x) + i sin(x). Both reductions give a number of right angles, in the top two bits of
// a word, and a remainder of at most half of one. The error beyond kFarAngle is about 1e-7, however
// small the result is.
JAXGPU_INLINE Complex<float> cis(float x) {
  const float size = abs(x);
  const float sum = fmaf(size, float(1 / kRightAngle), kRounder), k = sum - kRounder;
  const float near =
      fmaf(k, 0x1.ee59dap-50f, fmaf(k, 0x1.777a5cp-25f, fmaf(k, -0x1.921fb6p0f, size)));

  // This is Payne and Hanek's reduction. All near angles read one entry, which takes one access.
  const u32 bits = bits_of(fmaxf(size, kFarAngle));
  const u64 per_ulp = kTurnsPerUlp.of[bits / kExponentOne - kFarExponent];
  const u32 turns = u32(per_ulp * (bits % kExponentOne | kExponentOne) >> 32);
  // The last term is NaN for an infinite angle.
  const float far = fmaf(float(i32(turns << 2)), float(kRightAngle * 0x1p-32), size - size);

  const bool is_far = size >= kFarAngle;
  const u32 quadrant = chosen(is_far, turns + (1u << 29), bits_of(sum) << 30);
  const float r = chosen(is_far, far, near), square = r * r;
  const float s =
      fmaf(r * square, polynomial(square, -0.166666538f, 0.00833210256f, -0.0001950726f), r);
  const float c = polynomial(square, 1.0f, -0.5f, 0.0416666456f, -0.00138872361f, 2.44239945e-5f);
  const bool odd = quadrant & 1u << 30;
  return {flipped(odd ? s : c, quadrant + (1u << 30)), flipped(odd ? c : s, quadrant ^ bits_of(x))};
}

JAXGPU_INLINE float sin(float x) { return cis(x).im; }
JAXGPU_INLINE float cos(float x) { return cis(x).re; }

JAXGPU_INLINE Complex<float> times_real(Complex<float> z, float factor) {
  return {z.re * factor, z.im * factor};
}

JAXGPU_INLINE float squared_size(Complex<float> z) { return fmaf(z.re, z.re, z.im * z.im); }

// Returns a power of two near the size of `z`. In that unit, the squares of the parts stay in
// range.
JAXGPU_INLINE float unit_of(Complex<float> z) {
  return from_bits((bits_of(larger_part(z)) & 252 * kExponentOne) | kExponentOne);
}

JAXGPU_INLINE Complex<float> in_own_unit(Complex<float> z) {
  return times_real(z, from_bits(254 * kExponentOne - bits_of(unit_of(z))));
}

JAXGPU_INLINE float abs(Complex<float> z) {
  const float high = larger_part(z), size = flushing_sqrt(squared_size(in_own_unit(z)));
  return chosen(isinf(high), high, size * unit_of(z));
}

JAXGPU_INLINE Complex<float> sign(Complex<float> z) {
  const Complex<float> w = in_own_unit(z);
  const float square = squared_size(w);
  return times_real(w, flushing_reciprocal(flushing_sqrt(square == 0 ? 1.0f : square)));
}

// Both numbers are scaled by a power of two near |b|^(-3/4). The square of b then stays in range,
// and a leaves the range only if the quotient does. A quotient that overflows may have NaN parts,
// and a part that is zero may have either sign.
JAXGPU_INLINE Complex<float> div(Complex<float> a, Complex<float> b) {
  const float high = larger_part(b);
  const float scale = from_bits((220 - 3 * (bits_of(high) >> 25)) * kExponentOne);
  const Complex<float> divisor = times_real(b, scale);
  const float square = squared_size(divisor);
  const Complex<float> inverse = times_real(conjugate(divisor), flushing_reciprocal(square));
  const Complex<float> quotient = times_real(a, scale) * inverse;
  const Complex<float> limit = times_real(a, flushing_reciprocal(copysign(high, b.re)));
  const bool at_limit = (square == 0) | bool(isinf(high));
  return {chosen(at_limit, limit.re, quotient.re), chosen(at_limit, limit.im, quotient.im)};
}

// The parts may be finite though the size is not, so a large size is applied as two factors.
JAXGPU_INLINE Complex<float> exp(Complex<float> z) {
  const bool halved = z.re > 88;
  const float size = op::exp(picked(halved, z.re / 2, z.re));
  const Complex<float> w = times_real(times_real(cis(z.im), size), picked(halved, size, 1));
  // A size that underflows gives zero at any angle, and a zero angle gives a real number.
  const bool vanishes = (z.re < -104) & !is_finite(z.im);
  return {picked(vanishes, 0, w.re), picked(z.im == 0, z.im, picked(vanishes, 0, w.im))};
}

// Scaling keeps the sum clear of both overflow and subnormals.
JAXGPU_INLINE Complex<float> sqrt(Complex<float> z) {
  const bool huge = larger_part(z) > kHuge;
  const Complex<float> w = times_real(z, huge ? 0x1p-3f : 0x1p59f);
  const float root = flushing_sqrt(abs(w.re) + abs(w)) * (huge ? 2.0f : 0x1p-30f);
  const float high = chosen(isinf(z.im), abs(z.im), root);
  const float ratio = z.im * flushing_reciprocal(2 * high);
  const float low = chosen((high == 0) | bool(isinf(z.im)), z.im, ratio);
  return {picked(z.re < 0, abs(low), high), picked(z.re < 0, copysign(high, z.im), low)};
}

// The size itself could overflow, and would lose the digits that matter near 1.
JAXGPU_INLINE Complex<float> log(Complex<float> z) {
  const float x = abs(z.re), y = abs(z.im), high = x > y ? x : y, low = x > y ? y : x;
  const float ratio = chosen(low == high, 1.0f, div(low, high));
  return {op::log(high) + log1p(ratio * ratio) / 2, atan2(z.im, z.re)};
}

// The conversion of a pair runs at four times the rate of that of one number. With zero as its
// lower half, the pair has the bits of the rounded float.
JAXGPU_INLINE float to_bfloat16(float x) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, 0f00000000;" : "=r"(pair) : "f"(x));
  return same_bits<float>(pair);
#else
  return op::to_bfloat16(x);
#endif
}

}  // namespace jaxgpu::branchless
