// This file prefetches the memory of the next loads and stores, a little at a time between
// butterflies. Otherwise memory would be idle during the arithmetic, and the arithmetic would then
// wait for memory.
#pragma once

#include <cstdint>

#include "cpu/fft/lines.h"
#include "cpu/prefetch_queue.h"

namespace jaxgpu::cpu::fft {

// The work that paces the prefetcher is counted in points of butterflies.
using Prefetcher = PrefetchQueue<8>;

constexpr u64 kCacheLineBytes = 64;

inline i64 bytes_of(Type type) {
  i64 bytes = 0;
  with_real_type(type, [&](auto number) { bytes = sizeof number; });
  return bytes;
}

// Queues the memory that a transfer will move for those lines, if that memory is nearly contiguous,
// or is runs of adjacent columns or evenly spaced rows.
inline void expect_transfer(Prefetcher& prefetcher, const TransferRecord& transfer,
                            const LineGroup& lines, const void* data) {
  const i64* const address = reinterpret_cast<const i64*>(&transfer + 1);
  i64 list[kMaxLinesAtOnce];
  const LineValues offsets = lines.evaluate(address, list);
  const i64 bytes = bytes_of(transfer.type), count = transfer.count, pitch = address[1];
  const i64 width = offsets[lines.count() - 1] - offsets.first + transfer.parts;
  const i64 extent = width + (count - 1) * pitch;
  const auto start = [&](i64 line) { return std::uintptr_t(data) + u64(offsets[line] * bytes); };
  if (width <= 0 || pitch <= 0) return;
  if (extent <= 2 * lines.count() * count * transfer.parts) {
    prefetcher.expect({start(0), extent * bytes, 0, 1});
  } else if (offsets.stride == transfer.parts) {
    for (i64 first = 0, end; first < lines.count(); first = end) {
      end = offsets.list ? first + 1 : lines.count();
      while (end < lines.count() && offsets[end] == offsets[end - 1] + transfer.parts) ++end;
      // A cache line that the run shares with the columns before it has come in with those.
      prefetcher.expect({start(first) + kCacheLineBytes - 1, (end - first) * transfer.parts * bytes,
                         pitch * bytes, count});
    }
  } else if (pitch == transfer.parts && !offsets.list) {
    prefetcher.expect({start(0), count * pitch * bytes, offsets.stride * bytes, lines.count()});
  }
}

}  // namespace jaxgpu::cpu::fft
