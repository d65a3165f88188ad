// This file runs Programs on the calling thread and on a thread pool. No thread ever waits for
// another.
#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <vector>

#include "runtime/bindings.h"
#include "runtime/cpu_programs.h"

namespace jaxgpu {

struct Pool {
  std::int64_t threads;
  std::function<void(std::function<void()>)> schedule;
};

// A LaunchRange selects the launches of a Program from `first` up to but not including `last`.
struct LaunchRange {
  std::int64_t first, last;
};

// Runs all the launches on the calling thread. Throws Error if the bindings do not fit the Program.
void run_on_this_thread(const CpuProgram& program, const std::vector<Binding>& bindings);

// Starts the launches in `range`, one after another. Throws Error if the bindings do not fit the
// Program.
//
// Threads claim a launch's tasks from atomic counters, and a thread that finds no task left leaves.
// The thread that ends the last task goes on to the next launch, or calls `done` with the first
// exception that a task threw, if any. This function may therefore return before the work is done.
// `pool` is not used after the return, and a launch that starts later gets only one thread, so a
// range should have at most one launch of several tasks.
void run_on_pool(const CpuProgram& program, LaunchRange range, const std::vector<Binding>& bindings,
                 const Pool& pool, std::function<void(std::exception_ptr)> done);

}  // namespace jaxgpu
