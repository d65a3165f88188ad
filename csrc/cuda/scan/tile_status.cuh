// A tile status passes a tile's subtotals from one block to others, through global memory.
//
// Each 32 bits of a state travel in a 64-bit word, beside the subtotal's flags and a tag that is
// never zero. Every word thus shows by itself whether it has been written, and states of any width
// need no memory fence.
#pragma once

#include "cuda/scan/subtotal.cuh"
#include "cuda/scan/tile.cuh"

namespace jaxgpu::scan {

// Words move in pairs, unless a state has only one. Memory is laid out as [status][pair][column],
// and a thread reads and writes its own column of a status.
template <class Op, int Threads>
struct TileStatus {
  static constexpr int kWords = Subtotal<Op>::kWords, kFlagBits = 2;
  static constexpr int kPerAccess = kWords > 1 ? 2 : 1;
  static constexpr int kPaddedWords = (kWords + kPerAccess - 1) / kPerAccess * kPerAccess;

  static JAXGPU_INLINE i64 offset(const ThreadCoordinates<Threads>& coords, i64 status, int word) {
    return (status * kPaddedWords + word) * coords.columns + coords.column * kPerAccess;
  }

  static JAXGPU_INLINE void publish(u64* statuses, const ThreadCoordinates<Threads>& coords,
                                    i64 status, u32 tag, Subtotal<Op> subtotal) {
    const StateWords words(subtotal.state);
    const u64 high = u64(tag << kFlagBits | subtotal.flags) << 32;
    JAXGPU_UNROLL
    for (int i = 0; i < kWords; i += kPerAccess) {
      const u64 pair[] = {high | words.at[i], high | words.at[smaller(i + 1, kWords - 1)]};
      store_relaxed<kPerAccess>(statuses + offset(coords, status, i), pair);
    }
  }

  // Spins until the status holds a subtotal with that tag, and returns the subtotal.
  static JAXGPU_INLINE Subtotal<Op> wait_for(const u64* statuses,
                                             const ThreadCoordinates<Threads>& coords, i64 status,
                                             u32 tag) {
    while (true) {
      u64 loaded[kPaddedWords];
      JAXGPU_UNROLL
      for (int i = 0; i < kWords; i += kPerAccess) {
        load_relaxed<kPerAccess>(statuses + offset(coords, status, i), loaded + i);
      }
      StateWords<typename Op::State> words;
      u32 high = 0;
      bool arrived = true;
      JAXGPU_UNROLL
      for (int i = 0; i < kWords; ++i) {
        words.at[i] = u32(loaded[i]);
        high = u32(loaded[i] >> 32);
        arrived &= high >> kFlagBits == tag;
      }
      if (arrived) return {words.state(), high & ((1 << kFlagBits) - 1)};
      back_off();
    }
  }
};

}  // namespace jaxgpu::scan
