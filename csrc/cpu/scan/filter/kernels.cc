// This file defines the kernels of recursive (IIR) filters. They run a cascade of sections in
// transposed direct form II, one step after another and in double precision, with SIMD vectors and
// tasks across the lines.
//
//   scan_filter_forward    finds the result and the last state.
//   scan_filter_backward   finds the cotangents of the inputs.
//
// Each line belongs to one task, so the results do not depend on the threads. XLA's threads flush
// subnormal numbers to zero, so a state that decays costs no more than any other.
#include "cpu/scan/filter/strip.h"

namespace jaxgpu::cpu::scan::filter {
namespace {

void for_each_strip(const Task& task, void (Strip::*run)()) {
  const Problem problem(task);
  const i64 channels = problem.channels(), each = problem.strip_channels;
  const Range mine = share(task, ceil_div(channels, each));
  Strip strip(task, problem, each <= Strip::kNarrowLanes);
  for (i64 index = mine.begin; index < mine.end; ++index) {
    strip.move_to({index * each, smaller((index + 1) * each, channels)});
    (strip.*run)();
  }
}

}  // namespace

JAXGPU_KERNEL(scan_filter_forward) { for_each_strip(task, &Strip::run_forward); }

JAXGPU_KERNEL(scan_filter_backward) { for_each_strip(task, &Strip::run_backward); }

}  // namespace jaxgpu::cpu::scan::filter
