// Moves lines between memory and tiles, where line l of a tile is lane l of every slot.
//
// Lines that are neighbours in memory move as they are, and lines whose own positions are
// neighbours move through a transpose. Whatever is left goes one number at a time: other strides,
// other types, and the positions that only some of a tile's lines have.
#pragma once

#include "cpu/fft/lines.h"
#include "cpu/lanes.h"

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

// One Transfer of one tile.
template <class T, bool Stores>
class Mover {
  using V = Lanes<T>;
  static constexpr int kLanes = V::kCount;
  static constexpr i64 kRowsAhead = 16;

 public:
  // `offsets` and `ranges` are those of the tile's `lanes` lines. Without ranges, all exists.
  void prepare(const Transfer& transfer, void* data, i64 pitch, V* tile, const i64* offsets,
               const Range* ranges, i64 lanes) {
    transfer_ = &transfer, data_ = data, pitch_ = pitch, tile_ = tile;
    offsets_ = offsets, ranges_ = ranges, lanes_ = lanes;
    const i64 count = transfer.count, parts = transfer.parts;
    all_ = {0, count};
    any_ = ranges ? Range{count, 0} : all_;
    for (i64 l = 0; ranges && l < lanes; ++l) {
      all_ = {larger(all_.begin, ranges[l].begin), smaller(all_.end, ranges[l].end)};
      if (ranges[l].begin >= ranges[l].end) continue;
      any_ = {smaller(any_.begin, ranges[l].begin), larger(any_.end, ranges[l].end)};
    }
    if (any_.begin >= any_.end) any_ = {0, 0};

    const i64 gap = lanes > 1 ? offsets[1] - offsets[0] : 0;
    bool even = true;
    for (i64 l = 2; l < lanes; ++l) even &= offsets[l] - offsets[l - 1] == gap;
    const bool native = transfer.type == (sizeof(T) == 4 ? Type::kFloat32 : Type::kFloat64);
    shape_ = !native || all_.begin >= all_.end                             ? kOther
             : even && lanes == kLanes && gap == parts                     ? kColumns
             : even && lanes == kLanes && gap == -parts                    ? kReversed
             : even && gap == 0 && !Stores                                 ? kShared
             : pitch == parts && (all_.end - all_.begin) * parts >= kLanes ? kRows
                                                                           : kOther;
    if (shape_ == kOther) all_ = {any_.end, any_.end};
  }

  bool is_columns() const { return shape_ == kColumns || shape_ == kReversed; }

  // The positions from `begin` to `end` that all its lines have, if they can move in vectors.
  void move_vectors(i64 begin, i64 end) const {
    begin = larger(begin, all_.begin), end = smaller(end, all_.end);
    if (begin >= end) return;
    const bool pairs = transfer_->parts == 2;
    switch (shape_) {
      case kColumns: return pairs ? columns<2, false>(begin, end) : columns<1, false>(begin, end);
      case kReversed: return pairs ? columns<2, true>(begin, end) : columns<1, true>(begin, end);
      case kShared: return shared(begin, end);
      default: return rows(begin, end);
    }
  }

  void move_the_rest() const {
    if constexpr (!Stores) {
      clear(0, all_.begin);
      clear(all_.end, transfer_->count);
    }
    for (const Range part : {Range{any_.begin, all_.begin}, Range{all_.end, any_.end}}) {
      if (part.begin >= part.end) continue;
      with_real_type(transfer_->type, [&](auto number) {
        // Results are floats.
        if constexpr (!Stores || !std::is_integral_v<decltype(number)>) {
          singly<decltype(number)>(part.begin, part.end);
        }
      });
    }
  }

 private:
  enum Shape { kColumns, kReversed, kShared, kRows, kOther };

  JAXGPU_INLINE V* slot(i64 part, i64 p) const {
    return tile_ + (transfer_->views[part].start + p * transfer_->views[part].step);
  }
  JAXGPU_INLINE T* address(i64 lane, i64 p) const {
    return static_cast<T*>(data_) + (offsets_[lane] + p * pitch_);
  }

  void clear(i64 begin, i64 end) const {
    for (i64 part = 0; part < transfer_->parts; ++part) {
      for (i64 p = begin; p < end; ++p) *slot(part, p) = V(0);
    }
  }

  template <int Parts, bool Reversed>
  void columns(i64 begin, i64 end) const {
    const auto turned = [](V v) { return Reversed ? shuffled<Reverse>(v, v) : v; };
    const V scale_a(transfer_->scales[0]), scale_b(transfer_->scales[1]);
    const i64 step_a = transfer_->views[0].step, step_b = transfer_->views[1].step, pitch = pitch_;
    V *const a = slot(0, begin), *const b = slot(1, begin);
    T* const first = address(Reversed ? kLanes - 1 : 0, begin);
    // The processor does not fetch ahead across pages, and each row may be in another.
    const i64 ahead = begin + 2 * kRowsAhead <= all_.end ? kRowsAhead * pitch : 0;
    for (i64 i = 0; i < end - begin; ++i) {
      T* const at = first + i * pitch;
      __builtin_prefetch(at + ahead, Stores);
      if constexpr (Parts * kVectorBytes > 64) __builtin_prefetch(at + ahead + kLanes, Stores);
      if constexpr (Stores && Parts == 1) {
        turned(a[i * step_a] * scale_a).store(at);
      } else if constexpr (Stores) {
        const V re = turned(a[i * step_a] * scale_a), im = turned(b[i * step_b] * scale_b);
        shuffled<Interleave<false>>(re, im).store(at);
        shuffled<Interleave<true>>(re, im).store(at + kLanes);
      } else if constexpr (Parts == 1) {
        a[i * step_a] = turned(V::load(at)) * scale_a;
      } else {
        const V low = V::load(at), high = V::load(at + kLanes);
        a[i * step_a] = turned(shuffled<Alternate<false>>(low, high)) * scale_a;
        b[i * step_b] = turned(shuffled<Alternate<true>>(low, high)) * scale_b;
      }
    }
  }

  void shared(i64 begin, i64 end) const {
    for (i64 part = 0; part < transfer_->parts; ++part) {
      const T scale = T(transfer_->scales[part]);
      for (i64 p = begin; p < end; ++p) *slot(part, p) = V(address(0, p)[part] * scale);
    }
  }

  // A square at a time, of which the last may overlap the one before. Spare lanes load as lane 0.
  void rows(i64 begin, i64 end) const {
    const i64 parts = transfer_->parts, numbers = (end - begin) * parts, lanes = lanes_;
    const V scales[2] = {V(transfer_->scales[0]), V(transfer_->scales[parts - 1])};
    // The even and the odd numbers of a square each go to evenly spaced slots.
    const View* const views = transfer_->views;
    const i64 steps[2] = {views[0].step * (3 - parts), views[parts - 1].step * (3 - parts)};
    T* lines[kLanes];
    for (i64 l = 0; l < kLanes; ++l) lines[l] = address(l < lanes ? l : 0, begin);
    for (i64 done = 0; done < numbers; done += kLanes) {
      const i64 at = smaller(done, numbers - kLanes), p = begin + (at >> (parts - 1));
      V* const slots[2] = {slot(0, p), parts == 2 ? slot(1, p) : slot(0, p + 1)};
      V square[kLanes];
      if constexpr (Stores) {
        JAXGPU_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          square[i] = slots[i % 2][i / 2 * steps[i % 2]] * scales[i % 2];
        }
        transpose(square);
        // Lane 0 goes last, over what the spare lanes left there.
        JAXGPU_UNROLL
        for (int l = kLanes - 1; l >= 0; --l) square[l].store(lines[l] + at);
      } else {
        JAXGPU_UNROLL
        for (int l = 0; l < kLanes; ++l) square[l] = V::load(lines[l] + at);
        transpose(square);
        JAXGPU_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          slots[i % 2][i / 2 * steps[i % 2]] = square[i] * scales[i % 2];
        }
      }
    }
  }

  // A few positions of each line in turn, so that the cache lines of both sides are used again.
  template <class Number>
  JAXGPU_NO_INLINE void singly(i64 begin, i64 end) const {
    constexpr i64 kRun = 16;
    const i64 pitch = pitch_;
    for (; begin < end; begin += kRun) {
      for (i64 l = 0; l < lanes_; ++l) {
        const Range own = ranges_ ? ranges_[l] : Range{begin, end};
        const i64 first = larger(begin, own.begin);
        const i64 count = smaller(smaller(begin + kRun, end), own.end) - first;
        for (i64 part = 0; count > 0 && part < transfer_->parts; ++part) {
          Number* const at = static_cast<Number*>(data_) + (offsets_[l] + first * pitch + part);
          T* const held = reinterpret_cast<T*>(slot(part, first)) + l;
          const i64 step = transfer_->views[part].step * kLanes;
          const T scale = T(transfer_->scales[part]);
          for (i64 i = 0; i < count; ++i) {
            if constexpr (Stores) {
              at[i * pitch] = narrowed<Number>(held[i * step] * scale);
            } else {
              held[i * step] = convert<T>(at[i * pitch]) * scale;
            }
          }
        }
      }
    }
  }

  template <class Number>
  static JAXGPU_INLINE Number narrowed(T x) {
    if constexpr (sizeof(Number) == 2) {
      return convert<Number>(float(x));
    } else {
      return Number(x);
    }
  }

  const Transfer* transfer_;
  void* data_;
  V* tile_;
  const i64* offsets_;
  const Range* ranges_;
  i64 pitch_, lanes_;
  Range all_, any_;  // the positions that move in vectors, and those that any line has
  Shape shape_;
};

// Narrows `range` to the positions p for which value + p * step is from 0 up to `size`.
inline void limit(Range& range, i64 value, i64 step, i64 size) {
  if (step < 0) value = size - 1 - value, step = -step;
  const auto steps_to = [&](i64 goal) { return step == 1 ? goal : (goal + step - 1) / step; };
  if (value >= size || (value < 0 && step == 0)) {
    range.end = 0;
  } else if (step > 0) {
    if (value < 0) range.begin = larger(range.begin, steps_to(-value));
    if (value + (range.end - 1) * step >= size) range.end = steps_to(size - value);
  }
}

// `origin` is the address that `data` points to, and the tiles are `slots` apart.
template <bool Stores, class T>
JAXGPU_NO_INLINE void move(const Transfer& transfer, const Lines& lines, void* data, i64 origin,
                           Lanes<T>* tiles, i64 slots) {
  constexpr i64 kLanes = Lanes<T>::kCount, kRowsAtOnce = 8;
  const i64* const address = reinterpret_cast<const i64*>(&transfer + 1);
  const i64 count = lines.count(), tile_count = (count + kLanes - 1) / kLanes;
  i64 values[Lines::kMost];
  Range ranges[Lines::kMost];
  const i64* bound = address + lines.affine_words();
  for (i64 i = 0; i < transfer.limits; ++i, bound += 1 + lines.affine_words()) {
    lines.evaluate(bound + 1, values);
    for (i64 l = 0; l < count; ++l) {
      if (i == 0) ranges[l] = {0, transfer.count};
      limit(ranges[l], values[l], bound[2], bound[0]);
    }
  }
  lines.evaluate(address, values);
  for (i64 l = 0; l < count; ++l) values[l] -= origin;

  Mover<T, Stores> movers[Lines::kMost / kLanes];
  bool columns = false;
  for (i64 t = 0; t < tile_count; ++t) {
    const i64 first = t * kLanes;
    movers[t].prepare(transfer, data, address[1], tiles + t * slots, values + first,
                      transfer.limits ? ranges + first : nullptr, smaller(kLanes, count - first));
    movers[t].move_the_rest();
    columns |= movers[t].is_columns();
    if (!movers[t].is_columns()) movers[t].move_vectors(0, transfer.count);
  }
  // Tiles of columns share pages and cache lines, so they go down the rows together.
  const i64 rows = tile_count == 1 ? transfer.count : kRowsAtOnce;
  for (i64 p = 0; columns && p < transfer.count; p += rows) {
    for (i64 t = 0; t < tile_count; ++t) {
      if (movers[t].is_columns()) movers[t].move_vectors(p, p + rows);
    }
  }
}

}  // namespace jaxgpu::cpu::fft
