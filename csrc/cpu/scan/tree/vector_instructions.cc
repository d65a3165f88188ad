// This file has the instructions that run on whole vectors, and the loop that dispatches them all.
// They give the results of the functions in core/scalars.h, to within a few roundings.
#include <array>
#include <stdexcept>

#include "core/complex_scalars.h"
#include "cpu/scan/tree/elementary.h"
#include "cpu/scan/tree/instructions.h"

namespace jaxgpu::cpu::scan::tree {
namespace {

// A Narrow<T> has one 32-bit integer for each lane of a vector of T.
template <class T>
using Narrow = Vector<i32, 4 * Lanes<T>::kCount>;

template <class V, class T>
JAXGPU_INLINE V loaded(const T* from) {
  V vector;
  memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class T>
JAXGPU_INLINE Lanes<T> square_root(Lanes<T> x) {
#if defined(__SSE2__) && !defined(JAXGPU_VECTOR_BYTES)
  // GCC 12 warns falsely of the AVX-512 intrinsics that take no mask.
#if defined(__AVX512F__)
#define JAXGPU_SQRT(suffix) _mm512_maskz_sqrt_##suffix((1 << Lanes<T>::kCount) - 1, x.v)
#elif defined(__AVX2__)
#define JAXGPU_SQRT(suffix) _mm256_sqrt_##suffix(x.v)
#else
#define JAXGPU_SQRT(suffix) _mm_sqrt_##suffix(x.v)
#endif
  if constexpr (sizeof(T) == 4) {
    return Vector<T>(JAXGPU_SQRT(ps));
  } else {
    return Vector<T>(JAXGPU_SQRT(pd));
  }
#undef JAXGPU_SQRT
#else
  for (int i = 0; i < Lanes<T>::kCount; ++i) x.v[i] = std::sqrt(x.v[i]);
  return x;
#endif
}

// Adding and subtracting kWhole rounds any smaller magnitude, and larger ones are already whole.
template <class T>
JAXGPU_INLINE Lanes<T> nearest_whole(Lanes<T> x) {
  const Lanes<T> whole(1LL << FloatBits<T>::kFraction), size = magnitude(x);
  return chosen(whole > size, with_sign_of(size + whole - whole, x), x);
}

template <class T>
JAXGPU_INLINE Lanes<T> rounded_down(Lanes<T> x) {
  const Lanes<T> nearest = nearest_whole(x);
  return chosen(nearest > x, nearest - Lanes<T>(1), nearest);
}

// A NaN on either side wins, and -0 is below 0.
template <bool Highest, class T>
JAXGPU_INLINE Lanes<T> float_extreme(Lanes<T> a, Lanes<T> b) {
  using B = FloatBits<T>;
  // Each of these is its second operand if the two are equal or either is a NaN.
  const auto one = B::bits(Highest ? (a.v > b.v ? a.v : b.v) : (a.v < b.v ? a.v : b.v));
  const auto other = B::bits(Highest ? (b.v > a.v ? b.v : a.v) : (b.v < a.v ? b.v : a.v));
  // The union of a NaN's bits with any others is a NaN.
  const auto either = one | other;
  return B::number(Highest ? either ^ ((one ^ other) & B::bits(Lanes<T>(-0.0))) : either);
}

template <Op op, class T>
JAXGPU_INLINE Lanes<T> applied(Lanes<T> x) {
  using L = Lanes<T>;
  if constexpr (op == Op::kCopy) return x;
  if constexpr (op == Op::kNeg) return -x;
  if constexpr (op == Op::kAbs) return magnitude(x);
  if constexpr (op == Op::kSign) return chosen(magnitude(x) > L(0), with_sign_of(L(1), x), x);
  if constexpr (op == Op::kSqrt) return square_root(x);
  if constexpr (op == Op::kRsqrt) return L(1).v / square_root(x).v;
  if constexpr (op == Op::kExp) return exp_of(x);
  if constexpr (op == Op::kExpm1) return expm1_of(x);
  if constexpr (op == Op::kLog) return log_of(x);
  if constexpr (op == Op::kLog1p) return log1p_of(x);
  if constexpr (op == Op::kLogistic) return L(1).v / (L(1) + exp_of(-x)).v;
  if constexpr (op == Op::kTanh) return tanh_of(x);
  if constexpr (op == Op::kFloor) return rounded_down(x);
  if constexpr (op == Op::kCeil) return -rounded_down(-x);
  if constexpr (op == Op::kRoundEven) return nearest_whole(x);
}

template <Op op, class T>
JAXGPU_INLINE auto applied(Lanes<T> a, Lanes<T> b) {
  if constexpr (op == Op::kAdd) return a.v + b.v;
  if constexpr (op == Op::kSub) return a.v - b.v;
  if constexpr (op == Op::kMul) return a.v * b.v;
  if constexpr (op == Op::kDiv) return a.v / b.v;
  if constexpr (op == Op::kBitAnd) return a.v & b.v;
  if constexpr (op == Op::kBitOr) return a.v | b.v;
  if constexpr (op == Op::kBitXor) return a.v ^ b.v;
  if constexpr (op == Op::kEq) return __builtin_convertvector(a.v == b.v, Narrow<T>) & 1;
  if constexpr (op == Op::kNe) return __builtin_convertvector(a.v != b.v, Narrow<T>) & 1;
  if constexpr (op == Op::kLt) return __builtin_convertvector(a.v < b.v, Narrow<T>) & 1;
  if constexpr (op == Op::kLe) return __builtin_convertvector(a.v <= b.v, Narrow<T>) & 1;
  if constexpr (op == Op::kMax || op == Op::kMin) {
    if constexpr (std::is_integral_v<T>) {
      return extreme<op == Op::kMax>(a, b).v;
    } else {
      return float_extreme<op == Op::kMax>(a, b).v;
    }
  }
  if constexpr (op >= Op::kShiftLeft && op <= Op::kShiftRightArithmetic) {
    constexpr T kLast = 8 * sizeof(T) - 1;
    const Vector<T> by = extreme<false>(b, Lanes<T>(kLast)).v, kept = Vector<T>(b.v <= kLast);
    if constexpr (op == Op::kShiftLeft) return a.v << by & kept;
    if constexpr (op == Op::kShiftRightLogical) return a.v >> by & kept;
    if constexpr (op == Op::kShiftRightArithmetic)
      return Vector<T>(Vector<Word<T>>(a.v) >> Vector<Word<T>>(by));
  }
}

template <class T>
const u32* fill(const u32* words, const Batch& batch) {
  T* to = batch.at<T>(words[0]);
  const Lanes<T> constant(T(u64(words[2]) << 32 | words[1]));
  for (i64 i = 0, n = batch.lanes; i < n; i += Lanes<T>::kCount) constant.store(to + i);
  return words + 3;
}

// Runs an instruction of `Operands` operands, and all that follow it with the same opcode, which
// saves dispatching those. `at_lane` computes one vector from the addresses of the result and the
// operands.
template <int Operands, class T, class AtLane>
JAXGPU_INLINE const u32* repeated(const u32* words, const Batch& batch, AtLane at_lane) {
  const u32 opcode = words[-1], *const end = batch.end;
  const i64 lanes = batch.lanes, slot_bytes = batch.slot_bytes;
  const auto run = [&](auto for_each_vector) {
    for (;; ++words) {
      char* at[1 + Operands];
      JAXGPU_UNROLL
      for (int k = 0; k <= Operands; ++k)
        at[k] = batch.frames[words[k] % kFrames] + words[k] / kFrames * slot_bytes;
      for_each_vector(at);
      words += 1 + Operands;
      if (words == end || *words != opcode) return words;
    }
  };
  if (lanes <= Lanes<T>::kCount) return run([&](char* const* at) { at_lane(at, 0); });
  return run([&](char* const* at) {
    for (i64 i = 0; i < lanes; i += Lanes<T>::kCount) at_lane(at, i);
  });
}

template <class T>
JAXGPU_INLINE T* lane(char* slot, i64 index) {
  return reinterpret_cast<T*>(slot) + index;
}

template <Op op, class T>
JAXGPU_FLATTEN const u32* unary(const u32* words, const Batch& batch) {
  return repeated<1, T>(words, batch, [](char* const* at, i64 i) {
    applied<op>(Lanes<T>::load(lane<T>(at[1], i))).store(lane<T>(at[0], i));
  });
}

template <Op op, class T>
JAXGPU_FLATTEN const u32* binary(const u32* words, const Batch& batch) {
  return repeated<2, T>(words, batch, [](char* const* at, i64 i) {
    const auto result =
        applied<op>(Lanes<T>::load(lane<T>(at[1], i)), Lanes<T>::load(lane<T>(at[2], i)));
    memcpy(at[0] + i * i64(sizeof result / Lanes<T>::kCount), &result, sizeof result);
  });
}

template <class T>
JAXGPU_FLATTEN const u32* select(const u32* words, const Batch& batch) {
  return repeated<3, T>(words, batch, [](char* const* at, i64 i) {
    // A lane beyond the batch may hold any integer, which `& 1` makes safe to negate.
    const auto mask =
        -__builtin_convertvector(loaded<Narrow<T>>(lane<i32>(at[1], i)) & 1, Vector<T>);
    const auto no = loaded<Vector<T>>(lane<T>(at[2], i)),
               yes = loaded<Vector<T>>(lane<T>(at[3], i));
    Lanes<T>((yes & mask) | (no & ~mask)).store(lane<T>(at[0], i));
  });
}

// Picks for `Count` vectors from lane `first` on, and keeps the choices so far in registers.
template <int Count, class T>
JAXGPU_INLINE void pick_vectors(const u32* words, const Batch& batch, i64 first) {
  using L = Lanes<T>;
  L indices[Count], picked[Count], place(0);
  JAXGPU_UNROLL
  for (int k = 0; k < Count; ++k) {
    const i64 start = first + k * L::kCount;
    const auto index = loaded<Narrow<T>>(batch.at<i32>(words[1]) + start);
    indices[k] = __builtin_convertvector(index, Vector<T>);
    picked[k] = L::load(batch.at<T>(words[3]) + start);
  }
  for (u32 option = 1, count = words[2]; option < count; ++option) {
    const T* from = batch.at<T>(words[3 + option]) + first;
    JAXGPU_UNROLL
    for (int k = 0; k < Count; ++k) {
      const L next = L::load(from + k * L::kCount);
      picked[k] = indices[k].v > place.v ? next.v : picked[k].v;
    }
    place = place + L(1);
  }
  JAXGPU_UNROLL
  for (int k = 0; k < Count; ++k) picked[k].store(batch.at<T>(words[0]) + first + k * L::kCount);
}

template <class T>
const u32* pick(const u32* words, const Batch& batch) {
  constexpr i64 kEach = Lanes<T>::kCount;
  i64 i = 0;
  for (; i + 3 * kEach < batch.lanes; i += 4 * kEach) pick_vectors<4, T>(words, batch, i);
  for (; i < batch.lanes; i += kEach) pick_vectors<1, T>(words, batch, i);
  return words + 3 + words[2];
}

// C++ defines these conversions for every value, and they are the same as XLA's.
template <class To, class From>
const u32* cast(const u32* words, const Batch& batch) {
  constexpr int kCount = smaller(Lanes<To>::kCount, Lanes<From>::kCount);
  To* to = batch.at<To>(words[0]);
  const From* x = batch.at<From>(words[1]);
  for (i64 i = 0, n = batch.lanes; i < n; i += kCount) {
    const auto from = loaded<Vector<From, kCount* int(sizeof(From))>>(x + i);
    const auto result = __builtin_convertvector(from, Vector<To, kCount* int(sizeof(To))>);
    memcpy(to + i, &result, sizeof result);
  }
  return words + 2;
}

// Divides by Smith's method. A lane with a divisor of zero, or with a huge or non-finite part, goes
// to the function that has the corner cases.
template <class T>
const u32* complex_quotient(const u32* words, const Batch& batch) {
  using L = Lanes<T>;
  const L huge(op::kHuge);
  for (i64 i = 0; i < batch.lanes; i += L::kCount) {
    const auto part = [&](int word) { return L::load(batch.at<T>(words[word]) + i); };
    Complex<L> a{part(2), part(3)}, b{part(4), part(5)};
    const auto is_steep = magnitude(b.im) > magnitude(b.re);
    a = chosen(is_steep, times_minus_i(a), a), b = chosen(is_steep, times_minus_i(b), b);
    const L ratio = b.im.v / b.re.v, size = b.re + b.im * ratio;
    // The sum is NaN if the divisor is zero.
    const L sum = magnitude(a.re) + magnitude(a.im) + magnitude(size);
    Complex<L> quotient{(a.re + a.im * ratio).v / size.v, (a.im - a.re * ratio).v / size.v};
    if (!all_of(huge > sum, huge > L(0))) {
      for (int k = 0; k < L::kCount; ++k) {
        if (sum.v[k] < huge.v[k]) continue;
        const auto z = op::div(op::complex(part(2).v[k], part(3).v[k]),
                               op::complex(part(4).v[k], part(5).v[k]));
        quotient.re.v[k] = z.re, quotient.im.v[k] = z.im;
      }
    }
    quotient.re.store(batch.at<T>(words[0]) + i), quotient.im.store(batch.at<T>(words[1]) + i);
  }
  return words + 6;
}

// Scaling by the larger part keeps the squares in range.
template <class T>
const u32* complex_magnitude(const u32* words, const Batch& batch) {
  using L = Lanes<T>;
  T *to = batch.at<T>(words[0]), *re = batch.at<T>(words[1]), *im = batch.at<T>(words[2]);
  for (i64 i = 0, n = batch.lanes; i < n; i += L::kCount) {
    const L x = magnitude(L::load(re + i)), y = magnitude(L::load(im + i)), infinity(kInfinity<T>);
    const L high = chosen(x > y, x, y), low = chosen(x > y, y, x);
    const L ratio = chosen(low == high, L(1), L(low.v / high.v));
    const L size = high * square_root(L(1) + ratio * ratio);
    chosen((x == infinity) | (y == infinity), infinity, size).store(to + i);
  }
  return words + 3;
}

template <class T>
Handler complex_handler(Op op) {
  return op == Op::kDiv ? complex_quotient<T> : op == Op::kAbs ? complex_magnitude<T> : nullptr;
}

#define JAXGPU_CASE(arity, op, T) \
  case Op::op: return arity<Op::op, T>

template <class T>
Handler float_handler(Op op) {
  switch (op) {
    JAXGPU_CASE(binary, kDiv, T);
    JAXGPU_CASE(unary, kNeg, T);
    JAXGPU_CASE(unary, kAbs, T);
    JAXGPU_CASE(unary, kSign, T);
    JAXGPU_CASE(unary, kSqrt, T);
    JAXGPU_CASE(unary, kRsqrt, T);
    JAXGPU_CASE(unary, kExp, T);
    JAXGPU_CASE(unary, kExpm1, T);
    JAXGPU_CASE(unary, kLog, T);
    JAXGPU_CASE(unary, kLog1p, T);
    JAXGPU_CASE(unary, kLogistic, T);
    JAXGPU_CASE(unary, kTanh, T);
    JAXGPU_CASE(unary, kFloor, T);
    JAXGPU_CASE(unary, kCeil, T);
    JAXGPU_CASE(unary, kRoundEven, T);
    default: return nullptr;
  }
}

template <class T>
Handler integer_handler(Op op) {
  using Bits = std::make_unsigned_t<T>;
  switch (op) {
    case Op::kToI32:
    case Op::kToU32: return cast<u32, T>;
    case Op::kToI64:
    case Op::kToU64:
      return cast<u64, T>;
      JAXGPU_CASE(binary, kBitAnd, Bits);
      JAXGPU_CASE(binary, kBitOr, Bits);
      JAXGPU_CASE(binary, kBitXor, Bits);
      JAXGPU_CASE(binary, kShiftLeft, Bits);
      JAXGPU_CASE(binary, kShiftRightLogical, Bits);
      JAXGPU_CASE(binary, kShiftRightArithmetic, Bits);
    default: return nullptr;
  }
}

template <class T>
Handler real_handler(Op op) {
  using Bits = std::make_unsigned_t<Word<T>>;
  // Integers wrap round, which C++ defines only for unsigned ones.
  using Wrapping = std::conditional_t<std::is_integral_v<T>, Bits, T>;
  switch (op) {
    case Op::kFill: return fill<Bits>;
    case Op::kSelect: return select<Word<T>>;
    case Op::kPick: return pick<Word<T>>;
    case Op::kToF32: return cast<float, T>;
    case Op::kToF64:
      return cast<double, T>;
      JAXGPU_CASE(unary, kCopy, Bits);
      JAXGPU_CASE(binary, kAdd, Wrapping);
      JAXGPU_CASE(binary, kSub, Wrapping);
      JAXGPU_CASE(binary, kMul, Wrapping);
      JAXGPU_CASE(binary, kEq, Wrapping);
      JAXGPU_CASE(binary, kNe, Wrapping);
      JAXGPU_CASE(binary, kLt, T);
      JAXGPU_CASE(binary, kLe, T);
      JAXGPU_CASE(binary, kMax, T);
      JAXGPU_CASE(binary, kMin, T);
    default: break;
  }
  if constexpr (std::is_integral_v<T>) {
    return integer_handler<T>(op);
  } else {
    return float_handler<T>(op);
  }
}

#undef JAXGPU_CASE

constexpr u32 kTypes = u32(LaneType::kCount), kOpcodes = u32(Op::kCount) * kTypes;

const std::array<Handler, kOpcodes> kHandlers = [] {
  std::array<Handler, kOpcodes> handlers{};
  for (u32 code = 0; code < kOpcodes; ++code) {
    for (const auto find : {vector_handler, product_handler, double_handler, scalar_handler}) {
      if (!handlers[code]) handlers[code] = find(Op(code / kTypes), LaneType(code % kTypes));
    }
  }
  return handlers;
}();

}  // namespace

Handler vector_handler(Op op, LaneType type) {
  switch (type) {
    case LaneType::kI32: return real_handler<i32>(op);
    case LaneType::kU32: return real_handler<u32>(op);
    case LaneType::kI64: return real_handler<i64>(op);
    case LaneType::kU64: return real_handler<u64>(op);
    case LaneType::kF32: return real_handler<float>(op);
    case LaneType::kF64: return real_handler<double>(op);
    case LaneType::kC64: return complex_handler<float>(op);
    default: return complex_handler<double>(op);
  }
}

void execute(const u32* begin, const Batch& batch) {
  while (begin < batch.end) {
    const Handler handler = *begin < kOpcodes ? kHandlers[*begin] : nullptr;
    if (!handler) throw std::invalid_argument("a combine has an instruction of a later release");
    begin = handler(begin + 1, batch);
  }
}

}  // namespace jaxgpu::cpu::scan::tree
