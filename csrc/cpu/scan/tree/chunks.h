// This file reads the arrays of a Pass, and finds the chunks of a tile in them.
#pragma once

#include <stdexcept>

#include "cpu/scan/conversions.h"
#include "cpu/scan/tree/transfers.h"

namespace jaxgpu::cpu::scan::tree {

class Chunks {
 public:
  // Reads a Pass and all that follows it.
  Chunks(const Task& task, Bytecode& bytecode)
      : pass(bytecode.one<Pass>()), task_(task), sizes_(bytecode.list<i64>(pass.dimensions)) {
    if (pass.batch > kMostTileLanes || pass.dimensions > kMostDimensions)
      throw std::invalid_argument("a combine's scan has tiles of a later release");
    for (i64 i = 0; i < pass.dimensions; ++i) count_ *= sizes_[i];
    for (Array& array : arrays_) {
      array.fields = bytecode.one<i64>();
      array.words = bytecode.list<i64>(array.fields * field_words());
    }
  }

  i64 tiles() const { return (count_ + pass.lanes - 1) / pass.lanes; }
  bool has(ArrayRole role) const { return arrays_[role].fields > 0; }

  // Makes the other functions refer to the chunks of that tile.
  void select(i64 tile) {
    i64 first = tile * pass.lanes;
    lanes_ = smaller(pass.lanes, count_ - first);
    for (i64 i = 0; i < pass.dimensions; first /= sizes_[i++]) start_[i] = first % sizes_[i];
    has_firsts_ = false;
    if (pass.chunk_dimension < 0) return;
    for_each_span(
        [&](const i64* index, i64, i64 count) { has_firsts_ |= firsts_in(index, count) > 0; });
  }

  i64 lanes() const { return lanes_; }

  // Returns whether the tile has a chunk that starts its line.
  bool has_firsts() const { return has_firsts_; }

  // Calls `visit` with the lane of each chunk that starts its line.
  template <class Visit>
  void for_each_first(Visit visit) const {
    if (!has_firsts_) return;
    for_each_span([&](const i64* index, i64 lane, i64 count) {
      for (i64 i = 0; i < firsts_in(index, count); ++i) visit(lane + i);
    });
  }

  // Returns how many of a row's slots an array has numbers for.
  i64 slots(ArrayRole role) const {
    i64 total = 0;
    for (i64 i = 0; i < arrays_[role].fields; ++i)
      total += field(role, i).numbers * bytes_of(field(role, i).held) / 4;
    return total;
  }

  // Applies `load` or `store` to some steps of each field of an array.
  void transfer(void (*move)(const Transfer&), ArrayRole role, Range steps, char* const* rows,
                i64 slot_bytes) const {
    Span spans[kMostTileLanes];
    for (i64 i = 0; i < arrays_[role].fields; ++i) {
      const FieldRecord& record = field(role, i);
      const auto* strides = reinterpret_cast<const i64*>(&record + 1);
      const std::uint64_t base = task_.arguments[record.argument];
      i64 span_count = 0;
      for_each_span([&](const i64* index, i64, i64 count) {
        i64 offset = record.offset + steps.begin * record.step_stride;
        for (i64 d = 0; d < pass.dimensions; ++d) offset += index[d] * strides[d];
        const i64 shifted = record.first_chunk_shift ? firsts_in(index, count) : 0;
        if (shifted > 0)
          spans[span_count++] = {base + u64(offset + record.first_chunk_shift), shifted};
        if (shifted < count)
          spans[span_count++] = {base + u64(offset + shifted * strides[0]), count - shifted};
      });
      move({record, spans, span_count, lanes_, strides[0], rows, steps.end - steps.begin,
            slot_bytes});
    }
  }

  const Pass& pass;

 private:
  // The planner leaves out dimensions of size 1, so no array that fits in memory has more.
  static constexpr i64 kMostDimensions = 64;

  struct Array {
    i64 fields;
    const i64* words;
  };

  i64 field_words() const { return i64(sizeof(FieldRecord) / 8) + pass.dimensions; }
  const FieldRecord& field(ArrayRole role, i64 i) const {
    return *reinterpret_cast<const FieldRecord*>(arrays_[role].words + i * field_words());
  }

  // Returns how many chunks at the start of a span start their lines. No others in the span do.
  i64 firsts_in(const i64* index, i64 count) const {
    return index[pass.chunk_dimension] != 0 ? 0 : pass.chunk_dimension == 0 ? 1 : count;
  }

  // Calls `visit(index, lane, count)` for each range of lanes that differ only in dimension 0.
  template <class Visit>
  void for_each_span(Visit visit) const {
    i64 index[kMostDimensions];
    index[0] = start_[0];
    for (i64 d = 1; d < pass.dimensions; ++d) index[d] = start_[d];
    for (i64 lane = 0; lane < lanes_;) {
      const i64 count = smaller(sizes_[0] - index[0], lanes_ - lane);
      visit(index, lane, count);
      lane += count, index[0] = 0;
      for (i64 d = 1; d < pass.dimensions && ++index[d] == sizes_[d]; ++d) index[d] = 0;
    }
  }

  const Task& task_;
  const i64* const sizes_;
  i64 count_ = 1;
  Array arrays_[kArrayRoles];
  // The selected tile starts at this index of the dimensions, and has this many chunks.
  i64 start_[kMostDimensions];
  i64 lanes_ = 0;
  bool has_firsts_ = false;
};

}  // namespace jaxgpu::cpu::scan::tree
