// This file prefetches what the next tiles will load, a little at a time between butterflies.
// Otherwise memory would be idle during the arithmetic, and the arithmetic would then wait for
// memory.
#pragma once

#include <cstdint>

#include "cpu/fft/lines.h"

namespace jaxgpu::cpu::fft {

// A Prefetcher keeps a short queue of regions of memory, and works through it as it is called.
class Prefetcher {
 public:
  // A Region is `count` runs of `bytes` bytes, which start `stride` bytes apart. It may reach
  // outside its array, since a prefetch never faults.
  struct Region {
    std::uintptr_t start;
    i64 bytes, stride, count;
  };

  // Queues a region, unless the queue is full or the region starts within the last one.
  void expect(const Region& region) {
    if (size_ == kMaxRegions) return;
    if (size_ > 0 && region.start - regions_[size_ - 1].start < u64(regions_[size_ - 1].bytes))
      return;
    regions_[size_++] = region;
    bytes_ += region.bytes * region.count;
  }

  // Spreads the expected bytes over that many points of butterflies.
  void pace(i64 points) { bytes_per_point_ = bytes_ / points + 1; }

  // Prefetches the share of that many points into the L2 cache, two cache lines at a time.
  JAXGPU_INLINE void fetch(i64 points) {
    for (i64 bytes = points * bytes_per_point_; bytes > 0; bytes -= kBytesAtOnce) {
      if (at_ >= end_ && (size_ == 0 || !next_run())) return;
      __builtin_prefetch(reinterpret_cast<const void*>(at_), 0, 2);
      __builtin_prefetch(reinterpret_cast<const void*>(at_ + 64), 0, 2);
      at_ += kBytesAtOnce;
    }
  }

  // Empties the queue. Whatever has not been prefetched yet is about to be loaded anyway.
  void forget() { at_ = end_ = 0, index_ = size_ = 0, bytes_ = 0; }

 private:
  static constexpr int kMaxRegions = 4, kBytesAtOnce = 128;

  JAXGPU_INLINE bool next_run() {
    Region& region = regions_[index_];
    at_ = region.start;
    end_ = at_ + u64(region.bytes);
    region.start += u64(region.stride);
    if (--region.count == 0 && ++index_ == size_) index_ = size_ = 0;
    return true;
  }

  std::uintptr_t at_ = 0, end_ = 0;
  i64 bytes_ = 0, bytes_per_point_ = 0;
  int index_ = 0, size_ = 0;
  Region regions_[kMaxRegions];
};

inline i64 bytes_of(Type type) {
  i64 bytes = 0;
  with_real_type(type, [&](auto number) { bytes = sizeof number; });
  return bytes;
}

// Queues the memory that a load will read for those lines, if that memory is nearly contiguous, or
// is adjacent columns or evenly spaced rows.
inline void expect_load(Prefetcher& prefetcher, const TransferRecord& transfer,
                        const LineGroup& lines, const void* data) {
  const i64* const address = reinterpret_cast<const i64*>(&transfer + 1);
  i64 list[kMaxLinesAtOnce];
  const LineValues offsets = lines.evaluate(address, list);
  const i64 bytes = bytes_of(transfer.type), count = transfer.count, pitch = address[1];
  const i64 width = offsets[lines.count() - 1] - offsets.first + transfer.parts;
  const i64 extent = width + (count - 1) * pitch;
  const auto start = std::uintptr_t(data) + u64(offsets.first * bytes);
  if (width <= 0 || pitch <= 0) return;
  if (extent <= 2 * lines.count() * count * transfer.parts) {
    prefetcher.expect({start, extent * bytes, 0, 1});
  } else if (width == lines.count() * transfer.parts) {
    prefetcher.expect({start, width * bytes, pitch * bytes, count});
  } else if (pitch == transfer.parts && !offsets.list) {
    prefetcher.expect({start, count * pitch * bytes, offsets.stride * bytes, lines.count()});
  }
}

}  // namespace jaxgpu::cpu::fft
