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
                                   i64 numbers, i64 tiles, i64 tile_slots) {
  const i64 parts = transfer.record->parts;
  const Lanes<T> scales[2] = {Lanes<T>(transfer.record->scales[0]),
                              Lanes<T>(transfer.record->scales[parts - 1])};
  // The even and the odd numbers of a square each go to evenly spaced slots.
  const SlotView views[2] = {transfer.record->views[0], transfer.record->views[parts - 1]};
  const i64 strides[2] = {views[0].stride * (3 - parts), views[1].stride * (3 - parts)};
  Lanes<T>* tile = transfer.tile;
  const i64 tile_stride = kLanes<T> * transfer.offsets.stride;
  const PartialVector<T> mask(0, Short ? numbers : 0);
  for (i64 t = 0; t < tiles; ++t, tile += tile_slots) {
    for (i64 done = 0; done < numbers; done += kLanes<T>) {
      const i64 at = Short ? 0 : smaller(done, numbers - kLanes<T>);
      const i64 p = begin + (at >> (parts - 1));
      const i64 slots[2] = {views[0].start + p * views[0].stride,
                            views[1].start + (p + 2 - parts) * views[1].stride};
      const auto slot = [&](int i) -> Lanes<T>& {
        return tile[slots[i % 2] + i / 2 * strides[i % 2]];
      };
      const i64 offset = t * tile_stride + at;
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
          if constexpr (!Short) {
            square[l].store(lines[l] + offset);
          } else if constexpr (kHasQuickMaskedStores) {
            mask.store(lines[l] + offset, square[l]);
          } else {
            mask.store_each(lines[l] + offset, 0, square + l, 0, 1);
          }
        }
      } else {
        JAXGPU_UNROLL
        for (int l = 0; l < kLanes<T>; ++l) {
          square[l] =
              Short ? mask.load(lines[l] + offset, Lanes<T>(0)) : Lanes<T>::load(lines[l] + offset);
        }
        transpose(square);
        JAXGPU_UNROLL
        for (int i = 0; i < kLanes<T>; ++i) {
          if (!Short || i < numbers) slot(i) = square[i] * scales[i % 2];
        }
      }
    }
  }
}

// Moves the positions from `begin` up to `end`. An unused lane takes the address of lane 0. If the
// lines are evenly spaced, they may fill several `tiles`, which are `tile_slots` slots apart.
template <bool Stores, class T>
void move_rows(const TileTransfer<T>& transfer, i64 begin, i64 end, i64 tiles = 1,
               i64 tile_slots = 0) {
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
  if (numbers < kLanes<T>)
    return move_squares<Stores, true>(transfer, lines, begin, numbers, tiles, tile_slots);
  move_squares<Stores, false>(transfer, lines, begin, numbers, tiles, tile_slots);
}

// A streamed store gathers up to this many bytes, which are a tile of rows of 256 points.
constexpr i64 kGatheredBytes = 512 * kVectorBytes;

// Returns whether a store writes one small, aligned block of memory that is worth streaming.
template <class T>
bool can_stream(const TransferRecord& store, const LineGroup& lines, const void* data) {
  const i64* const address = reinterpret_cast<const i64*>(&store + 1);
  const i64 numbers = store.count * store.parts;
  i64 list[kMaxLinesAtOnce];
  const LineValues offsets = lines.evaluate(address, list);
  return kCanStream && store.type == kTypeOf<T> && !store.limits && !offsets.list &&
         address[1] == store.parts && offsets.stride == numbers &&
         lines.count() * numbers * i64(sizeof(T)) <= kGatheredBytes &&
         std::uintptr_t(static_cast<const T*>(data) + offsets.first) % kVectorBytes == 0;
}

// Stores whole tiles of such a block past the caches, after gathering them in their order.
template <class T>
JAXGPU_NO_INLINE void stream_rows(TileTransfer<T> transfer, i64 tiles, i64 tile_slots) {
  Lanes<T> gathered[kGatheredBytes / kVectorBytes];
  T* const block = transfer.address(0, 0);
  transfer.data = gathered, transfer.offsets.first = 0;
  move_rows<true>(transfer, 0, transfer.record->count, tiles, tile_slots);
  const i64 vectors = tiles * transfer.offsets.stride;
  for (i64 i = 0; i < vectors; ++i) stream(block + i * kLanes<T>, gathered[i]);
}

}  // namespace jaxgpu::cpu::fft
