// This file gives the tile loops a tile of each array. The loops use the array in place where they
// can. Otherwise they get a copy in scratch memory, which has been converted and broadcast, and has
// room for whole vectors.
#pragma once

#include "cpu/scan/broadcasts.h"
#include "cpu/scan/conversions.h"
#include "cpu/scan/operator_table.h"

namespace jaxgpu::cpu::scan {

// With outer and length taken as one axis, an array is a matrix of steps by columns. A Tile is a
// rectangle of that matrix, which holds either some steps of one slice or several whole slices.
struct Tile {
  i64 step, steps, column, width;
  // A packed tile has several slices.
  bool packed = false;
  // A loop's vectors cover this many elements before and after the tile.
  i64 before = 0, after = 0;
};

// A ScratchParts hands out parts of a task's scratch memory, with a margin of at least a vector on
// both sides of each part.
class ScratchParts {
 public:
  static constexpr i64 kMargin = 256;

  ScratchParts(const Task& task, i64 parts, i64 bytes)
      : next_(static_cast<char*>(task.scratch(size_t(bytes + (2 * parts + 1) * kMargin)))) {}

  char* take(i64 bytes) {
    char* part = next_ + kMargin;
    next_ = part + (bytes + 127) / 128 * 128;
    return part;
  }

 private:
  char* next_;
};

// An Operand holds what an Input and an Output have in common: the array's record, its buffer, and
// scratch memory for a copy of one tile.
class Operand {
 public:
  Operand(const Task& task, Bytecode& bytecode, const Header& header, Type number)
      : array_(bytecode.one<ArrayRecord>()),
        broadcast_{bytecode.list<Dimension>(array_.dimensions), array_.dimensions},
        data_(array_.argument < 0 ? nullptr : buffer<char>(task, array_.argument)),
        inner_(header.inner),
        stored_bytes_(bytes_of(array_.type)),
        bytes_(bytes_of(number)),
        reverse_(header.reverse) {}

  explicit operator bool() const { return data_; }

  void use(char* copy) { copy_ = copy; }

 protected:
  StridedView in_place(i64 offset) const {
    return {data_ + offset * bytes_, array_.step_stride * bytes_, bytes_};
  }
  StridedView in_copy(const Tile& tile) const { return {copy_, tile.width * bytes_, bytes_}; }

  void move(const char* from, char* to, i64 count) const {
    if (convert_) return convert_(from, to, count);
    memcpy(to, from, size_t(count * bytes_));
  }

  // Calls `visit(stored, copied, count)` for each contiguous part of a tile, and prefetches the
  // next tile. The tile starts at element `offset` of a dense array, and its copy starts at `copy`.
  template <class Visit>
  void for_each_part(const Tile& tile, i64 offset, char* copy, Visit visit) const {
    const i64 row_bytes = inner_ * stored_bytes_,
              ahead = (reverse_ ? -row_bytes : row_bytes) * tile.steps;
    const i64 parts = tile.width == inner_ ? 1 : tile.steps;
    const i64 count = parts == 1 ? tile.steps * tile.width : tile.width;
    const i64 bytes = count * stored_bytes_;
    for (i64 part = 0; part < parts; ++part) {
      char* stored = data_ + offset * stored_bytes_ + part * row_bytes;
      for (i64 i = 0; i < bytes; i += kCacheLineBytes) prefetch(stored, ahead + i);
      prefetch(stored, ahead + bytes - 1);
      visit(stored, copy + part * count * bytes_, count);
    }
  }

  const ArrayRecord& array_;
  const BroadcastIndex broadcast_;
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

  // `unconverted` has room for a tile in the array's stored type. Several Inputs may share it.
  void use(char* copy, char* unconverted) { copy_ = copy, unconverted_ = unconverted; }

  bool varies_by_step() const { return array_.step_stride != 0; }

  // Returns a view of the tile that must not be written to.
  StridedView view(const Tile& tile) {
    if (!data_) return {};
    const i64 offset = broadcast_.offset(tile.step * inner_ + tile.column);
    const bool narrow = inner_ < lanes_, constant = !narrow && !tile.packed && !varies_by_step();
    if (!convert_ && (is_dense(tile) || (constant && array_.columns == inner_))) {
      const i64 end = offset + (tile.steps - 1) * array_.step_stride + tile.width + tile.after;
      if (offset >= tile.before && end <= array_.size) return in_place(offset);
    }
    if (tile.packed) return copy(tile);
    const CopiedTile wanted{offset, constant ? 1 : tile.steps, tile.column, tile.width};
    const bool uniform = !narrow && array_.columns == 1;
    if (!(wanted == copied_)) {
      if (uniform) {
        move(data_ + offset * stored_bytes_, unconverted_, wanted.steps);
        repeat_each(unconverted_, wanted.steps, bytes_, lanes_, copy_);
      } else {
        fill({tile.step, wanted.steps, tile.column, tile.width}, copy_);
      }
      copied_ = wanted;
    }
    return {copy_, constant ? 0 : (uniform ? lanes_ : tile.width) * bytes_, uniform ? 0 : bytes_};
  }

  // Returns a copy of the tile that may be written to.
  StridedView copy(const Tile& tile) { return shifted_copy(tile, 0); }

  // Returns a copy in which each step has the elements of the step `shift` further on. A step whose
  // source lies outside the tile has undefined elements.
  StridedView shifted_copy(Tile tile, i64 shift) {
    if (!data_) return {};
    copied_ = {};
    const StridedView copied = in_copy(tile);
    tile.step += shift > 0;
    tile.steps -= shift != 0;
    if (tile.steps > 0) fill(tile, copied.at(shift < 0));
    return copied;
  }

 private:
  struct CopiedTile {
    i64 offset = -1, steps = 0, column = 0, width = 0;

    bool operator==(const CopiedTile& other) const {
      return memcmp(this, &other, sizeof other) == 0;
    }
  };

  bool is_dense(const Tile& tile) const {
    return array_.step_stride == inner_ &&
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
  // `view` remembers what it last copied, since a broadcast array often gives the same tile again.
  CopiedTile copied_;
};

class Output : public Operand {
 public:
  Output(const Task& task, Bytecode& bytecode, const Header& header, Type number)
      : Operand(task, bytecode, header, number) {
    if (data_) convert_ = conversion(number, array_.type);
  }

  // Returns the place to write a tile's results. The steps in `own` belong to this task, and those
  // after the tile in the direction of the scan are yet to be written, so a vector may overrun
  // them.
  StridedView place(const Tile& tile, Range own) const {
    if (!data_) return {};
    const bool fits = tile.before <= (tile.step - own.begin) * inner_ &&
                      tile.after <= (own.end - tile.step - tile.steps) * inner_;
    return fits && !convert_ ? in_place(tile.step * inner_ + tile.column) : in_copy(tile);
  }

  // Stores the tile in the array, unless `place` put it there already.
  void finish(const Tile& tile, StridedView placed) const {
    if (!data_ || placed.start != copy_) return;
    const auto store = [&](char* stored, char* copied, i64 count) { move(copied, stored, count); };
    for_each_part(tile, tile.step * inner_ + tile.column, copy_, store);
  }
};

}  // namespace jaxgpu::cpu::scan
