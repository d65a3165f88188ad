// This file says where the numbers of a strip lie, in the arrays and in scratch memory.
//
// Scratch memory holds three kinds of matrix. Their rows of steps are in the arrays' order, even
// in a reverse scan.
//
//   By step      A tile of u, delta, z or y has a row of channels for each step.
//   Weights      A tile of B or C has a row of states for each step, group after group.
//   By state     A and the states have a row for each channel if vectors lie across the states, and
//                otherwise a row for each state.
//
// Rows are padded with zeros to whole vectors along the axis that the vectors lie across. Padding
// thus has a rate, a weight or an input of zero, and adds nothing to any sum.
#pragma once

#include <initializer_list>

#include "cpu/scan/layout.h"
#include "cpu/scan/selective/arrays.h"
#include "cpu/scan/selective/elementary.h"

namespace jaxgpu::cpu::scan::selective {

// A Tile has `steps` steps from step `first` of the arrays. It is number `index` in the scan's
// direction.
struct Tile {
  i64 index, first, steps;
};

// A Request asks for scratch memory for `count` numbers, whose address goes in `*where`.
template <class T>
struct Request {
  T** where;
  i64 count;
};

// Loops may overrun each piece of the memory by a Stretch.
template <class T>
JAXGPU_NO_INLINE void allocate(const Task& task, const Request<T>* requests, i64 count) {
  // This keeps the rows of different matrices in different sets of the cache.
  constexpr i64 kSkewBytes = 128;
  const auto bytes = [&](i64 i) { return requests[i].count * i64(sizeof(T)) + kSkewBytes; };
  i64 total = 0;
  for (i64 i = 0; i < count; ++i) total += bytes(i);
  ScratchParts scratch(task, count, total);
  for (i64 i = 0; i < count; ++i) *requests[i].where = reinterpret_cast<T*>(scratch.take(bytes(i)));
}

template <class T>
struct Strip {
  static constexpr i64 kLanes = Lanes<T>::kCount;
  static constexpr i64 padded(i64 count) { return ceil_div(count, kLanes) * kLanes; }

  Strip(const Header& own_header, i64 own_member, Range own_groups, Range columns)
      : header(own_header),
        member(own_member),
        first_group(own_groups.begin),
        groups(own_groups.end - own_groups.begin),
        width(columns.end - columns.begin),
        first_channel(first_group * header.width + columns.begin),
        channels(groups * width),
        pitch(header.across_states ? channels : padded(channels)),
        weight_pitch(header.across_states ? padded(header.states) : header.states),
        rows(smaller<i64>(header.length, kCheckpointSteps)),
        direction(header.reverse ? -1 : 1) {}

  const Header& header;
  const i64 member, first_group, groups, width, first_channel, channels;
  // The first is the pitch of a matrix by step.
  const i64 pitch, weight_pitch;
  // No tile has more steps than this.
  const i64 rows;
  const i64 direction;

  // These are the sizes of the three kinds of matrix, in elements.
  i64 by_step_size() const { return padded(rows * pitch); }
  i64 weights_size() const { return padded(groups * rows * weight_pitch); }
  i64 by_state_size() const { return padded(channels) * padded(header.states); }

  i64 tiles() const { return ceil_div(header.length, kCheckpointSteps); }
  Tile tile(i64 index) const {
    const i64 before = index * kCheckpointSteps, steps = smaller(rows, header.length - before);
    return {index, header.reverse ? header.length - before - steps : before, steps};
  }
  // Returns the row that the scan takes first.
  i64 first_row(Tile tile) const { return header.reverse ? tile.steps - 1 : 0; }

  // Each of these returns the strip's rectangle in one kind of array.
  Rectangle by_step(Tile tile) const {
    return {member, tile.first * all_channels() + first_channel, all_channels(), tile.steps,
            channels};
  }
  Rectangle by_channel(i64 repeats) const { return {member, first_channel, 0, repeats, channels}; }
  Rectangle by_state() const {
    return {member, first_channel * header.states, header.states, channels, header.states};
  }
  Rectangle checkpoint(Tile tile) const {
    return {member, tile.index * header.states * all_channels() + first_channel, all_channels(),
            header.states, channels};
  }
  Rectangle weights(Tile tile, i64 group, i64 count = 1) const {
    const i64 stride = header.groups * header.states;
    return {member, tile.first * stride + (first_group + group) * header.states, stride, tile.steps,
            count * header.states};
  }

  JAXGPU_NO_INLINE void load_weights(const Array<T>& array, Tile tile, T* to) const {
    for (i64 g = 0; g < groups; ++g) {
      array.load(weights(tile, g), to + g * rows * weight_pitch, weight_pitch);
    }
  }

  // These four move a matrix by state. They may overwrite `spare`, which is another such matrix.
  void load_states(const Array<T>& array, T* to, T* spare) const {
    load_matrix(array, by_state(), !header.across_states, to, spare);
  }
  void store_states(const Array<T>& array, const T* from, T* spare) const {
    store_matrix(array, by_state(), !header.across_states, from, spare);
  }
  void load_checkpoint(const Array<T>& array, Tile tile, T* to, T* spare) const {
    load_matrix(array, checkpoint(tile), header.across_states, to, spare);
  }
  void store_checkpoint(const Array<T>& array, Tile tile, const T* from, T* spare) const {
    store_matrix(array, checkpoint(tile), header.across_states, from, spare);
  }

  // Returns null if the tile has no reset. Otherwise it fills and returns `to`, a matrix by step
  // that has 1 for a reset and 0 elsewhere. Padding is reset at every step, since it could
  // otherwise keep a NaN that all the channels have dropped.
  JAXGPU_NO_INLINE const T* load_resets(const Array<T>& array, Tile tile, T* to) const {
    if (!array) return nullptr;
    const i64 across = header.resets_by_channel ? 1 : 0;
    const Rectangle where =
        across ? by_step(tile) : Rectangle{member, tile.first, 1, tile.steps, 1};
    const char* const flags = array.address(where);
    i64 row = 0;
    while (row < tile.steps && !memchr(flags + row * where.stride, 1, size_t(where.columns))) ++row;
    if (row == tile.steps) return nullptr;
    for (row = 0; row < tile.steps; ++row) {
      const char* const own = flags + row * where.stride;
      T* const numbers = to + row * pitch;
      if (across) {
        for (i64 c = 0; c < channels; ++c) numbers[c] = T(own[c]);
      } else {
        for (i64 c = 0; c < channels; c += kLanes) Lanes<T>(*own).store(numbers + c);
      }
      for (i64 c = channels; c < pitch; ++c) numbers[c] = 1;
    }
    return to;
  }

 private:
  i64 all_channels() const { return header.groups * header.width; }

  JAXGPU_NO_INLINE void load_matrix(const Array<T>& array, const Rectangle& where, bool transposes,
                                    T* to, T* spare) const {
    const i64 height = padded(where.rows), length = padded(where.columns);
    if (!array || !transposes) {
      return array ? array.load(where, to, length) : clear(to, height * length);
    }
    array.load(where, spare, length);
    clear(spare + where.rows * length, (height - where.rows) * length);
    transpose_matrix(spare, height, length, to);
  }

  JAXGPU_NO_INLINE void store_matrix(const Array<T>& array, const Rectangle& where, bool transposes,
                                     const T* from, T* spare) const {
    if (!array) return;
    if (transposes) transpose_matrix(from, padded(where.columns), padded(where.rows), spare);
    array.store(where, transposes ? spare : from, padded(where.columns));
  }
};

// Returns the vector at an address, or else the number there in every lane.
template <bool IsVector, class T>
JAXGPU_INLINE Lanes<T> vector_at(const T* address) {
  return IsVector ? Lanes<T>::load(address) : Lanes<T>(*address);
}

}  // namespace jaxgpu::cpu::scan::selective
