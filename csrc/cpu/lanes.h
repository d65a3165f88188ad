// This file defines the SIMD type, which holds as many numbers as a register of this build's
// instruction set. It uses the vector extensions of GCC and Clang, so it serves any processor.
#pragma once

#include <type_traits>
#include <utility>

#include "core/complex.h"

// JAXGPU_FLATTEN inlines everything that a function calls. GCC 9 goes without it, because that
// compiler would then fail on forced inlining within a lambda.
#if defined(__clang__) || __GNUC__ >= 10
#define JAXGPU_FLATTEN [[gnu::flatten]]
#else
#define JAXGPU_FLATTEN
#endif

namespace jaxgpu::cpu {

// A developer can define JAXGPU_VECTOR_BYTES to try a width that the processor lacks.
#if defined(JAXGPU_VECTOR_BYTES)
constexpr int kVectorBytes = JAXGPU_VECTOR_BYTES;
#elif defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T, int Bytes = kVectorBytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Bytes)));
};
template <class T, int Bytes = kVectorBytes>
using Vector = typename VectorOf<T, Bytes>::Type;

// A Lanes<T> is one SIMD register of T. It can stand in for a T in the templates of core/.
template <class T>
struct Lanes {
  static constexpr int kCount = kVectorBytes / int(sizeof(T));
  Vector<T> v;

  Lanes() = default;
  JAXGPU_INLINE Lanes(Vector<T> vector) : v(vector) {}
  template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
  JAXGPU_INLINE explicit Lanes(Number x) : v(T(x) - Vector<T>{}) {}  // Subtracting keeps a -0.

  // GCC 9 would compile a memcpy of a wide vector into pieces that go over the stack.
  typedef T Unaligned __attribute__((vector_size(kVectorBytes), aligned(1), may_alias));
  static JAXGPU_INLINE Lanes load(const T* from) {
    return Vector<T>(*reinterpret_cast<const Unaligned*>(from));
  }
  JAXGPU_INLINE void store(T* to) const { *reinterpret_cast<Unaligned*>(to) = v; }

  friend JAXGPU_INLINE Lanes operator+(Lanes a, Lanes b) { return a.v + b.v; }
  friend JAXGPU_INLINE Lanes operator-(Lanes a, Lanes b) { return a.v - b.v; }
  friend JAXGPU_INLINE Lanes operator*(Lanes a, Lanes b) { return a.v * b.v; }
  friend JAXGPU_INLINE Lanes operator-(Lanes a) { return -a.v; }
};

template <class Pattern, class V, int... I>
JAXGPU_INLINE auto shuffled(V a, V b, std::integer_sequence<int, I...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pattern::source(I, sizeof...(I))...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Pattern::source(I, sizeof...(I))...});
#endif
}

// Lane i of the result is lane `Pattern::source(i, kCount)` of a's lanes followed by b's.
template <class Pattern, class T>
JAXGPU_INLINE Lanes<T> shuffled(Lanes<T> a, Lanes<T> b) {
  return shuffled<Pattern>(a.v, b.v, std::make_integer_sequence<int, Lanes<T>::kCount>{});
}

// Within each group of `Span` lanes, this pattern interleaves the first halves of a and b, `Unit`
// lanes at a time. With `Second`, it interleaves their second halves.
template <int Unit, int Span, bool Second>
struct Zip {
  static constexpr int source(int i, int count) {
    const int unit = i % Span / Unit;
    return i / Span * Span + Second * Span / 2 + unit / 2 * Unit + i % Unit + unit % 2 * count;
  }
};

// This pattern takes the even lanes of a and b, or with a `Part` of 1 their odd lanes.
template <int Part>
struct Unzip {
  static constexpr int source(int i, int) { return 2 * i + Part; }
};

// Exchanges `rows[i]`'s lane j with `rows[j]`'s lane i, within each square of `Span` rows and
// lanes.
template <int Span, int Unit = 1, class T>
JAXGPU_INLINE void transpose_squares(Lanes<T>* rows) {
  constexpr int kSide = Span / Unit;
  JAXGPU_UNROLL
  for (int round = 0; round < __builtin_ctz(kSide); ++round) {
    Lanes<T> next[kSide];
    JAXGPU_UNROLL
    for (int i = 0; i < kSide / 2; ++i) {
      const Lanes<T> a = rows[i * Unit], b = rows[(i + kSide / 2) * Unit];
      next[2 * i] = shuffled<Zip<Unit, Span, false>>(a, b);
      next[2 * i + 1] = shuffled<Zip<Unit, Span, true>>(a, b);
    }
    JAXGPU_UNROLL
    for (int i = 0; i < kSide; ++i) rows[i * Unit] = next[i];
  }
}

// Transposes `Span` rows within each group of that many lanes, which by default is all of them.
// Shuffles within 16 bytes are the cheapest, so they do as much of the work as they can.
template <class T, int Span = Lanes<T>::kCount>
JAXGPU_INLINE void transpose(Lanes<T>* rows) {
  constexpr int kNear = 16 / int(sizeof(T));
  JAXGPU_UNROLL
  for (int i = 0; i < Span; i += kNear) transpose_squares<kNear>(rows + i);
  if constexpr (Span > kNear) {
    JAXGPU_UNROLL
    for (int i = 0; i < kNear; ++i) transpose_squares<Span, kNear>(rows + i);
  }
}

}  // namespace jaxgpu::cpu
