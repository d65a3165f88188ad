// This file defines the integer types and the macros that let one source serve both NVRTC and a
// host compiler. Under NVRTC, kernels include no standard header: NVRTC ships none, and has memcpy
// and the maths functions built in.
#pragma once

#ifdef __CUDACC__
#define JAXGPU_INLINE __device__ __forceinline__
#define JAXGPU_NO_INLINE __device__ __noinline__
#define JAXGPU_UNROLL _Pragma("unroll")
#define JAXGPU_UNROLL_4 _Pragma("unroll 4")
#define JAXGPU_NO_UNROLL _Pragma("unroll 1")
#else
#include <math.h>
#include <string.h>
#ifdef JAXGPU_FORCE_INLINE
#define JAXGPU_INLINE inline __attribute__((always_inline))
#define JAXGPU_NO_INLINE __attribute__((noinline))
#define JAXGPU_UNROLL _Pragma("GCC unroll 32")
#define JAXGPU_UNROLL_4 _Pragma("GCC unroll 4")
#define JAXGPU_NO_UNROLL _Pragma("GCC unroll 1")
#else
#define JAXGPU_INLINE inline
#define JAXGPU_NO_INLINE inline
#define JAXGPU_UNROLL
#define JAXGPU_UNROLL_4
#define JAXGPU_NO_UNROLL
#endif
#endif

namespace jaxgpu {

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

template <class T>
JAXGPU_INLINE constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
JAXGPU_INLINE constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

}  // namespace jaxgpu
