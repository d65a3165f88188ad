// Runs Programs on the calling thread and a thread pool. No thread ever waits for another.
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

// The launches of a Program from `first` up to `last`.
struct Stage {
  std::int64_t first, last;
};

// Checks the bindings, or throws Error, and does all the launches on this thread.
void run_alone(const CpuProgram& program, const std::vector<Binding>& bindings);

// Checks them likewise, and starts the stage's launches, one after another.
//
// Threads claim a launch's tasks from counters. One that finds none left leaves, and the one that
// ends the last task goes on to the next launch, or calls `done` with what any task threw. So this
// may return early. `pool` is not used after that, and a launch that starts later has one thread:
// hence a stage has one launch of several tasks at most.
void run_stage(const CpuProgram& program, Stage stage, const std::vector<Binding>& bindings,
               const Pool& pool, std::function<void(std::exception_ptr)> done);

}  // namespace jaxgpu
