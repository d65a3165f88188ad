// This file loads and stores columns, which are lines that lie side by side in memory. A row of
// them is already a tile's vector, so they need no transpose.
#pragma once

#include "cpu/fft/complex_vectors.h"
#include "cpu/fft/tile_transfer.h"
#include "cpu/partial_vector.h"

namespace jaxgpu::cpu::fft {

// Moves the positions from `begin` up to `end` between a tile and rows in memory. Row i is one
// vector of real numbers, or two of complex numbers. `get(i, half)` loads its first or second
// vector, and `put(i, half, vector)` stores one. With `Reversed`, the lanes go down through memory.
template <bool Stores, int Parts, bool Reversed, class T, class Get, class Put>
JAXGPU_INLINE void move_column_vectors(const TileTransfer<T>& transfer, i64 begin, i64 end, Get get,
                                       Put put) {
  const auto ordered = [](Lanes<T> v) { return Reversed ? shuffled<ReverseLanes>(v, v) : v; };
  const Lanes<T> scale_a(transfer.record->scales[0]), scale_b(transfer.record->scales[1]);
  const i64 stride_a = transfer.record->views[0].stride,
            stride_b = transfer.record->views[1].stride;
  Lanes<T>*const a = transfer.slot(0, begin), *const b = transfer.slot(1, begin);
  for (i64 i = 0; i < end - begin; ++i) {
    if constexpr (Stores && Parts == 1) {
      put(i, 0, ordered(a[i * stride_a] * scale_a));
    } else if constexpr (Stores) {
      const Lanes<T> re = ordered(a[i * stride_a] * scale_a);
      const Lanes<T> im = ordered(b[i * stride_b] * scale_b);
      put(i, 0, shuffled<Zip<1, kLanes<T>, false>>(re, im));
      put(i, 1, shuffled<Zip<1, kLanes<T>, true>>(re, im));
    } else if constexpr (Parts == 1) {
      a[i * stride_a] = ordered(get(i, 0)) * scale_a;
    } else {
      const Lanes<T> low = get(i, 0), high = get(i, 1);
      a[i * stride_a] = ordered(shuffled<Unzip<0>>(low, high)) * scale_a;
      b[i * stride_b] = ordered(shuffled<Unzip<1>>(low, high)) * scale_b;
    }
  }
}

// Moves adjacent columns that fill all the lanes.
template <bool Stores, int Parts, bool Reversed, class T>
void move_columns(const TileTransfer<T>& transfer, i64 begin, i64 end) {
  constexpr i64 kRowsAhead = 16;
  T* const first = transfer.address(Reversed ? kLanes<T> - 1 : 0, begin);
  // The processor does not prefetch across pages, and each row may be in another page.
  const i64 pitch = transfer.pitch;
  const i64 ahead = end + kRowsAhead <= transfer.in_vectors.end ? kRowsAhead * pitch : 0;
  const auto at = [=](i64 i, int half) {
    T* const vector = first + i * pitch + half * kLanes<T>;
    if (half == 0 || kVectorBytes == 64) __builtin_prefetch(vector + ahead, Stores);
    return vector;
  };
  move_column_vectors<Stores, Parts, Reversed>(
      transfer, begin, end, [=](i64 i, int half) { return Lanes<T>::load(at(i, half)); },
      [=](i64 i, int half, Lanes<T> v) { v.store(at(i, half)); });
}

// Moves columns that lie in several separate runs, or that are too few to fill the lanes.
template <bool Stores, int Parts, class T>
JAXGPU_NO_INLINE void move_column_runs(const TileTransfer<T>& transfer, i64 begin, i64 end) {
  struct ColumnRun {
    T* first;
    PartialVector<T> lanes;
  } runs[Parts][kLanes<T>];
  i64 counts[Parts] = {};
  for (i64 from = 0, to; from < transfer.lanes * Parts; from = to) {
    const i64 half = from / kLanes<T>,
              stop = smaller(transfer.lanes * Parts, (half + 1) * kLanes<T>);
    T* const first = transfer.address(from / Parts, begin);
    for (to = from + Parts;
         to < stop && transfer.address(to / Parts, begin) == first + (to - from);) {
      to += Parts;
    }
    runs[half][counts[half]++] = {first, {from - half * kLanes<T>, to - half * kLanes<T>}};
  }
  const i64 pitch = transfer.pitch;
  const auto get = [&](i64 i, int half) {
    Lanes<T> v(0);
    for (const ColumnRun* run = runs[half]; run < runs[half] + counts[half]; ++run) {
      v = run->lanes.load(run->first + i * pitch, v);
    }
    return v;
  };
  const auto put = [&](i64 i, int half, Lanes<T> v) {
    for (const ColumnRun* run = runs[half]; run < runs[half] + counts[half]; ++run) {
      run->lanes.store(run->first + i * pitch, v);
    }
  };
  if constexpr (!Stores || kHasQuickMaskedStores) {
    move_column_vectors<Stores, Parts, false>(transfer, begin, end, get, put);
  } else {
    constexpr i64 kRowsAtOnce = 32;
    Lanes<T> rows[kRowsAtOnce][Parts];
    for (i64 p = begin; p < end; p += kRowsAtOnce) {
      const i64 count = smaller(kRowsAtOnce, end - p);
      move_column_vectors<true, Parts, false>(
          transfer, p, p + count, get, [&](i64 i, int half, Lanes<T> v) { rows[i][half] = v; });
      for (int half = 0; half < Parts; ++half) {
        for (const ColumnRun* run = runs[half]; run < runs[half] + counts[half]; ++run)
          run->lanes.store_each(run->first + (p - begin) * pitch, pitch, rows[0] + half, Parts,
                                count);
      }
    }
  }
}

// Loads a tile whose lines are all the same line in memory.
template <class T>
void load_broadcast(const TileTransfer<T>& transfer, i64 begin, i64 end) {
  for (i64 part = 0; part < transfer.record->parts; ++part) {
    const T scale = T(transfer.record->scales[part]);
    for (i64 p = begin; p < end; ++p)
      *transfer.slot(part, p) = Lanes<T>(transfer.address(0, p)[part] * scale);
  }
}

}  // namespace jaxgpu::cpu::fft
