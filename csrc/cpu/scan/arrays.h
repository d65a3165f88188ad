// Gives the walks a tile of each array: where it lies if that will do, and else a copy in scratch
// that is converted, expanded and has room for whole vectors.
#pragma once

#include "cpu/scan/broadcasts.h"
#include "cpu/scan/conversions.h"
#include "cpu/scan/routines.h"

namespace jaxgpu::cpu::scan {

// With outer and length taken as one axis, an array is a matrix of steps by columns. A tile is a
// box of it: some steps of one line, or several whole lines.
struct Tile {
  i64 step, steps, column, width;
  bool packed = false;        // it has several lines
  i64 before = 0, after = 0;  // elements outside it that a walk's vectors cover
};

// Hands out a task's scratch, with a margin of a vector on both sides of each part.
class Scratch {
 public:
  static constexpr i64 kMargin = 256;

  Scratch(const Task& task, i64 parts, i64 bytes)
      : next_(static_cast<char*>(task.scratch(size_t(bytes + (2 * parts + 1) * kMargin)))) {}

  char* take(i64 bytes) {
    char* part = next_ + kMargin;
    next_ = part + (bytes + 127) / 128 * 128;
    return part;
  }

 private:
  char* next_;
};

class Operand {
 public:
  Operand(const Task& task, Bytecode& bytecode, const Header& header, Type number)
      : array_(bytecode.one<Array>()),
        broadcast_{bytecode.list<Dimension>(array_.dimensions), array_.dimensions},
        data_(array_.argument < 0 ? nullptr : buffer<char>(task, array_.argument)),
        inner_(header.inner),
        stored_bytes_(bytes_of(array_.type)),
        bytes_(bytes_of(number)),
        reverse_(header.reverse) {}

  explicit operator bool() const { return data_; }

  void use(char* copy) { copy_ = copy; }

 protected:
  Grid in_place(i64 offset) const {
    return {data_ + offset * bytes_, array_.step * bytes_, bytes_};
  }
  Grid in_copy(const Tile& tile) const { return {copy_, tile.width * bytes_, bytes_}; }

  void move(const char* from, char* to, i64 count) const {
    if (convert_) return convert_(from, to, count);
    memcpy(to, from, size_t(count * bytes_));
  }

  // Calls `visit(stored, copied, count)` for each contiguous part of a tile that starts at `offset`
  // in a dense array, and at `copy`. It prefetches the tile that comes next.
  template <class Visit>
  void for_each_part(const Tile& tile, i64 offset, char* copy, Visit visit) const {
    const i64 down = inner_ * stored_bytes_, ahead = (reverse_ ? -down : down) * tile.steps;
    const i64 parts = tile.width == inner_ ? 1 : tile.steps;
    const i64 count = parts == 1 ? tile.steps * tile.width : tile.width;
    const i64 bytes = count * stored_bytes_;
    for (i64 part = 0; part < parts; ++part) {
      char* stored = data_ + offset * stored_bytes_ + part * down;
      for (i64 i = 0; i < bytes; i += kLineBytes) prefetch(stored, ahead + i);
      prefetch(stored, ahead + bytes - 1);
      visit(stored, copy + part * count * bytes_, count);
    }
  }

  const Array& array_;
  const Broadcast broadcast_;
  char* const data_;
  const i64 inner_, stored_bytes_, bytes_;
  const bool reverse_;
  Conversion convert_ = nullptr;
  char* copy_ = nullptr;
};

class Input : public Operand {
 public:
  Input(const Task& task, Bytecode& bytecode, const Header& header, Type number, i64 lanes)
      : Operand(task, bytecode, header, number), lanes_(lanes) {
    if (data_) convert_ = conversion(array_.type, number);
  }

  // `unconverted` takes a tile as it is stored. Inputs may share it.
  void use(char* copy, char* unconverted) { copy_ = copy, unconverted_ = unconverted; }

  bool varies_by_step() const { return array_.step != 0; }

  // To be read only.
  Grid view(const Tile& tile) {
    if (!data_) return {};
    const i64 offset = broadcast_.offset(tile.step * inner_ + tile.column);
    const bool narrow = inner_ < lanes_, constant = !narrow && !tile.packed && !varies_by_step();
    if (!convert_ && (is_dense(tile) || (constant && array_.columns == inner_))) {
      const i64 end = offset + (tile.steps - 1) * array_.step + tile.width + tile.after;
      if (offset >= tile.before && end <= array_.size) return in_place(offset);
    }
    if (tile.packed) return copy(tile);
    const Held wanted{offset, constant ? 1 : tile.steps, tile.column, tile.width};
    const bool uniform = !narrow && array_.columns == 1;
    if (!(wanted == held_)) {
      if (uniform) {
        move(data_ + offset * stored_bytes_, unconverted_, wanted.steps);
        repeat_each(unconverted_, wanted.steps, bytes_, lanes_, copy_);
      } else {
        fill({tile.step, wanted.steps, tile.column, tile.width}, copy_);
      }
      held_ = wanted;
    }
    return {copy_, constant ? 0 : (uniform ? lanes_ : tile.width) * bytes_, uniform ? 0 : bytes_};
  }

  // One that may be changed.
  Grid copy(const Tile& tile) { return shifted_copy(tile, 0); }

  // Each step has the elements of the step `shift` further on, or anything if the tile lacks that.
  Grid shifted_copy(Tile tile, i64 shift) {
    if (!data_) return {};
    held_ = {};
    const Grid grid = in_copy(tile);
    tile.step += shift > 0;
    tile.steps -= shift != 0;
    if (tile.steps > 0) fill(tile, grid.at(shift < 0));
    return grid;
  }

 private:
  struct Held {
    i64 offset = -1, steps = 0, column = 0, width = 0;

    bool operator==(const Held& other) const { return memcmp(this, &other, sizeof other) == 0; }
  };

  bool is_dense(const Tile& tile) const {
    return array_.step == inner_ &&
           (!tile.packed || (broadcast_.rank == 1 && broadcast_.dimensions->stride));
  }

  void fill(const Tile& tile, char* to) const {
    const i64 index = tile.step * inner_ + tile.column;
    if (is_dense(tile)) {
      const auto load = [&](char* stored, char* copied, i64 count) { move(stored, copied, count); };
      return for_each_part(tile, broadcast_.offset(index), to, load);
    }
    char* expanded = convert_ ? unconverted_ : to;
    const i64 rows = tile.width == inner_ ? 1 : tile.steps, count = tile.steps * tile.width / rows;
    for (i64 row = 0; row < rows; ++row) {
      char* place = expanded + row * count * stored_bytes_;
      broadcast_.expand(data_, stored_bytes_, index + row * inner_, count, place);
    }
    if (convert_) convert_(expanded, to, rows * count);
  }

  const i64 lanes_;
  char* unconverted_ = nullptr;
  Held held_;  // what `view` last copied, which a broadcast array may well be asked for again
};

class Output : public Operand {
 public:
  Output(const Task& task, Bytecode& bytecode, const Header& header, Type number)
      : Operand(task, bytecode, header, number) {
    if (data_) convert_ = conversion(number, array_.type);
  }

  // Where to put a tile. The steps in `own` are this task's, and those after the tile, in the
  // direction of travel, are yet to be written.
  Grid place(const Tile& tile, Range own) const {
    if (!data_) return {};
    const bool fits = tile.before <= (tile.step - own.begin) * inner_ &&
                      tile.after <= (own.end - tile.step - tile.steps) * inner_;
    return fits && !convert_ ? in_place(tile.step * inner_ + tile.column) : in_copy(tile);
  }

  void finish(const Tile& tile, Grid placed) const {
    if (!data_ || placed.start != copy_) return;
    const auto store = [&](char* stored, char* copied, i64 count) { move(copied, stored, count); };
    for_each_part(tile, tile.step * inner_ + tile.column, copy_, store);
  }
};

}  // namespace jaxgpu::cpu::scan
