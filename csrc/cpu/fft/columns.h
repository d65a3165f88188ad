// Moves lines that are neighbours in memory, which a tile holds as they are.
#pragma once

#include "cpu/fft/ends.h"
#include "cpu/fft/masks.h"

namespace jaxgpu::cpu::fft {

template <bool Odd>
struct Alternate {
  static constexpr int source(int i, int) { return 2 * i + Odd; }
};

template <bool Second>
struct Interleave {
  static constexpr int source(int i, int count) { return (Second * count + i) / 2 + i % 2 * count; }
};

struct Reverse {
  static constexpr int source(int i, int count) { return count - 1 - i; }
};

// `get(i, half)` and `put(i, half, vector)` move the first or second vector of row i.
template <bool Stores, int Parts, bool Reversed, class T, class Get, class Put>
JAXGPU_INLINE void across(const Ends<T>& ends, i64 begin, i64 end, Get get, Put put) {
  const auto turned = [](Lanes<T> v) { return Reversed ? shuffled<Reverse>(v, v) : v; };
  const Lanes<T> scale_a(ends.transfer->scales[0]), scale_b(ends.transfer->scales[1]);
  const i64 step_a = ends.transfer->views[0].step, step_b = ends.transfer->views[1].step;
  Lanes<T>*const a = ends.slot(0, begin), *const b = ends.slot(1, begin);
  for (i64 i = 0; i < end - begin; ++i) {
    if constexpr (Stores && Parts == 1) {
      put(i, 0, turned(a[i * step_a] * scale_a));
    } else if constexpr (Stores) {
      const Lanes<T> re = turned(a[i * step_a] * scale_a), im = turned(b[i * step_b] * scale_b);
      put(i, 0, shuffled<Interleave<false>>(re, im));
      put(i, 1, shuffled<Interleave<true>>(re, im));
    } else if constexpr (Parts == 1) {
      a[i * step_a] = turned(get(i, 0)) * scale_a;
    } else {
      const Lanes<T> low = get(i, 0), high = get(i, 1);
      a[i * step_a] = turned(shuffled<Alternate<false>>(low, high)) * scale_a;
      b[i * step_b] = turned(shuffled<Alternate<true>>(low, high)) * scale_b;
    }
  }
}

template <bool Stores, int Parts, bool Reversed, class T>
void move_columns(const Ends<T>& ends, i64 begin, i64 end) {
  constexpr i64 kRowsAhead = 16;
  T* const first = ends.address(Reversed ? kLanes<T> - 1 : 0, begin);
  // The processor does not fetch ahead across pages, and each row may be in another.
  const i64 pitch = ends.pitch, ahead = end + kRowsAhead <= ends.all.end ? kRowsAhead * pitch : 0;
  const auto at = [=](i64 i, int half) {
    T* const vector = first + i * pitch + half * kLanes<T>;
    if (half == 0 || kVectorBytes == 64) __builtin_prefetch(vector + ahead, Stores);
    return vector;
  };
  across<Stores, Parts, Reversed>(
      ends, begin, end, [=](i64 i, int half) { return Lanes<T>::load(at(i, half)); },
      [=](i64 i, int half, Lanes<T> v) { v.store(at(i, half)); });
}

// Columns in several runs, or too few to fill the lanes.
template <bool Stores, int Parts, class T>
JAXGPU_NO_INLINE void move_runs(const Ends<T>& ends, i64 begin, i64 end) {
  struct Run {
    T* first;
    Mask<T> mask;
  } list[Parts][kLanes<T>];
  i64 counts[Parts] = {};
  for (i64 from = 0, to; from < ends.lanes * Parts; from = to) {
    const i64 half = from / kLanes<T>, stop = smaller(ends.lanes * Parts, (half + 1) * kLanes<T>);
    T* const first = ends.address(from / Parts, begin);
    for (to = from + Parts; to < stop && ends.address(to / Parts, begin) == first + (to - from);) {
      to += Parts;
    }
    list[half][counts[half]++] = {first, {from - half * kLanes<T>, to - half * kLanes<T>}};
  }
  const i64 pitch = ends.pitch;
  const auto get = [&](i64 i, int half) {
    Lanes<T> v(0);
    for (const Run* run = list[half]; run < list[half] + counts[half]; ++run) {
      v = run->mask.load(run->first + i * pitch, v);
    }
    return v;
  };
  const auto put = [&](i64 i, int half, Lanes<T> v) {
    for (const Run* run = list[half]; run < list[half] + counts[half]; ++run) {
      run->mask.store(run->first + i * pitch, v);
    }
  };
  across<Stores, Parts, false>(ends, begin, end, get, put);
}

// All the lines are the same one.
template <class T>
void load_shared(const Ends<T>& ends, i64 begin, i64 end) {
  for (i64 part = 0; part < ends.transfer->parts; ++part) {
    const T scale = T(ends.transfer->scales[part]);
    for (i64 p = begin; p < end; ++p)
      *ends.slot(part, p) = Lanes<T>(ends.address(0, p)[part] * scale);
  }
}

}  // namespace jaxgpu::cpu::fft
