// This file says how the kernels of brent_kung.cuh move a tile between global and shared memory.
//
// A level is a scan of `length` steps, numbered from 1. Level 0 is the call's own arrays, and each
// higher level has the total of every R steps of the one below. A column is R + 1 consecutive
// *places* of one line: place p of the line's column j is step j * R + p. Places 0 and R are also
// steps of the next level. A kernel needs only one of those two, and keeps it in row 0 of its tile.
#pragma once

#include "cuda/scan/arrays.cuh"
#include "cuda/scan/combine_arithmetic.cuh"

namespace jaxgpu::scan {

// A Level describes one launch. R is 2^row_bits, and a tile has 2^column_bits columns.
struct Level {
  i64 is_lowest, length, inner, direction;
  i64 line_columns, columns;
  i64 row_bits, column_bits;
  // This many of a column's bits vary faster than the row does as neighbouring threads copy.
  i64 fast_bits;
  // Block b takes the tile first_tile + b * tile_step.
  i64 first_tile, tile_step;
};

struct alignas(16) Column {
  // A dense array of this level has place 0 at this index.
  i64 origin;
  // The places from `first` to `last` exist.
  int first, last;
  i64 upper_origin, outer, inner, position;
};

// A Store is the workspace of one level, which has an array of `count` elements for each field.
struct Store {
  u8* bytes;
  i64 count;
};

// A Region is the part of shared memory that has an array of `slots` elements for each field.
struct Region {
  i64 start, slots, row_pitch, column_pitch;

  JAXGPU_INLINE int slot(int row, int c) const {
    return row * int(row_pitch) + c * int(column_pitch);
  }
};

constexpr int floor_log2(int x) { return x > 1 ? 1 + floor_log2(x / 2) : 0; }

// Shared memory starts with a Column for each column of the tile.
template <int Threads>
struct ColumnTile {
  const Level& level;
  const int row_bits = int(level.row_bits), column_bits = int(level.column_bits);
  const int rows = 1 << row_bits;
  const i64 stride = level.direction * level.inner;
  // A tile has at most as many columns as threads. This thread combines in one column alone, whose
  // places from `first_place` to `last_place` exist.
  const int own_column = thread_index() & ((1 << column_bits) - 1);
  int first_place, last_place;

  JAXGPU_INLINE explicit ColumnTile(const Level& described) : level(described) {
    const i64 start = (level.first_tile + block_index() * level.tile_step) << column_bits;
    if (const int c = thread_index(); c == own_column) {
      const i64 along = i64(u64(start + c) / u64(level.inner));
      const i64 outer = i64(u64(along) / u64(level.line_columns));
      const i64 inner = start + c - along * level.inner, j = along - outer * level.line_columns;
      const auto position = [&](i64 step, i64 length) {
        return level.direction > 0 ? step - 1 : length - step;
      };
      const auto index = [&](i64 step, i64 length) {
        return (outer * length + position(step, length)) * level.inner + inner;
      };
      const i64 step = j << row_bits;
      const int last = int(smaller(level.length - step, i64(rows)));
      shared_memory<Column>()[c] = {
          index(step, level.length),          j == 0, start + c < level.columns ? last : -1,
          index(j, level.length >> row_bits), outer,  inner,
          position(step, level.length)};
    }
    block_barrier();
    first_place = column(own_column).first;
    last_place = column(own_column).last;
  }

  JAXGPU_INLINE const Column& column(int c) const { return shared_memory<Column>()[c]; }
  JAXGPU_INLINE i64 index(const Column& own, int place) const {
    return own.origin + place * stride;
  }
  JAXGPU_INLINE int row(int place) const { return place & (rows - 1); }

  // Calls f(column, place, slot, unit) for each unit of the places from `first` to `last`. A thread
  // takes as many rows of one column as leave every thread some work, and a warp's units together.
  template <int Units, class F>
  JAXGPU_INLINE void for_each_unit(Region region, int first, int last, F f) const {
    constexpr int unit_bits = floor_log2(Units), thread_bits = floor_log2(Threads);
    const int fast = int(level.fast_bits), start = last == rows;
    const int wanted = larger(thread_bits - column_bits, floor_log2(kWarpSize) - fast) - unit_bits;
    const int spread = smaller(larger(wanted, 0), row_bits);
    JAXGPU_NO_UNROLL
    for (int i = thread_index(); i < Units << (spread + column_bits); i += Threads) {
      const int element = int(u32(i) / Units);
      const int c = (element & ((1 << fast) - 1)) | element >> (fast + spread) << fast;
      const Column own = column(c);
      int place = ((element >> fast) & ((1 << spread) - 1)) + start;
      if (place < larger(first, own.first)) place += 1 << spread;
      JAXGPU_NO_UNROLL
      for (; place <= smaller(last, own.last); place += 1 << spread) {
        f(own, place, region.slot(row(place), c), int(u32(i) % Units));
      }
    }
  }

  // Calls f(index in the next level, slot, unit) for each unit of a `place`, which is 0 or R.
  template <int Units, class F>
  JAXGPU_INLINE void for_each_upper_unit(Region region, int place, F f) const {
    JAXGPU_NO_UNROLL
    for (int i = thread_index(); i < Units << column_bits; i += Threads) {
      const int c = int(u32(i) / Units);
      const Column& own = column(c);
      if (place >= own.first && place <= own.last) {
        f(own.upper_origin + (place ? stride : 0), region.slot(0, c), int(u32(i) % Units));
      }
    }
  }

  // Calls f(q) for each q below `count`, in the threads of each column, and waits for the block.
  template <class F>
  JAXGPU_INLINE void for_each_task(int count, F f) const {
    JAXGPU_NO_UNROLL
    for (int q = thread_index() >> column_bits; q < count; q += Threads >> column_bits) f(q);
    block_barrier();
  }
};

// A DenseArray has an element for every step of every line.
template <class Number>
struct DenseArray {
  static constexpr bool kExists = true;
  Number* data;

  template <class Tile>
  JAXGPU_INLINE i64 index(const Tile& tile, const Column& column, int place) const {
    return tile.index(column, place);
  }
};

// A BroadcastArray is an operand that several lines share, or that lacks the scanned axis.
template <class Number, class Outer, class Inner, bool HasSteps>
struct BroadcastArray {
  static constexpr bool kExists = true;
  Number* data;
  i64 inner;

  template <class Tile>
  JAXGPU_INLINE i64 index(const Tile& tile, const Column& column, int place) const {
    i64 step = Outer::offset(column.outer);
    if constexpr (HasSteps) {
      step = step * tile.level.length + column.position + place * tile.level.direction;
    }
    return step * inner + Inner::offset(column.inner);
  }
};

// A TileField is the member `Member` of a state, which has `Count` numbers of type T and follows
// fields of `Offset` bytes. At level 0 it comes from `input`, or is zero if that is absent, and it
// goes to `output`. Those arrays may hold half precision.
template <auto Member, class T, int Count, int Offset, class Input, class Output>
struct TileField {
  using Element = Pack<T, Count>;
  static constexpr int kCount = kUnits<Element>, kUnitNumbers = Count / kCount;

  Input input;
  Output output;

  // These four copy unit i of a slot, from or to level 0 or the element `index` of a store.
  template <class Tile>
  JAXGPU_INLINE void load(Region region, int slot, int i, [[maybe_unused]] const Tile& tile,
                          [[maybe_unused]] const Column& column, [[maybe_unused]] int place) const {
    if constexpr (Input::kExists) {
      copy_in(unit(region, slot, i), numbers(input.data, input.index(tile, column, place), i));
    } else {
      *unit(region, slot, i) = {};
    }
  }

  template <class... Where>
  JAXGPU_INLINE void save([[maybe_unused]] Region region, [[maybe_unused]] int slot,
                          [[maybe_unused]] int i, [[maybe_unused]] const Where&... where) const {
    if constexpr (Output::kExists) {
      copy_out(numbers(output.data, output.index(where...), i), unit(region, slot, i));
    }
  }

  static JAXGPU_INLINE void load_stored(Region region, int slot, int i, Store store, i64 index) {
    copy_in(unit(region, slot, i), numbers(stored(store), index, i));
  }

  static JAXGPU_INLINE void save_stored(Region region, int slot, int i, Store store, i64 index) {
    copy_out(numbers(stored(store), index, i), unit(region, slot, i));
  }

  template <class State>
  static JAXGPU_INLINE void get(Region region, int slot, State& state) {
    const Element element = slots(region).get(slot);
    JAXGPU_UNROLL
    for (int i = 0; i < Count; ++i) (state.*Member)[i] = element.at[i];
  }

  template <bool Adds, class State>
  static JAXGPU_INLINE void put(Region region, int slot, const State& state) {
    Element element;
    if constexpr (Adds) element = slots(region).get(slot);
    JAXGPU_UNROLL
    for (int i = 0; i < Count; ++i) {
      if constexpr (Adds) {
        element.at[i] = op::add(element.at[i], (state.*Member)[i]);
      } else {
        element.at[i] = (state.*Member)[i];
      }
    }
    slots(region).put(slot, element);
  }

 private:
  static JAXGPU_INLINE Slots<Element> slots(Region region) {
    return {region.start + Offset * region.slots};
  }
  static JAXGPU_INLINE Unit<Element>* unit(Region region, int slot, int i) {
    return slots(region).unit(slot * kCount + i);
  }
  static JAXGPU_INLINE T* stored(Store store) {
    return reinterpret_cast<T*>(store.bytes + Offset * store.count);
  }
  template <class Number>
  static JAXGPU_INLINE Number* numbers(Number* data, i64 index, int i) {
    return data + index * Count + i * kUnitNumbers;
  }

  template <class To, class From>
  static JAXGPU_INLINE Pack<To, kUnitNumbers> converted(Pack<From, kUnitNumbers> from) {
    Pack<To, kUnitNumbers> to;
    JAXGPU_UNROLL
    for (int i = 0; i < kUnitNumbers; ++i) to.at[i] = convert<To>(from.at[i]);
    return to;
  }

  template <class Number>
  static JAXGPU_INLINE void copy_in(Unit<Element>* to, const Number* from) {
    if constexpr (sizeof(Number) == sizeof(T)) {
      start_copy_of(to, reinterpret_cast<const Unit<Element>*>(from));
    } else {
      *to = same_bits<Unit<Element>>(converted<T>(*as_packs<Pack<Number, kUnitNumbers>>(from)));
    }
  }

  template <class Number>
  static JAXGPU_INLINE void copy_out(Number* to, const Unit<Element>* from) {
    if constexpr (sizeof(Number) == sizeof(T)) {
      *reinterpret_cast<Unit<Element>*>(to) = *from;
    } else {
      const auto numbers = same_bits<Pack<T, kUnitNumbers>>(*from);
      *as_packs<Pack<Number, kUnitNumbers>>(to) = converted<Number>(numbers);
    }
  }
};

template <int Count>
struct UnitCount {
  static constexpr int kCount = Count;
};

// Returns the least of the `Values` that exceeds `bound`, or 0 if none does.
template <int... Values>
constexpr int least_above([[maybe_unused]] int bound) {
  int least = 0;
  ((least = Values > bound && (least == 0 || Values < least) ? Values : least), ...);
  return least;
}

template <bool Calls, class F, class... Arguments>
JAXGPU_INLINE void call_if([[maybe_unused]] F f, [[maybe_unused]] const Arguments&... arguments) {
  if constexpr (Calls) f(arguments...);
}

// TileStates holds a State in each slot of a region. The whole block calls its copies.
template <class State, class... Fields>
struct TileStates : Fields... {
  Region region;

  // These two reach a row of this thread's own column.
  template <class Tile>
  JAXGPU_INLINE State get(const Tile& tile, int row) const {
    [[maybe_unused]] const int slot = region.slot(row, tile.own_column);
    State state;
    (Fields::get(region, slot, state), ...);
    return state;
  }

  template <bool Adds = false, class Tile>
  JAXGPU_INLINE void put(const Tile& tile, int row, [[maybe_unused]] const State& state) const {
    [[maybe_unused]] const int slot = region.slot(row, tile.own_column);
    (Fields::template put<Adds>(region, slot, state), ...);
  }

  // These two copy the places from `first` to `last` of this level.
  template <class Tile>
  JAXGPU_INLINE void load(const Tile& tile, Store store, int first, int last) const {
    if (tile.level.is_lowest) {
      for_each_unit(tile, first, last, [&](auto& field, auto& column, int place, int slot, int i) {
        field.load(region, slot, i, tile, column, place);
      });
    } else {
      for_each_unit(tile, first, last, [&](auto& field, auto& column, int place, int slot, int i) {
        field.load_stored(region, slot, i, store, tile.index(column, place));
      });
    }
  }

  template <class Tile>
  JAXGPU_INLINE void save(const Tile& tile, Store store, int first, int last) const {
    if (tile.level.is_lowest) {
      for_each_unit(tile, first, last, [&](auto& field, auto& column, int place, int slot, int i) {
        field.save(region, slot, i, tile, column, place);
      });
    } else {
      for_each_unit(tile, first, last, [&](auto& field, auto& column, int place, int slot, int i) {
        field.save_stored(region, slot, i, store, tile.index(column, place));
      });
    }
  }

  // These two copy a `place` that is a step of the next level.
  template <class Tile>
  JAXGPU_INLINE void load_upper(const Tile& tile, Store upper, int place) const {
    for_each_upper_unit(tile, place, [&](auto& field, i64 index, int slot, int i) {
      field.load_stored(region, slot, i, upper, index);
    });
  }

  template <class Tile>
  JAXGPU_INLINE void save_upper(const Tile& tile, Store upper, int place) const {
    for_each_upper_unit(tile, place, [&](auto& field, i64 index, int slot, int i) {
      field.save_stored(region, slot, i, upper, index);
    });
  }

 private:
  template <class Tile, class F>
  JAXGPU_INLINE void for_each_unit(const Tile& tile, int first, int last, F f) const {
    for_each_group(f, [&](auto units, auto of_group) {
      tile.template for_each_unit<decltype(units)::kCount>(region, first, last, of_group);
    });
  }

  template <class Tile, class F>
  JAXGPU_INLINE void for_each_upper_unit(const Tile& tile, int place, F f) const {
    for_each_group(f, [&](auto units, auto of_group) {
      tile.template for_each_upper_unit<decltype(units)::kCount>(region, place, of_group);
    });
  }

  // Fields that have as many units are a group, and share a loop and its arithmetic. This calls
  // loop(UnitCount, g) for each group, where g(...) calls f(field, ...) for each of its fields.
  template <int Done = 0, class F, class Loop>
  JAXGPU_INLINE void for_each_group([[maybe_unused]] F f, [[maybe_unused]] Loop loop) const {
    constexpr int next = least_above<Fields::kCount...>(Done);
    if constexpr (next > 0) {
      loop(UnitCount<next>{}, [&](const auto&... where) {
        (call_if<Fields::kCount == next>(f, static_cast<const Fields&>(*this), where...), ...);
      });
      for_each_group<next>(f, loop);
    }
  }
};

}  // namespace jaxgpu::scan
