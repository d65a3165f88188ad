// This file says how the kernels of brent_kung.cuh move a tile between global and shared memory.
//
// A level is a scan of `length` steps, numbered from 1. Level 0 is the call's own arrays, and each
// higher level has the total of every R steps of the one below. A column is R + 1 consecutive
// *places* of one line: place p of the line's column j is step j * R + p. Places 0 and R are also
// steps of the next level. A kernel needs only one of those two, and keeps it in row 0 of its tile.
#pragma once

#include "core/complex_scalars.h"
#include "cuda/scan/arrays.cuh"

namespace jaxgpu::scan {

// A Level describes one launch. R is 2^row_bits, and a tile has 2^column_bits columns.
struct Level {
  i64 is_lowest, length, inner, direction;
  i64 line_columns, columns;
  i64 row_bits, column_bits, pitch;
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
  i64 start, slots;
};

// Shared memory starts with a Column for each column of the tile.
template <int Threads>
struct ColumnTile {
  const Level& level;
  const int row_bits = int(level.row_bits), column_bits = int(level.column_bits);
  const int rows = 1 << row_bits;
  const i64 stride = level.direction * level.inner;

  JAXGPU_INLINE explicit ColumnTile(const Level& described) : level(described) {
    const i64 start = (level.first_tile + block_index() * level.tile_step) << column_bits;
    JAXGPU_NO_UNROLL
    for (int c = thread_index(); c < 1 << column_bits; c += Threads) {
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
  }

  JAXGPU_INLINE const Column& column(int c) const { return shared_memory<Column>()[c]; }
  JAXGPU_INLINE int slot(int row, int c) const { return row * int(level.pitch) + c; }
  JAXGPU_INLINE int row(int place) const { return place & (rows - 1); }

  // Calls f(column, place, slot, unit) for each unit of the places from `first` to `last`.
  template <int Units, class F>
  JAXGPU_INLINE void for_each_unit(int first, int last, F f) const {
    const int fast = int(level.fast_bits);
    JAXGPU_NO_UNROLL
    for (int i = thread_index(); i < Units << (row_bits + column_bits); i += Threads) {
      const int element = int(u32(i) / Units);
      const int c = (element & ((1 << fast) - 1)) | element >> (fast + row_bits) << fast;
      const int place = row(element >> fast) + (last == rows);
      const Column& own = column(c);
      if (place >= larger(first, own.first) && place <= own.last) {
        f(own, place, slot(row(place), c), int(u32(i) % Units));
      }
    }
  }

  // Calls f(index in the next level, slot, unit) for each unit of a `place`, which is 0 or R.
  template <int Units, class F>
  JAXGPU_INLINE void for_each_upper_unit(int place, F f) const {
    JAXGPU_NO_UNROLL
    for (int i = thread_index(); i < Units << column_bits; i += Threads) {
      const int c = int(u32(i) / Units);
      const Column& own = column(c);
      if (place >= own.first && place <= own.last) {
        f(own.upper_origin + (place ? stride : 0), c, int(u32(i) % Units));
      }
    }
  }

  // Calls f(c, q) for each column c and each q below `count`, and then waits for the whole block.
  template <class F>
  JAXGPU_INLINE void for_each_task(int count, F f) const {
    JAXGPU_NO_UNROLL
    for (int i = thread_index(); i < count << column_bits; i += Threads) {
      f(i & ((1 << column_bits) - 1), i >> column_bits);
    }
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
    return column.origin + place * tile.stride;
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

  template <class Tile>
  JAXGPU_INLINE void load(const Tile& tile, Region region, Store store, int first, int last) const {
    const auto from = [&](const auto& array) {
      tile.template for_each_unit<kCount>(first, last, [&](auto& column, int p, int slot, int i) {
        if constexpr (!exists(static_cast<decltype(&array)>(nullptr))) {
          *unit(region, slot, i) = {};
        } else {
          copy_in(unit(region, slot, i), numbers(array.data, array.index(tile, column, p), i));
        }
      });
    };
    tile.level.is_lowest ? from(input) : from(stored(store));
  }

  template <class Tile>
  JAXGPU_INLINE void save(const Tile& tile, Region region, Store store, int first, int last) const {
    const auto to = [&](const auto& array) {
      tile.template for_each_unit<kCount>(first, last, [&](auto& column, int p, int slot, int i) {
        copy_out(numbers(array.data, array.index(tile, column, p), i), unit(region, slot, i));
      });
    };
    if (!tile.level.is_lowest) {
      to(stored(store));
    } else if constexpr (Output::kExists) {
      to(output);
    }
  }

  template <class Tile>
  JAXGPU_INLINE void load_upper(const Tile& tile, Region region, Store upper, int place) const {
    tile.template for_each_upper_unit<kCount>(place, [&](i64 index, int slot, int i) {
      copy_in(unit(region, slot, i), numbers(stored(upper).data, index, i));
    });
  }

  template <class Tile>
  JAXGPU_INLINE void save_upper(const Tile& tile, Region region, Store upper, int place) const {
    tile.template for_each_upper_unit<kCount>(place, [&](i64 index, int slot, int i) {
      copy_out(numbers(stored(upper).data, index, i), unit(region, slot, i));
    });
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
  template <class Array>
  static constexpr bool exists(const Array*) {
    return Array::kExists;
  }
  static JAXGPU_INLINE Slots<Element> slots(Region region) {
    return {region.start + Offset * region.slots};
  }
  static JAXGPU_INLINE Unit<Element>* unit(Region region, int slot, int i) {
    return slots(region).unit(slot * kCount + i);
  }
  static JAXGPU_INLINE DenseArray<T> stored(Store store) {
    return {reinterpret_cast<T*>(store.bytes + Offset * store.count)};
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

// TileStates holds a State in each slot of a region. The whole block calls its copies.
template <class State, class... Fields>
struct TileStates : Fields... {
  Region region;

  JAXGPU_INLINE State get([[maybe_unused]] int slot) const {
    State state;
    (Fields::get(region, slot, state), ...);
    return state;
  }
  template <bool Adds = false>
  JAXGPU_INLINE void put([[maybe_unused]] int slot, [[maybe_unused]] const State& state) const {
    (Fields::template put<Adds>(region, slot, state), ...);
  }

  template <class Tile, class... Where>
  JAXGPU_INLINE void load([[maybe_unused]] const Tile& tile, [[maybe_unused]] Where... at) const {
    (Fields::load(tile, region, at...), ...);
  }
  template <class Tile>
  JAXGPU_INLINE void save(const Tile& tile, Store store, int first, int last) const {
    (Fields::save(tile, region, store, first, last), ...);
  }
  template <class Tile, class... Where>
  JAXGPU_INLINE void load_upper([[maybe_unused]] const Tile& tile,
                                [[maybe_unused]] Where... at) const {
    (Fields::load_upper(tile, region, at...), ...);
  }
  template <class Tile>
  JAXGPU_INLINE void save_upper(const Tile& tile, Store upper, int place) const {
    (Fields::save_upper(tile, region, upper, place), ...);
  }
};

}  // namespace jaxgpu::scan
