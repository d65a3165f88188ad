// This file spreads prefetches over a kernel's arithmetic, so that memory is busy all the while.
#pragma once

#include <cstdint>

#include "core/types.h"

namespace jaxgpu::cpu {

// A PrefetchQueue keeps a short queue of regions of memory, and works through it as it is called.
template <int MaxRegions>
class PrefetchQueue {
 public:
  // A Region is `count` runs of `bytes` bytes, which start `stride` bytes apart. It may reach
  // outside its array, since a prefetch never faults.
  struct Region {
    std::uintptr_t start;
    i64 bytes, stride, count;
  };

  // Queues a region, unless the queue is full or the region starts within the last one.
  void expect(const Region& region) {
    if (size_ == MaxRegions) return;
    if (size_ > 0 && region.start - regions_[size_ - 1].start < u64(regions_[size_ - 1].bytes))
      return;
    regions_[size_++] = region;
    bytes_ += (region.bytes + kBytesAtOnce - 1) / kBytesAtOnce * kBytesAtOnce * region.count;
  }

  // Spreads the expected bytes over that many points, which are the units of a kernel's work.
  void pace(i64 points) { bytes_per_point_ = bytes_ / points + 1; }

  // Prefetches the share of that many points into the L2 cache, two cache lines at a time.
  JAXGPU_INLINE void fetch(i64 points) {
    for (due_ += points * bytes_per_point_; due_ > 0; due_ -= kBytesAtOnce) {
      if (at_ >= end_ && (size_ == 0 || !next_run())) return;
      __builtin_prefetch(reinterpret_cast<const void*>(at_), 0, 2);
      __builtin_prefetch(reinterpret_cast<const void*>(at_ + 64), 0, 2);
      at_ += kBytesAtOnce;
    }
  }

  // Empties the queue. Whatever has not been prefetched yet is about to be loaded anyway.
  void forget() { at_ = end_ = 0, index_ = size_ = 0, bytes_ = due_ = 0; }

 private:
  static constexpr int kBytesAtOnce = 128;

  JAXGPU_INLINE bool next_run() {
    Region& region = regions_[index_];
    at_ = region.start;
    end_ = at_ + u64(region.bytes);
    region.start += u64(region.stride);
    if (--region.count == 0 && ++index_ == size_) index_ = size_ = 0;
    return true;
  }

  std::uintptr_t at_ = 0, end_ = 0;
  i64 bytes_ = 0, bytes_per_point_ = 0, due_ = 0;
  int index_ = 0, size_ = 0;
  Region regions_[MaxRegions];
};

}  // namespace jaxgpu::cpu
