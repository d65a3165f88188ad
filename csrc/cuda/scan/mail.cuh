// Passes runs between blocks, through global memory.
//
// Each 32 bits of a state travel in a 64-bit word, beside the run's flags and a stamp that is never
// zero. A word thus vouches for itself, and states of any width need no fence.
#pragma once

#include "cuda/scan/run.cuh"
#include "cuda/scan/tile.cuh"

namespace jaxgpu::scan {

// Memory is laid out as [box][word][lane].
template <class Op, int Threads>
struct Mail {
  static constexpr int kWords = Run<Op>::kWords, kFlagBits = 2;

  static JAXGPU_INLINE i64 offset(const Seat<Threads>& seat, i64 box, int word) {
    return (box * kWords + word) * seat.lanes + seat.lane;
  }

  static JAXGPU_INLINE void send(u64* boxes, const Seat<Threads>& seat, i64 box, u32 stamp,
                                 Run<Op> run) {
    const Words words(run.state);
    const u64 label = u64(stamp << kFlagBits | run.flags) << 32;
    JAXGPU_UNROLL
    for (int i = 0; i < kWords; ++i)
      store_relaxed(boxes + offset(seat, box, i), label | words.at[i]);
  }

  // Waits until the box has a run with that stamp.
  static JAXGPU_INLINE Run<Op> receive(const u64* boxes, const Seat<Threads>& seat, i64 box,
                                       u32 stamp) {
    while (true) {
      Words<typename Op::State> words;
      u32 label = 0;
      bool arrived = true;
      JAXGPU_UNROLL
      for (int i = 0; i < kWords; ++i) {
        const u64 word = load_relaxed(boxes + offset(seat, box, i));
        words.at[i] = u32(word);
        label = u32(word >> 32);
        arrived &= label >> kFlagBits == stamp;
      }
      if (arrived) return {words.state(), label & ((1 << kFlagBits) - 1)};
      back_off();
    }
  }
};

}  // namespace jaxgpu::scan
