// These functions tell the L2 cache what a pass will need, and what it is done with. A block calls
// them before and after its tasks.
#pragma once

#include "cuda/fft/lines.cuh"

namespace jaxgpu::fft {

// Fetches the part of a source that a later tile will load. Each tile takes about `share` of the
// source's `bytes` in turn, and the part starts `ahead` bytes after this tile's own.
JAXGPU_INLINE void fetch_ahead(TileId id, const void* source, i64 bytes, i64 share, i64 ahead) {
  constexpr i64 kUnit = sizeof(Vector);
  const i64 start = (id.tile * share + ahead) & -kUnit, size = (share + kUnit) & -kUnit;
  if (thread_index() == 0 && start + size <= bytes)
    prefetch_bytes(static_cast<const char*>(source) + start, u32(size));
}

// Tells the L2 cache that the block has spent its lines of an intermediate, so that they need never
// be written to memory. A line has Points points, which lie `parts` positions apart in the
// GlobalArray. With Rows, the block's lines make one run of memory. Otherwise each point of the
// lines makes a run, if the lines are neighbours. Only cache lines that lie within a run are
// dropped.
template <class Tile, int Points, bool Rows, class Numbering, class Array>
JAXGPU_INLINE void discard(TileId id, Numbering lines, Array array, i64 parts) {
  constexpr int kRuns = Rows ? 1 : Points, kLineBytes = Points / kRuns * sizeof *array.data;
  constexpr int kCacheLines = Tile::kLines * kLineBytes / kCacheLineBytes;  // A full run has these.
  if constexpr (kCacheLines > 0) {
    block_barrier();
    const BlockLines<Tile::kLines, Numbering> block_lines(lines, id);
    const LineId first = block_lines[0], last = block_lines[block_lines.last];
    const i64 start = array.offset(first, first.part),
              apart = array.offset(last, last.part) - start;
    if (!Tile::is_active() || apart != block_lines.last * (Points / kRuns)) return;
    for (int i = thread_index(); i < kRuns * kCacheLines; i += Tile::kThreads * Tile::kLines) {
      const void* run = array.data + start + i / kCacheLines * parts * first.inner;
      const int skipped = int(-reinterpret_cast<u64>(run) % kCacheLineBytes);
      const int offset = skipped + i % kCacheLines * kCacheLineBytes;
      if (offset + kCacheLineBytes <= (block_lines.last + 1) * kLineBytes)
        discard_line(static_cast<const char*>(run) + offset);
    }
  }
}

}  // namespace jaxgpu::fft
