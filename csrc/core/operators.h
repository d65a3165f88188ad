// Scan operators.
//
// An operator names a trivially copyable `State` and gives an associative
// `combine(earlier, later)`. It needs no identity and need not commute.
#pragma once

#include "core/complex.h"

namespace jaxgpu {

template <class T>
JAXGPU_INLINE T wrapping_add(T a, T b) {
  return a + b;
}

// Signed overflow is undefined in C++, and wraps in JAX.
JAXGPU_INLINE i32 wrapping_add(i32 a, i32 b) { return i32(u32(a) + u32(b)); }
JAXGPU_INLINE i64 wrapping_add(i64 a, i64 b) { return i64(u64(a) + u64(b)); }

template <class T>
struct Sum {
  using State = T;
  static JAXGPU_INLINE State combine(State earlier, State later) {
    return wrapping_add(earlier, later);
  }
};

}  // namespace jaxgpu
