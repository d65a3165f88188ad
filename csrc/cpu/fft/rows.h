// This file loads and stores rows, which are lines whose own positions are adjacent in memory. They
// are transposed in registers, in squares that have as many rows as a vector has lanes.
#pragma once

#include "cpu/fft/streaming.h"
#include "cpu/fft/tile_transfer.h"
#include "cpu/partial_vector.h"

namespace jaxgpu::cpu::fft {

// Moves `numbers` real numbers of each line, starting at position `begin`, one square at a time.
// The last square may overlap the one before it. `Short` rows fill only part of one square.
template <bool Stores, bool Short, class T>
JAXGPU_NO_INLINE void move_squares(const TileTransfer<T>& transfer, T* const* lines, i64 begin,
                                   i64 numbers) {
  const i64 parts = transfer.record->parts;
  const Lanes<T> scales[2] = {Lanes<T>(transfer.record->scales[0]),
                              Lanes<T>(transfer.record->scales[parts - 1])};
  // The even and the odd numbers of a square each go to evenly spaced slots.
  const SlotView views[2] = {transfer.record->views[0], transfer.record->views[parts - 1]};
  const i64 strides[2] = {views[0].stride * (3 - parts), views[1].stride * (3 - parts)};
  Lanes<T>* const tile = transfer.tile;
  const PartialVector<T> mask(0, Short ? numbers : 0);
  for (i64 done = 0; done < numbers; done += kLanes<T>) {
    const i64 at = Short ? 0 : smaller(done, numbers - kLanes<T>), p = begin + (at >> (parts - 1));
    const i64 slots[2] = {views[0].start + p * views[0].stride,
                          views[1].start + (p + 2 - parts) * views[1].stride};
    const auto slot = [&](int i) -> Lanes<T>& {
      return tile[slots[i % 2] + i / 2 * strides[i % 2]];
    };
    Lanes<T> square[kLanes<T>];
    if constexpr (Stores) {
      JAXGPU_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) {
        square[i] = !Short || i < numbers ? slot(i) * scales[i % 2] : Lanes<T>(0);
      }
      transpose(square);
      // Unused lanes store to the line of lane 0, so lane 0 goes last and overwrites them.
      JAXGPU_UNROLL
      for (int l = kLanes<T> - 1; l >= 0; --l) {
        Short ? mask.store(lines[l], square[l]) : square[l].store(lines[l] + at);
      }
    } else {
      JAXGPU_UNROLL
      for (int l = 0; l < kLanes<T>; ++l) {
        square[l] = Short ? mask.load(lines[l], Lanes<T>(0)) : Lanes<T>::load(lines[l] + at);
      }
      transpose(square);
      JAXGPU_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) {
        if (!Short || i < numbers) slot(i) = square[i] * scales[i % 2];
      }
    }
  }
}

template <bool Stores, class T>
JAXGPU_INLINE void move_transposed(const TileTransfer<T>& transfer, T* const* lines, i64 begin,
                                   i64 numbers) {
  if (numbers < kLanes<T>) return move_squares<Stores, true>(transfer, lines, begin, numbers);
  move_squares<Stores, false>(transfer, lines, begin, numbers);
}

// A streamed store gathers this many bytes of each row at a time. Shorter rows are not streamed.
constexpr i64 kGatheredBytes = 512;

// Stores rows past the caches. A stretch of each row is gathered in a buffer, after the last cache
// line's worth of the stretch before it. Whole cache lines can then be streamed, however the row is
// aligned.
template <class T>
void stream_rows(const TileTransfer<T>& transfer, T* const* lines, i64 begin, i64 numbers) {
  constexpr i64 kSize = sizeof(T), kBefore = kCacheLineBytes / kSize;
  constexpr i64 kGathered = kGatheredBytes / kSize;
  alignas(kCacheLineBytes) T gathered[kLanes<T>][kBefore + kGathered];
  T* starts[kLanes<T>];
  for (int l = 0; l < kLanes<T>; ++l) starts[l] = gathered[l] + kBefore;
  for (i64 done = 0; done < numbers; done += kGathered) {
    const i64 count = smaller(kGathered, numbers - done);
    move_transposed<true>(transfer, starts, begin + done / transfer.record->parts, count);
    for (i64 l = 0; l < transfer.lanes; ++l) {
      const i64 misalignment = cache_line_offset(lines[l]), from = done > 0 ? -misalignment : 0;
      const i64 to = count * kSize - (done + count < numbers ? misalignment : 0);
      stream_bytes(reinterpret_cast<char*>(lines[l] + done) + from,
                   reinterpret_cast<char*>(starts[l]) + from, to - from);
      memcpy(gathered[l], gathered[l] + kGathered, kCacheLineBytes);
    }
  }
}

// Moves the positions from `begin` up to `end`. An unused lane takes the address of lane 0.
template <bool Stores, class T>
void move_rows(const TileTransfer<T>& transfer, i64 begin, i64 end) {
  const i64 parts = transfer.record->parts, numbers = (end - begin) * parts;
  T* lines[kLanes<T>];
  if (transfer.lanes == kLanes<T> && !transfer.offsets.list) {
    T* const first = transfer.address(0, begin);
    JAXGPU_UNROLL
    for (int l = 0; l < kLanes<T>; ++l) lines[l] = first + l * transfer.offsets.stride;
  } else {
    for (i64 l = 0; l < kLanes<T>; ++l)
      lines[l] = transfer.address(l < transfer.lanes ? l : 0, begin);
  }
  if constexpr (Stores && kCanStream) {
    if (transfer.streams && numbers * i64(sizeof(T)) >= kGatheredBytes)
      return stream_rows(transfer, lines, begin, numbers);
  }
  move_transposed<Stores>(transfer, lines, begin, numbers);
}

}  // namespace jaxgpu::cpu::fft
