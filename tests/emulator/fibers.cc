// A fiber starts through ucontext, and after that switches through _longjmp, which makes no system
// call. The fortified _longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "fibers.h"

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

// Shared memory is twice as large as a kernel may ask for, so that stores past its end land where
// they are noticed.
alignas(16) unsigned char jaxgpu_shared[2 * emulator::kMaxSharedBytes];

namespace emulator {
namespace {

constexpr unsigned kWarpSize = 32;
constexpr std::size_t kStackBytes = 64 * 1024;
// This byte makes a NaN in every float type.
constexpr unsigned char kPoison = 0xff;

enum class State { kReady, kAtShuffle, kAtBarrier, kFailed, kDone };

struct Copy {
  void* to;
  unsigned char bytes[16];
};

struct Fiber {
  jmp_buf position;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  State state = State::kReady;
  // These are the arguments of the shuffle at which the fiber waits.
  unsigned value, source_lane;
  std::vector<Copy> copies;
};

struct Block {
  Entry entry;
  void** arguments;
  unsigned index, thread;
  const char* fault;
  jmp_buf scheduler;
  std::vector<Fiber> fibers{1024};
} running;

void pause(State state) {
  Fiber& fiber = running.fibers[running.thread];
  fiber.state = state;
  if (_setjmp(fiber.position) == 0) _longjmp(running.scheduler, 1);
}

void resume(unsigned thread) {
  running.thread = thread;
  if (_setjmp(running.scheduler) == 0) _longjmp(running.fibers[thread].position, 1);
}

void fiber_main() {
  while (true) {
    pause(State::kDone);
    running.entry(running.arguments);
  }
}

// Returns the numbers from 0 to count - 1. The seed decides whether they ascend, descend or are
// shuffled.
std::vector<unsigned> order(unsigned count, unsigned seed) {
  std::vector<unsigned> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  if (seed % 3 == 1) std::reverse(indices.begin(), indices.end());
  if (seed % 3 == 2) std::shuffle(indices.begin(), indices.end(), std::minstd_rand(seed));
  return indices;
}

unsigned count_in(State state, unsigned first, unsigned count) {
  const auto begin = running.fibers.begin() + first;
  return static_cast<unsigned>(
      std::count_if(begin, begin + count, [&](const Fiber& f) { return f.state == state; }));
}

// Runs a warp until each thread is done or at the barrier. Returns false if only some lanes reached
// a shuffle.
bool run_warp(unsigned first, unsigned lanes, const std::vector<unsigned>& lane_order) {
  Fiber* warp = &running.fibers[first];
  while (true) {
    for (unsigned lane : lane_order) {
      if (lane < lanes && warp[lane].state == State::kReady) resume(first + lane);
    }
    const unsigned shuffling = count_in(State::kAtShuffle, first, lanes);
    if (shuffling != kWarpSize) return shuffling == 0;
    unsigned offered[kWarpSize];
    for (unsigned lane = 0; lane < kWarpSize; ++lane) offered[lane] = warp[lane].value;
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      warp[lane].value = offered[warp[lane].source_lane];
      warp[lane].state = State::kReady;
    }
  }
}

// Parks a fiber at the start of the kernel, if it is new or a fault has left it elsewhere.
void rewind(unsigned thread) {
  if (running.fibers[thread].state == State::kDone) return;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {running.fibers[thread].stack.get(), 0, kStackBytes};
  context.uc_link = nullptr;
  makecontext(&context, fiber_main, 0);
  running.thread = thread;
  if (_setjmp(running.scheduler) == 0) setcontext(&context);
}

const char* run_block(unsigned threads, unsigned seed) {
  const auto warps = order((threads + kWarpSize - 1) / kWarpSize, seed);
  const auto lanes = order(kWarpSize, seed);
  running.fault = nullptr;
  for (unsigned i = 0; i < threads; ++i) {
    rewind(i);
    running.fibers[i].copies.clear();
  }
  do {
    for (unsigned i = 0; i < threads; ++i) running.fibers[i].state = State::kReady;
    for (unsigned warp : warps) {
      const unsigned first = warp * kWarpSize;
      const bool together = run_warp(first, std::min(kWarpSize, threads - first), lanes);
      if (running.fault != nullptr) return running.fault;
      if (!together) return "only part of a warp reached a shuffle";
    }
  } while (count_in(State::kAtBarrier, 0, threads) == threads);
  return count_in(State::kDone, 0, threads) == threads ? nullptr
                                                       : "only part of a block reached a barrier";
}

}  // namespace

const char* run_grid(Entry entry, void** arguments, unsigned grid, unsigned block,
                     unsigned shared_bytes, unsigned seed) {
  running.entry = entry;
  running.arguments = arguments;
  std::memset(jaxgpu_shared, kPoison, sizeof jaxgpu_shared);
  for (unsigned index : order(grid, seed / 3)) {
    running.index = index;
    std::memset(jaxgpu_shared, kPoison, shared_bytes);
    if (const char* fault = run_block(block, seed + index)) return fault;
  }
  const bool intact = std::all_of(jaxgpu_shared + shared_bytes, std::end(jaxgpu_shared),
                                  [](unsigned char byte) { return byte == kPoison; });
  return intact ? nullptr : "a store went past the end of shared memory";
}

unsigned thread_index() { return running.thread; }
unsigned block_index() { return running.index; }
void block_barrier() { pause(State::kAtBarrier); }

unsigned shuffle(unsigned value, unsigned source_lane) {
  Fiber& fiber = running.fibers[running.thread];
  fiber.value = value;
  fiber.source_lane = source_lane;
  pause(State::kAtShuffle);
  return fiber.value;
}

void start_copy(void* to, const void* from, unsigned bytes) {
  Copy copy{to, {}};
  const auto addresses =
      reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from);
  if (bytes > sizeof copy.bytes || addresses % sizeof copy.bytes != 0) {
    return fail("a copy was misaligned or too long");
  }
  std::memcpy(copy.bytes, from, bytes);
  std::memset(to, kPoison, sizeof copy.bytes);
  running.fibers[running.thread].copies.push_back(copy);
}

void finish_copies() {
  auto& copies = running.fibers[running.thread].copies;
  for (const Copy& copy : copies) std::memcpy(copy.to, copy.bytes, sizeof copy.bytes);
  copies.clear();
}

void fail(const char* fault) {
  running.fault = fault;
  pause(State::kFailed);
}

}  // namespace emulator
