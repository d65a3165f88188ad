// XLA's threads flush subnormal numbers to zero. The terms of a sum can be that small while its
// result is not, so the transforms turn flushing off.
#pragma once

#ifdef __SSE2__
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace jaxgpu::cpu::fft {

// The calling thread keeps subnormal numbers for as long as a GradualUnderflow lives.
class GradualUnderflow {
#ifdef __SSE2__
 public:
  // <cfenv> would also save the x87's state, which adds 6% to the smallest calls.
  GradualUnderflow() { _mm_setcsr(saved_ & ~(kFlushesResults | kFlushesOperands)); }
  ~GradualUnderflow() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushesResults = 1 << 15, kFlushesOperands = 1 << 6;
  const unsigned saved_ = _mm_getcsr();
#else
 public:
  GradualUnderflow() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~GradualUnderflow() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
#endif
};

}  // namespace jaxgpu::cpu::fft
