// How the threads of serial.cuh share out lines, and move their elements.
//
// A line is cut into chunks, and thread `chunk * lines + line` takes one, a step in each round.
// Its element for that round lies in slot `thread_index()`. The block moves all of those together,
// a unit to a thread, so that accesses coalesce. For that, shared memory starts with each thread's
// Course.
#pragma once

#include "cuda/scan/packs.cuh"
#include "cuda/scan/tile.cuh"

namespace jaxgpu::scan {

struct Chunks {
  i64 lines, length, inner;
  i64 direction;  // 1, or -1 for a reverse scan
  i64 items;      // steps in a chunk
  i64 threads;    // that have one in this launch
};

struct alignas(16) Course {
  i64 first, steps;  // an element of a dense array, and how many the thread takes from there on
};

template <int Threads>
struct Round {
  const Chunks& chunks;
  Line line;
  i64 start, steps;  // of this thread's chunk
  i64 number = 0;

  // The block needs a barrier before it moves anything.
  JAXGPU_INLINE Round(const Chunks& all, i64 thread)
      : chunks(all),
        line{thread % all.lines / all.inner, thread % all.lines % all.inner},
        start(thread / all.lines * all.items),
        steps(thread < all.threads ? smaller(all.items, all.length - start) : 0) {
    const i64 first = (line.outer * all.length + position()) * all.inner + line.column;
    shared_memory<Course>()[thread_index()] = {first, steps};
  }

  JAXGPU_INLINE bool has_step() const { return number < steps; }

  JAXGPU_INLINE i64 position() const {
    return chunks.direction > 0 ? start + number : chunks.length - 1 - start - number;
  }

  // Calls `move(slot, address)` for this thread's share of the units of a dense array.
  template <class T, class U, class Move>
  JAXGPU_INLINE void for_each_unit(Slots<T> slots, U* data, Move move) const {
    data += number * chunks.direction * chunks.inner * kUnits<T>;
    JAXGPU_UNROLL_4
    for (u32 unit = thread_index(); unit < Threads * kUnits<T>; unit += Threads) {
      const Course owner = shared_memory<Course>()[unit / kUnits<T>];
      if (number < owner.steps) {
        move(slots.unit(int(unit)), data + owner.first * kUnits<T> + unit % kUnits<T>);
      }
    }
  }
};

}  // namespace jaxgpu::scan
