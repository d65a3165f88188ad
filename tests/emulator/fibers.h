// This file runs a grid on the calling thread, one block at a time, with a fiber for each GPU
// thread.
//
// A warp runs until all its threads wait at the block's barrier, and only then does the next warp
// start, so a missing barrier shows as a wrong value. The order of blocks, warps and lanes changes
// from launch to launch. The emulator cannot test memory ordering or speed.
#pragma once

namespace emulator {

constexpr unsigned kMaxSharedBytes = 227 * 1024;

using Entry = void (*)(void** arguments);

// Returns a description of what the kernel did wrong, or null if it did nothing wrong.
const char* run_grid(Entry entry, void** arguments, unsigned grid, unsigned block,
                     unsigned shared_bytes, unsigned seed);

// The running kernel calls the remaining functions.
unsigned thread_index();
unsigned block_index();
void block_barrier();
unsigned shuffle(unsigned value, unsigned source_lane);

// A copy writes 16 bytes, of which it reads the first `bytes`. The data arrives only when the
// thread calls `finish_copies`.
void start_copy(void* to, const void* from, unsigned bytes);
void finish_copies();

// Ends the launch with a fault.
void fail(const char* fault);

}  // namespace emulator
