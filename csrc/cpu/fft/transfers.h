// Moves lines between memory and tiles, where line l of a tile is lane l of every slot.
//
// Columns and rows move in vectors. Whatever is left goes one number at a time: other strides,
// other types, and the positions that only some of a tile's lines have.
#pragma once

#include "cpu/fft/columns.h"
#include "cpu/fft/rows.h"

namespace jaxgpu::cpu::fft {

// One Transfer of one tile.
template <class T, bool Stores>
class Mover {
 public:
  // `offsets` and `ranges` are those of the tile's `lanes` lines. Without ranges, all exists.
  void prepare(const Transfer& transfer, void* data, i64 pitch, Lanes<T>* tile,
               const Values& offsets, const Range* ranges, i64 lanes, bool streams) {
    const i64 count = transfer.count;
    ends_ = {&transfer, data, tile, offsets, pitch, lanes, {0, count}, streams};
    ranges_ = ranges;
    any_ = {ranges ? count : 0, ranges ? 0 : count};
    for (i64 l = 0; ranges && l < lanes; ++l) {
      ends_.all = {larger(ends_.all.begin, ranges[l].begin), smaller(ends_.all.end, ranges[l].end)};
      if (ranges[l].begin >= ranges[l].end) continue;
      any_ = {smaller(any_.begin, ranges[l].begin), larger(any_.end, ranges[l].end)};
    }
    if (any_.begin >= any_.end) any_ = {0, 0};

    const bool native = transfer.type == (sizeof(T) == 4 ? Type::kFloat32 : Type::kFloat64);
    shape_ = native && ends_.all.begin < ends_.all.end ? shape() : kOther;
    if (shape_ == kOther) ends_.all = {any_.end, any_.end};
  }

  bool is_columns() const { return shape_ == kColumns || shape_ == kReversed; }

  // The positions from `begin` to `end` that all its lines have, if they can move in vectors.
  void move_vectors(i64 begin, i64 end) const {
    begin = larger(begin, ends_.all.begin), end = smaller(end, ends_.all.end);
    if (begin >= end) return;
    const bool pairs = ends_.transfer->parts == 2;
    switch (shape_) {
      case kColumns:
        return pairs ? move_columns<Stores, 2, false>(ends_, begin, end)
                     : move_columns<Stores, 1, false>(ends_, begin, end);
      case kReversed:
        return pairs ? move_columns<Stores, 2, true>(ends_, begin, end)
                     : move_columns<Stores, 1, true>(ends_, begin, end);
      case kShared: return load_shared(ends_, begin, end);
      case kRuns:
        return pairs ? move_runs<Stores, 2>(ends_, begin, end)
                     : move_runs<Stores, 1>(ends_, begin, end);
      default: return move_rows<Stores>(ends_, begin, end);
    }
  }

  void move_the_rest() const {
    if (ends_.all.end - ends_.all.begin == ends_.transfer->count) return;
    if constexpr (!Stores) {
      clear(0, ends_.all.begin);
      clear(ends_.all.end, ends_.transfer->count);
    }
    for (const Range part : {Range{any_.begin, ends_.all.begin}, Range{ends_.all.end, any_.end}}) {
      if (part.begin >= part.end) continue;
      with_real_type(ends_.transfer->type, [&](auto number) {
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
    const i64 parts = ends_.transfer->parts,
              gap = ends_.lanes > 1 ? ends_.offsets[1] - ends_.offsets[0] : 0;
    bool even = true;
    for (i64 l = 2; ends_.offsets.list && l < ends_.lanes; ++l)
      even &= ends_.offsets[l] - ends_.offsets[l - 1] == gap;
    if (even && ends_.lanes == kLanes<T> && gap == parts) return kColumns;
    if (even && ends_.lanes == kLanes<T> && gap == -parts) return kReversed;
    if (even && gap == 0 && !Stores) return kShared;
    if (ends_.pitch == parts && (ends_.all.end - ends_.all.begin) * parts > 2) return kRows;
    return ends_.offsets.step == parts ? kRuns : kOther;
  }

  void clear(i64 begin, i64 end) const {
    for (i64 part = 0; part < ends_.transfer->parts; ++part) {
      for (i64 p = begin; p < end; ++p) *ends_.slot(part, p) = Lanes<T>(0);
    }
  }

  // A few positions of each line in turn, so that the cache lines of both sides are used again.
  template <class Number>
  JAXGPU_NO_INLINE void singly(i64 begin, i64 end) const {
    constexpr i64 kRun = 16;
    const i64 pitch = ends_.pitch;
    for (; begin < end; begin += kRun) {
      for (i64 l = 0; l < ends_.lanes; ++l) {
        const Range own = ranges_ ? ranges_[l] : Range{begin, end};
        const i64 first = larger(begin, own.begin);
        const i64 count = smaller(smaller(begin + kRun, end), own.end) - first;
        for (i64 part = 0; count > 0 && part < ends_.transfer->parts; ++part) {
          Number* const at =
              static_cast<Number*>(ends_.data) + (ends_.offsets[l] + first * pitch + part);
          T* const held = reinterpret_cast<T*>(ends_.slot(part, first)) + l;
          const i64 step = ends_.transfer->views[part].step * kLanes<T>;
          const T scale = T(ends_.transfer->scales[part]);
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

  Ends<T> ends_;
  const Range* ranges_;
  Range any_;  // the positions that any line has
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
                           Lanes<T>* tiles, i64 slots, bool streams) {
  constexpr i64 kRowsAtOnce = 8, kNearBytes = 65536;
  const i64* const address = reinterpret_cast<const i64*>(&transfer + 1);
  const i64 count = lines.count(), tile_count = (count + kLanes<T> - 1) / kLanes<T>;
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

  Mover<T, Stores> movers[Lines::kMost / kLanes<T>];
  bool columns = false;
  for (i64 t = 0; t < tile_count; ++t) {
    const i64 first = t * kLanes<T>;
    movers[t].prepare(transfer, data, address[1], tiles + t * slots, offsets.from(first),
                      limited ? ranges + first : nullptr, smaller<i64>(kLanes<T>, count - first),
                      streams);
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
