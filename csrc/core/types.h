// Integer names and the macros that let one source serve NVRTC and a host compiler.
// Kernel code includes no standard header, because NVRTC ships none.
#pragma once

#ifdef __CUDACC__
#define JAXGPU_INLINE __device__ __forceinline__
#define JAXGPU_UNROLL _Pragma("unroll")
#else
#define JAXGPU_INLINE inline
#define JAXGPU_UNROLL
#endif

namespace jaxgpu {

using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

template <class T>
JAXGPU_INLINE constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}

}  // namespace jaxgpu
