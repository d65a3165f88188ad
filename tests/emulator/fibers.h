// Runs a grid on the calling thread, one block at a time, with a fiber for each GPU thread.
//
// A warp runs until all its threads wait at the block's barrier, and only then does the next one
// start, so a missing barrier shows as a wrong value. The order of blocks, warps and lanes changes
// from launch to launch. Nothing here says anything about memory ordering or speed.
#pragma once

namespace emulator {

constexpr unsigned kMaxSharedBytes = 227 * 1024;

using Entry = void (*)(void** arguments);

// Returns null, or what the kernel did wrong.
const char* run_grid(Entry entry, void** arguments, unsigned grid, unsigned block,
                     unsigned shared_bytes, unsigned seed);

// For the kernel that is running.
unsigned thread_index();
unsigned block_index();
void block_barrier();
unsigned shuffle(unsigned value, unsigned source_lane);

// A copy of 16 bytes, of which `bytes` are read, lands only when its thread finishes it.
void start_copy(void* to, const void* from, unsigned bytes);
void finish_copies();

// Ends the launch.
void fail(const char* fault);

}  // namespace emulator
