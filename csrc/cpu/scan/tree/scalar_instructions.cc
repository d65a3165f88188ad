// This file has the instructions that call a function of core/*scalars.h for one lane at a time.

// These functions are long and seldom used, so forced inlining would only slow the build.
#undef JAXGPU_FORCE_INLINE

#include "core/complex_scalars.h"
#include "cpu/scan/tree/instructions.h"

namespace jaxgpu::cpu::scan::tree {
namespace {

// An Operand<T> is the array of lanes that the next words of an instruction name.
template <class T>
struct Operand {
  T* lanes;

  Operand(const u32*& words, const Batch& batch) : lanes(batch.at<T>(*words++)) {}
  T get(i64 i) const { return lanes[i]; }
  void set(i64 i, T x) const { lanes[i] = x; }
};

template <class T>
struct Operand<Complex<T>> {
  Operand<T> re, im;

  Operand(const u32*& words, const Batch& batch) : re(words, batch), im(words, batch) {}
  Complex<T> get(i64 i) const { return {re.get(i), im.get(i)}; }
  void set(i64 i, Complex<T> z) const { re.set(i, z.re), im.set(i, z.im); }
};

// The function is a run-time argument, so that all the operations of a type share one loop.
template <class Result, class T>
[[gnu::noinline]] const u32* each_lane(const u32* words, const Batch& batch, Result (*f)(T)) {
  const Operand<Result> to(words, batch);
  const Operand<T> x(words, batch);
  for (i64 i = 0; i < batch.lanes; ++i) to.set(i, f(x.get(i)));
  return words;
}

template <class T>
[[gnu::noinline]] const u32* each_lane(const u32* words, const Batch& batch, T (*f)(T, T)) {
  const Operand<T> to(words, batch), a(words, batch), b(words, batch);
  for (i64 i = 0; i < batch.lanes; ++i) to.set(i, f(a.get(i), b.get(i)));
  return words;
}

#define JAXGPU_CASE(code, function) \
  case Op::code:                    \
    return [](const u32* words, const Batch& batch) { return each_lane(words, batch, +function); }
#define JAXGPU_UNARY(code, name) JAXGPU_CASE(code, [](T x) { return op::name(x); })
#define JAXGPU_BINARY(code, name) JAXGPU_CASE(code, [](T a, T b) { return op::name(a, b); })

template <class T>
Handler integer_handler(Op code) {
  switch (code) {
    JAXGPU_BINARY(kDiv, div);
    JAXGPU_BINARY(kRem, rem);
    JAXGPU_UNARY(kPopulationCount, population_count);
    JAXGPU_UNARY(kClz, clz);
    default: return nullptr;
  }
}

template <class T>
Handler analytic_handler(Op code) {
  switch (code) {
    JAXGPU_BINARY(kPow, pow);
    JAXGPU_UNARY(kExp2, exp2);
    JAXGPU_UNARY(kSin, sin);
    JAXGPU_UNARY(kCos, cos);
    JAXGPU_UNARY(kTan, tan);
    JAXGPU_UNARY(kSinh, sinh);
    JAXGPU_UNARY(kCosh, cosh);
    JAXGPU_UNARY(kAsin, asin);
    JAXGPU_UNARY(kAcos, acos);
    JAXGPU_UNARY(kAtan, atan);
    JAXGPU_UNARY(kAsinh, asinh);
    JAXGPU_UNARY(kAcosh, acosh);
    JAXGPU_UNARY(kAtanh, atanh);
    default: return nullptr;
  }
}

template <class T>
Handler float_handler(Op code) {
  switch (code) {
    JAXGPU_UNARY(kToI32, cast<i32>);
    JAXGPU_UNARY(kToU32, cast<u32>);
    JAXGPU_UNARY(kToI64, cast<i64>);
    JAXGPU_UNARY(kToU64, cast<u64>);
    JAXGPU_BINARY(kRem, rem);
    JAXGPU_BINARY(kAtan2, atan2);
    JAXGPU_BINARY(kNextafter, nextafter);
    JAXGPU_UNARY(kCbrt, cbrt);
    JAXGPU_UNARY(kErf, erf);
    JAXGPU_UNARY(kErfc, erfc);
    JAXGPU_UNARY(kLgamma, lgamma);
    JAXGPU_UNARY(kRoundAway, round_away);
    JAXGPU_CASE(kToFloat16, [](T x) { return T(op::to_float16(float(x))); });
    JAXGPU_CASE(kToBFloat16, [](T x) { return T(op::to_bfloat16(float(x))); });
    default: return analytic_handler<T>(code);
  }
}

template <class T>
Handler complex_handler(Op code) {
  switch (code) {
    JAXGPU_BINARY(kMax, max);
    JAXGPU_BINARY(kMin, min);
    JAXGPU_UNARY(kSign, sign);
    JAXGPU_UNARY(kSqrt, sqrt);
    JAXGPU_UNARY(kRsqrt, rsqrt);
    JAXGPU_UNARY(kExp, exp);
    JAXGPU_UNARY(kExpm1, expm1);
    JAXGPU_UNARY(kLog, log);
    JAXGPU_UNARY(kLog1p, log1p);
    JAXGPU_UNARY(kLogistic, logistic);
    JAXGPU_UNARY(kTanh, tanh);
    default: return analytic_handler<T>(code);
  }
}

#undef JAXGPU_BINARY
#undef JAXGPU_UNARY
#undef JAXGPU_CASE

}  // namespace

Handler scalar_handler(Op code, LaneType type) {
  switch (type) {
    case LaneType::kI32: return integer_handler<i32>(code);
    case LaneType::kU32: return integer_handler<u32>(code);
    case LaneType::kI64: return integer_handler<i64>(code);
    case LaneType::kU64: return integer_handler<u64>(code);
    case LaneType::kF32: return float_handler<float>(code);
    case LaneType::kF64: return float_handler<double>(code);
    case LaneType::kC64: return complex_handler<Complex<float>>(code);
    default: return complex_handler<Complex<double>>(code);
  }
}

}  // namespace jaxgpu::cpu::scan::tree
