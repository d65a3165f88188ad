// Fetches what the next tiles will load, a little at a time between butterflies.
// Otherwise memory would be idle during the arithmetic, and then keep it waiting.
#pragma once

#include <cstdint>

#include "cpu/fft/lines.h"

namespace jaxgpu::cpu::fft {

class Ahead {
 public:
  // `count` runs of `bytes`, which are `stride` apart. Fetching never faults.
  struct Block {
    std::uintptr_t start;
    i64 bytes, stride, count;
  };

  void expect(const Block& block) {
    if (size_ == kMost) return;
    if (size_ > 0 && block.start - blocks_[size_ - 1].start < u64(blocks_[size_ - 1].bytes)) return;
    blocks_[size_++] = block;
    bytes_ += block.bytes * block.count;
  }

  // Shares out what is expected among that many points of stages.
  void pace(i64 points) { rate_ = bytes_ / points + 1; }

  JAXGPU_INLINE void fetch(i64 points) {
    for (i64 bytes = points * rate_; bytes > 0; bytes -= kStep) {
      if (at_ >= end_ && (size_ == 0 || !next_run())) return;
      __builtin_prefetch(reinterpret_cast<const void*>(at_), 0, 2);
      __builtin_prefetch(reinterpret_cast<const void*>(at_ + 64), 0, 2);
      at_ += kStep;
    }
  }

  // What has not been fetched by now is about to be used.
  void forget() { at_ = end_ = 0, index_ = size_ = 0, bytes_ = 0; }

 private:
  static constexpr int kMost = 4, kStep = 128;

  JAXGPU_INLINE bool next_run() {
    Block& block = blocks_[index_];
    at_ = block.start;
    end_ = at_ + u64(block.bytes);
    block.start += u64(block.stride);
    if (--block.count == 0 && ++index_ == size_) index_ = size_ = 0;
    return true;
  }

  std::uintptr_t at_ = 0, end_ = 0;
  i64 bytes_ = 0, rate_ = 0;
  int index_ = 0, size_ = 0;
  Block blocks_[kMost];
};

inline i64 bytes_of(Type type) {
  i64 bytes = 0;
  with_real_type(type, [&](auto number) { bytes = sizeof number; });
  return bytes;
}

// The memory that a Transfer will touch for those lines, if that is a block of rows or of columns.
inline void expect(Ahead& ahead, const Transfer& transfer, const Lines& lines, const void* data) {
  const i64* const address = reinterpret_cast<const i64*>(&transfer + 1);
  i64 room[Lines::kMost];
  const Values offsets = lines.evaluate(address, room);
  const i64 bytes = bytes_of(transfer.type), count = transfer.count, pitch = address[1];
  const i64 across = offsets[lines.count() - 1] - offsets.first + transfer.parts;
  const i64 whole = across + (count - 1) * pitch;
  const auto start = std::uintptr_t(data) + u64(offsets.first * bytes);
  if (across <= 0 || pitch <= 0) return;
  if (whole <= 2 * lines.count() * count * transfer.parts) {
    ahead.expect({start, whole * bytes, 0, 1});
  } else if (across == lines.count() * transfer.parts) {
    ahead.expect({start, across * bytes, pitch * bytes, count});
  } else if (pitch == transfer.parts && !offsets.list) {
    ahead.expect({start, count * pitch * bytes, offsets.step * bytes, lines.count()});
  }
}

}  // namespace jaxgpu::cpu::fft
