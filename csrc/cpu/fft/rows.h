// Moves lines whose own positions are neighbours in memory, through a transpose.
#pragma once

#include "cpu/fft/ends.h"
#include "cpu/fft/masks.h"
#include "cpu/fft/streaming.h"

namespace jaxgpu::cpu::fft {

// A square at a time, of which the last may overlap the one before. `Short` rows have only part of
// one.
template <bool Stores, bool Short, class T>
JAXGPU_NO_INLINE void squares(const Ends<T>& ends, T* const* lines, i64 begin, i64 numbers) {
  const i64 parts = ends.transfer->parts;
  const Lanes<T> scales[2] = {Lanes<T>(ends.transfer->scales[0]),
                              Lanes<T>(ends.transfer->scales[parts - 1])};
  // The even and the odd numbers of a square each go to evenly spaced slots.
  const View views[2] = {ends.transfer->views[0], ends.transfer->views[parts - 1]};
  const i64 steps[2] = {views[0].step * (3 - parts), views[1].step * (3 - parts)};
  Lanes<T>* const tile = ends.tile;
  const Mask<T> mask(0, Short ? numbers : 0);
  for (i64 done = 0; done < numbers; done += kLanes<T>) {
    const i64 at = Short ? 0 : smaller(done, numbers - kLanes<T>), p = begin + (at >> (parts - 1));
    const i64 slots[2] = {views[0].start + p * views[0].step,
                          views[1].start + (p + 2 - parts) * views[1].step};
    const auto held = [&](int i) -> Lanes<T>& { return tile[slots[i % 2] + i / 2 * steps[i % 2]]; };
    Lanes<T> square[kLanes<T>];
    if constexpr (Stores) {
      JAXGPU_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) {
        square[i] = !Short || i < numbers ? held(i) * scales[i % 2] : Lanes<T>(0);
      }
      transpose(square);
      // Lane 0 goes last, over what the spare lanes left there.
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
        if (!Short || i < numbers) held(i) = square[i] * scales[i % 2];
      }
    }
  }
}

template <bool Stores, class T>
JAXGPU_INLINE void any_squares(const Ends<T>& ends, T* const* lines, i64 begin, i64 numbers) {
  if (numbers < kLanes<T>) return squares<Stores, true>(ends, lines, begin, numbers);
  squares<Stores, false>(ends, lines, begin, numbers);
}

constexpr i64 kStagedBytes = 512;

// A stretch of each row gathers here, after the cache line's worth that came before it. So it can
// be streamed in whole lines however the row is aligned.
template <class T>
void stream_rows(const Ends<T>& ends, T* const* lines, i64 begin, i64 numbers) {
  constexpr i64 kSize = sizeof(T), kBefore = kLineBytes / kSize, kStaged = kStagedBytes / kSize;
  alignas(kLineBytes) T staged[kLanes<T>][kBefore + kStaged];
  T* starts[kLanes<T>];
  for (int l = 0; l < kLanes<T>; ++l) starts[l] = staged[l] + kBefore;
  for (i64 done = 0; done < numbers; done += kStaged) {
    const i64 count = smaller(kStaged, numbers - done);
    any_squares<true>(ends, starts, begin + done / ends.transfer->parts, count);
    for (i64 l = 0; l < ends.lanes; ++l) {
      const i64 late = skew(lines[l]), from = done > 0 ? -late : 0;
      const i64 to = count * kSize - (done + count < numbers ? late : 0);
      stream_bytes(reinterpret_cast<char*>(lines[l] + done) + from,
                   reinterpret_cast<char*>(starts[l]) + from, to - from);
      memcpy(staged[l], staged[l] + kStaged, kLineBytes);
    }
  }
}

// Spare lanes load as lane 0.
template <bool Stores, class T>
void move_rows(const Ends<T>& ends, i64 begin, i64 end) {
  const i64 parts = ends.transfer->parts, numbers = (end - begin) * parts;
  T* lines[kLanes<T>];
  if (ends.lanes == kLanes<T> && !ends.offsets.list) {
    T* const first = ends.address(0, begin);
    JAXGPU_UNROLL
    for (int l = 0; l < kLanes<T>; ++l) lines[l] = first + l * ends.offsets.step;
  } else {
    for (i64 l = 0; l < kLanes<T>; ++l) lines[l] = ends.address(l < ends.lanes ? l : 0, begin);
  }
  if constexpr (Stores && kCanStream) {
    if (ends.streams && numbers * i64(sizeof(T)) >= kStagedBytes)
      return stream_rows(ends, lines, begin, numbers);
  }
  any_squares<Stores>(ends, lines, begin, numbers);
}

}  // namespace jaxgpu::cpu::fft
