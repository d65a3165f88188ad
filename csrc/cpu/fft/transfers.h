// This file loads lines from memory into tiles, and stores them back. Line l of a tile is lane l of
// every slot.
//
// Columns and rows move as vectors. Everything else moves one number at a time: other strides,
// other types, and the positions that only some of a tile's lines have.
#pragma once

#include "cpu/fft/columns.h"
#include "cpu/fft/rows.h"

namespace jaxgpu::cpu::fft {

// A TileMover does one load or store for one tile, in the way that suits its pattern in memory.
template <class T, bool Stores>
class TileMover {
 public:
  // Chooses how to move the tile's `lanes` lines. Line l starts at `offsets[l]`, and has the
  // positions `ranges[l]`. If `ranges` is null, every line has every position.
  void prepare(const TransferRecord& transfer, void* data, i64 pitch, Lanes<T>* tile,
               const LineValues& offsets, const Range* ranges, i64 lanes) {
    const i64 count = transfer.count;
    transfer_ = {&transfer, data, tile, offsets, pitch, lanes, {0, count}};
    ranges_ = ranges;
    occupied_ = {ranges ? count : 0, ranges ? 0 : count};
    for (i64 l = 0; ranges && l < lanes; ++l) {
      transfer_.in_vectors = {larger(transfer_.in_vectors.begin, ranges[l].begin),
                              smaller(transfer_.in_vectors.end, ranges[l].end)};
      if (ranges[l].begin >= ranges[l].end) continue;
      occupied_ = {smaller(occupied_.begin, ranges[l].begin), larger(occupied_.end, ranges[l].end)};
    }
    if (occupied_.begin >= occupied_.end) occupied_ = {0, 0};

    const bool native = transfer.type == kTypeOf<T>;
    pattern_ = native && transfer_.in_vectors.begin < transfer_.in_vectors.end ? pattern() : kOther;
    if (pattern_ == kOther) transfer_.in_vectors = {occupied_.end, occupied_.end};
  }

  bool is_columns() const { return pattern_ == kColumns || pattern_ == kReversedColumns; }

  // Moves the positions between `begin` and `end` that can move as vectors.
  void move_vectors(i64 begin, i64 end) const {
    begin = larger(begin, transfer_.in_vectors.begin);
    end = smaller(end, transfer_.in_vectors.end);
    if (begin >= end) return;
    const bool pairs = transfer_.record->parts == 2;
    switch (pattern_) {
      case kColumns:
        return pairs ? move_columns<Stores, 2, false>(transfer_, begin, end)
                     : move_columns<Stores, 1, false>(transfer_, begin, end);
      case kReversedColumns:
        return pairs ? move_columns<Stores, 2, true>(transfer_, begin, end)
                     : move_columns<Stores, 1, true>(transfer_, begin, end);
      case kBroadcast: return load_broadcast(transfer_, begin, end);
      case kColumnRuns:
        return pairs ? move_column_runs<Stores, 2>(transfer_, begin, end)
                     : move_column_runs<Stores, 1>(transfer_, begin, end);
      default: return move_rows<Stores>(transfer_, begin, end);
    }
  }

  // Moves the positions that `move_vectors` leaves. A load also zeroes missing positions.
  void move_remainder() const {
    if (transfer_.in_vectors.end - transfer_.in_vectors.begin == transfer_.record->count) return;
    if constexpr (!Stores) {
      clear(0, transfer_.in_vectors.begin);
      clear(transfer_.in_vectors.end, transfer_.record->count);
    }
    for (const Range part : {Range{occupied_.begin, transfer_.in_vectors.begin},
                             Range{transfer_.in_vectors.end, occupied_.end}}) {
      if (part.begin >= part.end) continue;
      with_real_type(transfer_.record->type, [&](auto number) {
        // No result is an integer, so stores of integers are not compiled.
        if constexpr (!Stores || !std::is_integral_v<decltype(number)>) {
          move_scalars<decltype(number)>(part.begin, part.end);
        }
      });
    }
  }

 private:
  enum MemoryPattern { kColumns, kReversedColumns, kBroadcast, kRows, kColumnRuns, kOther };

  MemoryPattern pattern() const {
    const i64 parts = transfer_.record->parts;
    const i64 gap = transfer_.lanes > 1 ? transfer_.offsets[1] - transfer_.offsets[0] : 0;
    bool evenly_spaced = true;
    for (i64 l = 2; transfer_.offsets.list && l < transfer_.lanes; ++l)
      evenly_spaced &= transfer_.offsets[l] - transfer_.offsets[l - 1] == gap;
    if (evenly_spaced && transfer_.lanes == kLanes<T> && gap == parts) return kColumns;
    if (evenly_spaced && transfer_.lanes == kLanes<T> && gap == -parts) return kReversedColumns;
    if (evenly_spaced && gap == 0 && !Stores) return kBroadcast;
    if (transfer_.pitch == parts &&
        (transfer_.in_vectors.end - transfer_.in_vectors.begin) * parts > 2)
      return kRows;
    return transfer_.offsets.stride == parts ? kColumnRuns : kOther;
  }

  void clear(i64 begin, i64 end) const {
    for (i64 part = 0; part < transfer_.record->parts; ++part) {
      for (i64 p = begin; p < end; ++p) *transfer_.slot(part, p) = Lanes<T>(0);
    }
  }

  // Moves numbers one at a time. It takes a few positions of each line in turn, so that the cache
  // lines of both the array and the tile are used again.
  template <class Number>
  JAXGPU_NO_INLINE void move_scalars(i64 begin, i64 end) const {
    constexpr i64 kPositionsAtOnce = 16;
    const i64 pitch = transfer_.pitch;
    for (; begin < end; begin += kPositionsAtOnce) {
      for (i64 l = 0; l < transfer_.lanes; ++l) {
        const Range range = ranges_ ? ranges_[l] : Range{begin, end};
        const i64 first = larger(begin, range.begin);
        const i64 count = smaller(smaller(begin + kPositionsAtOnce, end), range.end) - first;
        for (i64 part = 0; count > 0 && part < transfer_.record->parts; ++part) {
          Number* const at =
              static_cast<Number*>(transfer_.data) + (transfer_.offsets[l] + first * pitch + part);
          T* const in_tile = reinterpret_cast<T*>(transfer_.slot(part, first)) + l;
          const i64 stride = transfer_.record->views[part].stride * kLanes<T>;
          const T scale = T(transfer_.record->scales[part]);
          for (i64 i = 0; i < count; ++i) {
            if constexpr (Stores) {
              at[i * pitch] = narrowed<Number>(in_tile[i * stride] * scale);
            } else {
              in_tile[i * stride] = convert<T>(at[i * pitch]) * scale;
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

  TileTransfer<T> transfer_;
  const Range* ranges_;
  // No line has a position outside this range.
  Range occupied_;
  MemoryPattern pattern_;
};

// Narrows `range` to the positions p for which `0 <= value + p * stride < size`.
inline void apply_limit(Range& range, i64 value, i64 stride, i64 size) {
  if (stride < 0) value = size - 1 - value, stride = -stride;
  const auto positions_to = [&](i64 goal) {
    return stride == 1 ? goal : (goal + stride - 1) / stride;
  };
  if (value >= size || (value < 0 && stride == 0)) {
    range.end = 0;
  } else if (stride > 0) {
    if (value < 0) range.begin = larger(range.begin, positions_to(-value));
    if (value + (range.end - 1) * stride >= size) range.end = positions_to(size - value);
  }
}

// Runs a load or a store for all the tiles of a group, which are `slots` slots apart. `data` points
// to the number whose address is `origin`.
template <bool Stores, class T>
JAXGPU_NO_INLINE void run_transfer(const TransferRecord& transfer, const LineGroup& lines,
                                   void* data, i64 origin, Lanes<T>* tiles, i64 slots,
                                   bool may_stream) {
  constexpr i64 kRowsAtOnce = 8, kNearBytes = 65536;
  const i64* const address = reinterpret_cast<const i64*>(&transfer + 1);
  const i64 count = lines.count(), tile_count = (count + kLanes<T> - 1) / kLanes<T>;
  i64 list[kMaxLinesAtOnce];
  Range ranges[kMaxLinesAtOnce];
  bool limited = false;
  // Each limit is a size and then an affine, whose second word is the coefficient of the position.
  const i64* limit = address + lines.affine_words();
  for (i64 i = 0; i < transfer.limits; ++i, limit += 1 + lines.affine_words()) {
    const LineValues values = lines.evaluate(limit + 1, list);
    const auto holds = [&](i64 l) {
      const i64 last = values[l] + (transfer.count - 1) * limit[2];
      return u64(values[l]) < u64(limit[0]) && u64(last) < u64(limit[0]);
    };
    if (!values.list && holds(0) && holds(count - 1)) continue;
    for (i64 l = 0; l < count; ++l) {
      if (!limited) ranges[l] = {0, transfer.count};
      apply_limit(ranges[l], values[l], limit[2], limit[0]);
    }
    limited = true;
  }
  const LineValues offsets = lines.evaluate(address, list, -origin);

  TileMover<T, Stores> movers[kMaxLinesAtOnce / kLanes<T>];
  bool columns = false;
  i64 moved = 0;
  // Evenly spaced rows need no choice for each tile, which would take as long as moving short rows.
  if (count >= kLanes<T> && !limited && !offsets.list && address[1] == transfer.parts &&
      transfer.type == kTypeOf<T> && transfer.count * transfer.parts > 2 &&
      offsets.stride > transfer.parts) {
    moved = count / kLanes<T>;
    const TileTransfer<T> rows{&transfer, data, tiles, offsets, address[1], kLanes<T>, {}};
    if (Stores && may_stream && can_stream<T>(transfer, lines, data)) {
      stream_rows(rows, moved, slots);
    } else {
      move_rows<Stores>(rows, 0, transfer.count, moved, slots);
    }
  }
  for (i64 t = moved; t < tile_count; ++t) {
    const i64 first = t * kLanes<T>;
    movers[t].prepare(transfer, data, address[1], tiles + t * slots, offsets.from(first),
                      limited ? ranges + first : nullptr, smaller<i64>(kLanes<T>, count - first));
    movers[t].move_remainder();
    columns |= movers[t].is_columns();
    if (!movers[t].is_columns()) movers[t].move_vectors(0, transfer.count);
  }
  // Tiles of columns share pages, so they go down the rows together, a few rows at a time. That
  // gains nothing if all the rows lie within kNearBytes.
  const bool is_spread_out = transfer.count * address[1] * i64(sizeof(T)) > kNearBytes;
  const i64 rows = tile_count > 1 && is_spread_out ? kRowsAtOnce : transfer.count;
  for (i64 p = 0; columns && p < transfer.count; p += rows) {
    for (i64 t = moved; t < tile_count; ++t) {
      if (movers[t].is_columns()) movers[t].move_vectors(p, p + rows);
    }
  }
}

}  // namespace jaxgpu::cpu::fft
