// This file says how the threads of serial.cuh share out lines, and how they move their elements.
//
// A line is cut into chunks. Thread `chunk * lines + line` of the grid takes one chunk, at one step
// in each iteration, and its element for that iteration lies in slot `thread_index()`. The block
// moves all of those elements together, with one unit for each thread at a time, so that accesses
// coalesce. A thread therefore moves other threads' elements, and finds them through the ChunkSpans
// with which shared memory starts.
#pragma once

#include "cuda/scan/packs.cuh"
#include "cuda/scan/tile.cuh"

namespace jaxgpu::scan {

// SerialChunks holds the choices of `serial_program` in jaxgpu/_scan/cuda/untiled.py.
struct SerialChunks {
  i64 lines, length, inner;
  i64 direction;    // This is 1, or -1 for a reverse scan.
  i64 chunk_steps;  // A chunk has this many steps, unless it is the last of its line.
  i64 threads;      // This many threads have a chunk in this launch.
};

// A thread takes `steps` steps, starting from the element `first` of a dense array.
struct alignas(16) ChunkSpan {
  i64 first, steps;
};

// A SerialIteration is one thread's view of the current iteration.
template <int Threads>
struct SerialIteration {
  const SerialChunks& chunks;
  LineIndex line;
  i64 start, steps;  // This thread's chunk has `steps` steps, from the step `start` of its line.
  i64 number = 0;

  // The constructor writes this thread's ChunkSpan, so a barrier must precede any move.
  JAXGPU_INLINE SerialIteration(const SerialChunks& all, i64 thread)
      : chunks(all),
        line{thread % all.lines / all.inner, thread % all.lines % all.inner},
        start(thread / all.lines * all.chunk_steps),
        steps(thread < all.threads ? smaller(all.chunk_steps, all.length - start) : 0) {
    shared_memory<ChunkSpan>()[thread_index()] = {element(), steps};
  }

  JAXGPU_INLINE bool has_step() const { return number < steps; }

  // Returns the index of this iteration's step along the scanned axis.
  JAXGPU_INLINE i64 position() const {
    return chunks.direction > 0 ? start + number : chunks.length - 1 - start - number;
  }

  // Returns the index of this iteration's element in a dense array.
  JAXGPU_INLINE i64 element() const {
    return (line.outer * chunks.length + position()) * chunks.inner + line.column;
  }

  // Calls `move(shared address, global address)` for this thread's share of a dense array's units.
  template <class T, class U, class Move>
  JAXGPU_INLINE void for_each_unit(Slots<T> slots, U* data, Move move) const {
    data += number * chunks.direction * chunks.inner * kUnits<T>;
    JAXGPU_UNROLL_4
    for (u32 unit = thread_index(); unit < Threads * kUnits<T>; unit += Threads) {
      const ChunkSpan owner = shared_memory<ChunkSpan>()[unit / kUnits<T>];
      if (number < owner.steps) {
        move(slots.unit(int(unit)), data + owner.first * kUnits<T> + unit % kUnits<T>);
      }
    }
  }
};

}  // namespace jaxgpu::scan
