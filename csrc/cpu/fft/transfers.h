// Moves lines between memory and tiles, where line l of a tile is lane l of every slot.
//
// Lines that are neighbours in memory move as they are, and lines whose own positions are
// neighbours move through a transpose. Whatever is left goes one number at a time: other strides,
// other types, and the positions that only some of a tile's lines have.
#pragma once

#include "cpu/fft/ahead.h"
#include "cpu/fft/lines.h"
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

// One Transfer of one tile.
template <class T, bool Stores>
class Mover {
  using V = Lanes<T>;
  static constexpr int kLanes = V::kCount;
  static constexpr i64 kRowsAhead = 16, kStaged = 128;

 public:
  // `offsets` and `ranges` are those of the tile's `lanes` lines. Without ranges, all exists.
  void prepare(const Transfer& transfer, void* data, i64 pitch, V* tile, const Values& offsets,
               const Range* ranges, i64 lanes) {
    transfer_ = &transfer, data_ = data, pitch_ = pitch, tile_ = tile;
    offsets_ = offsets, ranges_ = ranges, lanes_ = lanes;
    const i64 count = transfer.count;
    all_ = {0, count};
    any_ = {ranges ? count : 0, ranges ? 0 : count};
    for (i64 l = 0; ranges && l < lanes; ++l) {
      all_ = {larger(all_.begin, ranges[l].begin), smaller(all_.end, ranges[l].end)};
      if (ranges[l].begin >= ranges[l].end) continue;
      any_ = {smaller(any_.begin, ranges[l].begin), larger(any_.end, ranges[l].end)};
    }
    if (any_.begin >= any_.end) any_ = {0, 0};

    const bool native = transfer.type == (sizeof(T) == 4 ? Type::kFloat32 : Type::kFloat64);
    shape_ = native && all_.begin < all_.end ? shape() : kOther;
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
      case kRuns: return pairs ? runs<2>(begin, end) : runs<1>(begin, end);
      default: return rows(begin, end);
    }
  }

  void move_the_rest() const {
    if (all_.end - all_.begin == transfer_->count) return;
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
  enum Shape { kColumns, kReversed, kShared, kRows, kRuns, kOther };

  Shape shape() const {
    const i64 parts = transfer_->parts, gap = lanes_ > 1 ? offsets_[1] - offsets_[0] : 0;
    bool even = true;
    for (i64 l = 2; offsets_.list && l < lanes_; ++l) even &= offsets_[l] - offsets_[l - 1] == gap;
    if (even && lanes_ == kLanes && gap == parts) return kColumns;
    if (even && lanes_ == kLanes && gap == -parts) return kReversed;
    if (even && gap == 0 && !Stores) return kShared;
    if (pitch_ == parts && (all_.end - all_.begin) * parts > 2) return kRows;
    return offsets_.step == parts ? kRuns : kOther;
  }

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

  // `get(i, half)` and `put(i, half, vector)` move the first or second vector of row i.
  template <int Parts, bool Reversed, class Get, class Put>
  JAXGPU_INLINE void across(i64 begin, i64 end, Get get, Put put) const {
    const auto turned = [](V v) { return Reversed ? shuffled<Reverse>(v, v) : v; };
    const V scale_a(transfer_->scales[0]), scale_b(transfer_->scales[1]);
    const i64 step_a = transfer_->views[0].step, step_b = transfer_->views[1].step;
    V *const a = slot(0, begin), *const b = slot(1, begin);
    for (i64 i = 0; i < end - begin; ++i) {
      if constexpr (Stores && Parts == 1) {
        put(i, 0, turned(a[i * step_a] * scale_a));
      } else if constexpr (Stores) {
        const V re = turned(a[i * step_a] * scale_a), im = turned(b[i * step_b] * scale_b);
        put(i, 0, shuffled<Interleave<false>>(re, im));
        put(i, 1, shuffled<Interleave<true>>(re, im));
      } else if constexpr (Parts == 1) {
        a[i * step_a] = turned(get(i, 0)) * scale_a;
      } else {
        const V low = get(i, 0), high = get(i, 1);
        a[i * step_a] = turned(shuffled<Alternate<false>>(low, high)) * scale_a;
        b[i * step_b] = turned(shuffled<Alternate<true>>(low, high)) * scale_b;
      }
    }
  }

  template <int Parts, bool Reversed>
  void columns(i64 begin, i64 end) const {
    T* const first = address(Reversed ? kLanes - 1 : 0, begin);
    // The processor does not fetch ahead across pages, and each row may be in another.
    const i64 pitch = pitch_, ahead = end + kRowsAhead <= all_.end ? kRowsAhead * pitch : 0;
    const auto at = [=](i64 i, int half) {
      T* const vector = first + i * pitch + half * kLanes;
      if (half == 0 || kVectorBytes == 64) __builtin_prefetch(vector + ahead, Stores);
      return vector;
    };
    across<Parts, Reversed>(
        begin, end, [=](i64 i, int half) { return V::load(at(i, half)); },
        [=](i64 i, int half, V v) { v.store(at(i, half)); });
  }

  // Columns in several runs, or too few to fill the lanes.
  template <int Parts>
  JAXGPU_NO_INLINE void runs(i64 begin, i64 end) const {
    struct Run {
      T* first;
      Mask<T> mask;
    } list[Parts][kLanes];
    i64 counts[Parts] = {};
    for (i64 from = 0, to; from < lanes_ * Parts; from = to) {
      const i64 half = from / kLanes, stop = smaller(lanes_ * Parts, (half + 1) * kLanes);
      T* const first = address(from / Parts, begin);
      for (to = from + Parts; to < stop && address(to / Parts, begin) == first + (to - from);) {
        to += Parts;
      }
      list[half][counts[half]++] = {first, {from - half * kLanes, to - half * kLanes}};
    }
    const i64 pitch = pitch_;
    const auto get = [&](i64 i, int half) {
      V v(0);
      for (const Run* run = list[half]; run < list[half] + counts[half]; ++run) {
        v = run->mask.load(run->first + i * pitch, v);
      }
      return v;
    };
    const auto put = [&](i64 i, int half, V v) {
      for (const Run* run = list[half]; run < list[half] + counts[half]; ++run) {
        run->mask.store(run->first + i * pitch, v);
      }
    };
    across<Parts, false>(begin, end, get, put);
  }

  void shared(i64 begin, i64 end) const {
    for (i64 part = 0; part < transfer_->parts; ++part) {
      const T scale = T(transfer_->scales[part]);
      for (i64 p = begin; p < end; ++p) *slot(part, p) = V(address(0, p)[part] * scale);
    }
  }

  // A square at a time, of which the last may overlap the one before. Spare lanes load as lane 0.
  void rows(i64 begin, i64 end) const {
    const i64 parts = transfer_->parts, numbers = (end - begin) * parts;
    T* lines[kLanes];
    if (lanes_ == kLanes && !offsets_.list) {
      T* const first = address(0, begin);
      JAXGPU_UNROLL
      for (int l = 0; l < kLanes; ++l) lines[l] = first + l * offsets_.step;
    } else {
      for (i64 l = 0; l < kLanes; ++l) lines[l] = address(l < lanes_ ? l : 0, begin);
    }
    if (numbers < kLanes) return squares<true>(lines, begin, numbers);
    const bool crowded = kLanes > 8 && offsets_.step * i64(sizeof(T)) % 4096 == 0;
    if (Stores && crowded && numbers >= kStaged) return staged_squares(lines, begin, numbers);
    squares<false>(lines, begin, numbers);
  }

  // Rows that are whole pages apart share a cache set, which has fewer ways than there are lanes.
  // So stores gather here, and go to one row at a time.
  void staged_squares(T* const* lines, i64 begin, i64 numbers) const {
    alignas(kVectorBytes) T staged[kLanes][kStaged];
    T* starts[kLanes];
    for (int l = 0; l < kLanes; ++l) starts[l] = staged[l];
    for (i64 done = 0; done < numbers; done += kStaged) {
      const i64 at = smaller(done, numbers - kStaged);
      squares<false>(starts, begin + at / transfer_->parts, kStaged);
      for (i64 l = 0; l < lanes_; ++l) {
        JAXGPU_UNROLL
        for (int i = 0; i < kStaged; i += kLanes) V::load(staged[l] + i).store(lines[l] + at + i);
      }
    }
  }

  template <bool Short>
  JAXGPU_NO_INLINE void squares(T* const* lines, i64 begin, i64 numbers) const {
    const i64 parts = transfer_->parts;
    const V scales[2] = {V(transfer_->scales[0]), V(transfer_->scales[parts - 1])};
    // The even and the odd numbers of a square each go to evenly spaced slots.
    const View views[2] = {transfer_->views[0], transfer_->views[parts - 1]};
    const i64 steps[2] = {views[0].step * (3 - parts), views[1].step * (3 - parts)};
    V* const tile = tile_;
    const Mask<T> mask(0, Short ? numbers : 0);
    for (i64 done = 0; done < numbers; done += kLanes) {
      const i64 at = Short ? 0 : smaller(done, numbers - kLanes), p = begin + (at >> (parts - 1));
      const i64 slots[2] = {views[0].start + p * views[0].step,
                            views[1].start + (p + 2 - parts) * views[1].step};
      const auto held = [&](int i) -> V& { return tile[slots[i % 2] + i / 2 * steps[i % 2]]; };
      V square[kLanes];
      if constexpr (Stores) {
        JAXGPU_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          square[i] = !Short || i < numbers ? held(i) * scales[i % 2] : V(0);
        }
        transpose(square);
        // Lane 0 goes last, over what the spare lanes left there.
        JAXGPU_UNROLL
        for (int l = kLanes - 1; l >= 0; --l) {
          Short ? mask.store(lines[l], square[l]) : square[l].store(lines[l] + at);
        }
      } else {
        JAXGPU_UNROLL
        for (int l = 0; l < kLanes; ++l) {
          square[l] = Short ? mask.load(lines[l], V(0)) : V::load(lines[l] + at);
        }
        transpose(square);
        JAXGPU_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          if (!Short || i < numbers) held(i) = square[i] * scales[i % 2];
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
  Values offsets_;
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

inline i64 bytes_of(Type type) {
  i64 bytes = 0;
  with_real_type(type, [&](auto number) { bytes = sizeof number; });
  return bytes;
}

// The memory that a Transfer will touch for those lines, if that is a block of rows or of columns.
inline void expect(Ahead& ahead, const Transfer& transfer, const Lines& lines, const void* data) {
  const i64* const address = reinterpret_cast<const i64*>(&transfer + 1);
  i64 room[Lines::kMost];
  const Values offsets = lines.evaluate(address, room);
  const i64 bytes = bytes_of(transfer.type), count = transfer.count, pitch = address[1];
  const i64 across = offsets[lines.count() - 1] - offsets.first + transfer.parts;
  const i64 whole = across + (count - 1) * pitch;
  const auto start = std::uintptr_t(data) + u64(offsets.first * bytes);
  if (across <= 0 || pitch <= 0) return;
  if (whole <= 2 * lines.count() * count * transfer.parts) {
    ahead.expect({start, whole * bytes, 0, 1});
  } else if (across == lines.count() * transfer.parts) {
    ahead.expect({start, across * bytes, pitch * bytes, count});
  } else if (pitch == transfer.parts && !offsets.list) {
    ahead.expect({start, count * pitch * bytes, offsets.step * bytes, lines.count()});
  }
}

// `origin` is the address that `data` points to, and the tiles are `slots` apart.
template <bool Stores, class T>
JAXGPU_NO_INLINE void move(const Transfer& transfer, const Lines& lines, void* data, i64 origin,
                           Lanes<T>* tiles, i64 slots) {
  constexpr i64 kLanes = Lanes<T>::kCount, kRowsAtOnce = 8, kNearBytes = 65536;
  const i64* const address = reinterpret_cast<const i64*>(&transfer + 1);
  const i64 count = lines.count(), tile_count = (count + kLanes - 1) / kLanes;
  i64 room[Lines::kMost];
  Range ranges[Lines::kMost];
  bool limited = false;
  const i64* bound = address + lines.affine_words();
  for (i64 i = 0; i < transfer.limits; ++i, bound += 1 + lines.affine_words()) {
    const Values values = lines.evaluate(bound + 1, room);
    const auto holds = [&](i64 l) {
      const i64 last = values[l] + (transfer.count - 1) * bound[2];
      return u64(values[l]) < u64(bound[0]) && u64(last) < u64(bound[0]);
    };
    if (!values.list && holds(0) && holds(count - 1)) continue;
    for (i64 l = 0; l < count; ++l) {
      if (!limited) ranges[l] = {0, transfer.count};
      limit(ranges[l], values[l], bound[2], bound[0]);
    }
    limited = true;
  }
  const Values offsets = lines.evaluate(address, room, -origin);

  Mover<T, Stores> movers[Lines::kMost / kLanes];
  bool columns = false;
  for (i64 t = 0; t < tile_count; ++t) {
    const i64 first = t * kLanes;
    movers[t].prepare(transfer, data, address[1], tiles + t * slots, offsets.from(first),
                      limited ? ranges + first : nullptr, smaller(kLanes, count - first));
    movers[t].move_the_rest();
    columns |= movers[t].is_columns();
    if (!movers[t].is_columns()) movers[t].move_vectors(0, transfer.count);
  }
  // Tiles of columns share pages, so they go down the rows together unless those are all near.
  const bool spread = transfer.count * address[1] * i64(sizeof(T)) > kNearBytes;
  const i64 rows = tile_count > 1 && spread ? kRowsAtOnce : transfer.count;
  for (i64 p = 0; columns && p < transfer.count; p += rows) {
    for (i64 t = 0; t < tile_count; ++t) {
      if (movers[t].is_columns()) movers[t].move_vectors(p, p + rows);
    }
  }
}

}  // namespace jaxgpu::cpu::fft
