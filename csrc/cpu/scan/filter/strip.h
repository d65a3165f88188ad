// This file takes a strip through all its steps, a tile at a time.
//
// Lanes beyond a strip's last channel compute on whatever scratch memory holds. They never mix with
// the other lanes, and reach no result.
#pragma once

#include "cpu/scan/filter/arrays.h"
#include "cpu/scan/filter/sections.h"
#include "cpu/scan/filter/transfers.h"
#include "cpu/scan/layout.h"

namespace jaxgpu::cpu::scan::filter {

// A Strip holds the scratch memory of one task, and can be moved to any range of channels.
class Strip {
 public:
  // Up to this many channels take the narrowest vectors, since the widest can cost twice as much.
  static constexpr int kNarrowLanes = 2;

  Strip(const Task& task, const Problem& problem, bool is_narrow)
      : p_(problem),
        loops_((is_narrow ? loops_for<8 * kNarrowLanes>
                          : loops_for<kVectorBytes>)(p_.order, p_.has_complex_coefficients())),
        lanes_(is_narrow ? kNarrowLanes : Doubles::kCount),
        factor_size_(p_.has_complex_coefficients() ? 2 * lanes_ : lanes_),
        section_size_(coefficient_count(p_.order) * factor_size_),
        filter_size_(p_.sections * section_size_),
        state_size_(p_.sections * p_.order * lanes_),
        // An odd number of vectors spreads a row of the tile over the cache's sets.
        pitch_((p_.tile_steps | 1) * lanes_),
        tiles_(ceil_div(p_.length, p_.tile_steps)) {
    const i64 vectors = is_narrow ? 1 : ceil_div(p_.strip_channels, lanes_);
    const i64 gradient = p_.has_gradient();
    i64 checkpoints = 0;
    for (i64 left = tiles_ * gradient; left > 1; left = ceil_div(left, p_.checkpoints)) {
      checkpoints += smaller(tiles_, p_.checkpoints);
    }
    const struct {
      double*& start;
      i64 size;
    } regions[] = {
        {coefficients_, vectors * filter_size_},
        {state_, vectors * state_size_},
        {tile_, vectors * pitch_},
        {adjoint_, vectors * state_size_},
        {sums_, gradient * vectors * filter_size_},
        {inputs_, gradient * vectors * pitch_},
        {outputs_, gradient * p_.sections * pitch_},
        {checkpoints_, checkpoints * vectors * state_size_},
    };
    i64 size = 0;
    for (const auto& region : regions) size += region.size;
    double* next = static_cast<double*>(task.scratch(u64(size) * sizeof(double)));
    for (const auto& region : regions) region.start = next, next += region.size;
  }

  void move_to(Range channels) {
    channels_ = channels;
    vectors_ = ceil_div(channels.end - channels.begin, lanes_);
    load_coefficients();
  }

  void run_forward() {
    load_state(p_.arrays[kZi], state_);
    for (i64 t = 0; t < tiles_; ++t) advance(t, p_.arrays[kY]);
    store_state(state_, p_.arrays[kZf]);
  }

  void run_backward() {
    load_state(p_.cotangents[kZf], adjoint_);
    if (p_.has_gradient()) {
      load_state(p_.arrays[kZi], state_);
      memset(sums_, 0, u64(vectors_ * filter_size_) * sizeof(double));
      if (tiles_ > 0) retrace({0, tiles_}, checkpoints_);
      store_gradients();
    } else {
      for (i64 t = tiles_ - 1; t >= 0; --t) pull_back(t);
    }
    store_state(adjoint_, p_.cotangents[kZi]);
  }

 private:
  // Returns tile number `t` in the filter's direction, for a walk in that direction or against it.
  Tile tile_at(i64 t, bool backward) const {
    const i64 begin = (p_.reverse ? tiles_ - 1 - t : t) * p_.tile_steps;
    const i64 width = p_.inner * p_.channels_per_line();
    const bool ascends = bool(p_.reverse) == backward;
    i64 ahead = (ascends ? p_.tile_steps : -p_.tile_steps) * width;
    if (t == (backward ? 0 : tiles_ - 1)) {
      // The next strip starts again from the other end of time.
      ahead =
          ahead * (1 - tiles_) + p_.strip_channels * (width > p_.strip_channels ? 1 : p_.length);
    }
    const Range steps{begin, smaller(begin + p_.tile_steps, p_.length)};
    return {p_.length, width, channels_, steps, lanes_, pitch_, ahead};
  }

  template <bool Stores>
  void transfer(const Tile& tile, const Array& signal, double* scratch) const {
    if (!signal) return;
    (is_single(p_.signal) ? Transfer<float, Stores>::run : Transfer<double, Stores>::run)(
        tile, signal.data(), scratch);
  }

  // Returns a pass of vector `v` over `tile_`, through the sections from number `k` on.
  Pass pass_of(const Tile& tile, i64 v, i64 k, bool backward) const {
    const i64 steps = tile.steps.end - tile.steps.begin;
    const bool ascends = bool(p_.reverse) == backward;
    return {coefficients_ + (shared_filter_ < 0 ? v * filter_size_ : 0) + k * section_size_,
            (backward ? adjoint_ : state_) + v * state_size_ + k * p_.order * lanes_,
            p_.order,
            ascends ? 0 : steps - 1,
            ascends ? 1 : -1,
            steps,
            tile_ + v * pitch_,
            tile_ + v * pitch_,
            nullptr,
            nullptr,
            nullptr};
  }

  // Runs every section over `tile_`. The passes have nearly equal numbers of sections, because one
  // section alone cannot hide its latency.
  void run_cascade(const Tile& tile, bool backward) const {
    const i64 passes = ceil_div(p_.sections, loops_.sections);
    const i64 each = p_.sections / passes, extra = p_.sections % passes;
    for (i64 v = 0; v < vectors_; ++v) {
      for (i64 i = 0, done = 0; i < passes; ++i) {
        const i64 count = each + (i < extra), k = backward ? p_.sections - done - count : done;
        (backward ? loops_.backward : loops_.forward)[count - 1](pass_of(tile, v, k, backward));
        done += count;
      }
    }
  }

  void advance(i64 t, const Array& y) const {
    const Tile tile = tile_at(t, false);
    transfer<false>(tile, p_.arrays[kX], tile_);
    run_cascade(tile, false);
    transfer<true>(tile, y, tile_);
  }

  // Takes the cotangents back through a tile. For a gradient, `state_` is the state before it.
  void pull_back(i64 t) const {
    const Tile tile = tile_at(t, true);
    transfer<false>(tile, p_.cotangents[kY], tile_);
    if (p_.has_gradient()) {
      transfer<false>(tile, p_.arrays[kX], inputs_);
      for (i64 v = 0; v < vectors_; ++v) add_gradients(tile, v);
    } else {
      run_cascade(tile, true);
    }
    transfer<true>(tile, p_.cotangents[kX], tile_);
  }

  void add_gradients(const Tile& tile, i64 v) const {
    const auto input = [&](i64 k) {
      return k ? outputs_ + (k - 1) * pitch_ : inputs_ + v * pitch_;
    };
    for (i64 k = 0; k < p_.sections; ++k) {
      Pass pass = pass_of(tile, v, k, false);
      pass.from = input(k), pass.to = input(k + 1);
      loops_.forward[0](pass);
    }
    for (i64 k = p_.sections - 1; k >= 0; --k) {
      Pass pass = pass_of(tile, v, k, true);
      pass.x = input(k), pass.y = input(k + 1);
      pass.sums = sums_ + v * filter_size_ + k * section_size_;
      loops_.gradient(pass);
    }
  }

  // Takes the cotangents back through some tiles, given the state before them. It cuts them into
  // pieces, saves the state before each, and then does the same within each from the last.
  void retrace(Range tiles, double* checkpoints) const {
    const i64 count = tiles.end - tiles.begin, size = vectors_ * state_size_;
    if (count == 1) return pull_back(tiles.begin);
    const i64 span = ceil_div(count, p_.checkpoints), pieces = ceil_div(count, span);
    for (i64 i = 0; i < pieces; ++i) {
      const i64 begin = tiles.begin + i * span;
      for (i64 t = begin - span; i > 0 && t < begin; ++t) advance(t, Array{});
      memcpy(checkpoints + i * size, state_, u64(size) * sizeof(double));
    }
    for (i64 i = pieces - 1; i >= 0; --i) {
      const i64 begin = tiles.begin + i * span;
      memcpy(state_, checkpoints + i * size, u64(size) * sizeof(double));
      retrace({begin, smaller(begin + span, tiles.end)}, checkpoints + pieces * size);
    }
  }

  // Calls `visit(line, v, lane)` for each line, whose first channel is that lane of vector `v`.
  template <class Visit>
  void for_each_line(Visit visit) const {
    const i64 parts = p_.channels_per_line(), end = channels_.end / parts;
    for (i64 v = 0, line = channels_.begin / parts; v < vectors_; ++v) {
      for (i64 lane = 0; lane < lanes_ && line < end; lane += parts) visit(line++, v, lane);
    }
  }

  // Calls `visit(index, offset)` for each real number of a state, which has that index in an array
  // and that offset in scratch memory.
  template <class Visit>
  void for_each_state(Visit visit) const {
    const i64 parts = p_.channels_per_line(), count = p_.sections * p_.order;
    for_each_line([&](i64 line, i64 v, i64 lane) {
      for (i64 i = 0; i < count; ++i) {
        for (i64 part = 0; part < parts; ++part) {
          visit((line * count + i) * parts + part, v * state_size_ + i * lanes_ + lane + part);
        }
      }
    });
  }

  void load_state(const Array& from, double* to) const {
    memset(to, 0, u64(vectors_ * state_size_) * sizeof(double));
    if (from) for_each_state([&](i64 index, i64 offset) { to[offset] = from.real(index); });
  }

  void store_state(const double* from, const Array& to) const {
    if (to) for_each_state([&](i64 index, i64 offset) { to.set_real(index, from[offset]); });
  }

  // If all the lines share a filter, one vector of it serves them, and perhaps the next strip too.
  void load_coefficients() {
    const i64 parts = p_.channels_per_line(), channels = p_.lines_per_filter * parts;
    const i64 first = channels_.begin / channels, last = (channels_.end - 1) / channels;
    if (first != last) {
      for_each_line([&](i64 line, i64 v, i64 lane) {
        load_filter(line / p_.lines_per_filter, coefficients_ + v * filter_size_ + lane, parts);
      });
    } else if (first != shared_filter_) {
      load_filter(first, coefficients_, lanes_);
    }
    shared_filter_ = first == last ? first : -1;
  }

  // Writes a filter's coefficients to `lanes` lanes, of which the first is at `to`.
  void load_filter(i64 filter, double* to, i64 lanes) const {
    const auto put = [&](i64 index, Number c) {
      double* at = to + index * factor_size_;
      for (i64 lane = 0; lane < lanes; ++lane) {
        at[lane] = c.re;
        if (factor_size_ > lanes_) at[lanes_ + lane] = lane % 2 ? c.im : -c.im;
      }
    };
    const Array &b = p_.arrays[kB], &a = p_.arrays[kA];
    for (i64 k = 0; k < p_.sections; ++k, to += section_size_) {
      const i64 row = (filter * p_.sections + k) * (p_.order + 1);
      const Number lead = a.number(row), direct = divided(b.number(row), lead);
      put(kDirect, direct);
      for (i64 i = 0; i < p_.order; ++i) {
        const Number a_i = divided(a.number(row + i + 1), lead);
        put(feed(i), minus_product(divided(b.number(row + i + 1), lead), a_i, direct));
        put(feedback(i), scaled(a_i, -1));
      }
    }
  }

  // The sums are cotangents of coefficients that have been divided by a[0]. Scaling all of b and a
  // changes nothing, and that gives the cotangent of a[0].
  void store_gradients() const {
    const Array &b = p_.arrays[kB], &a = p_.arrays[kA];
    const Array &d_b = p_.cotangents[kB], &d_a = p_.cotangents[kA];
    for_each_line([&](i64 line, i64 v, i64 lane) {
      for (i64 k = 0; k < p_.sections; ++k) {
        const i64 from = (line / p_.lines_per_filter * p_.sections + k) * (p_.order + 1);
        const i64 to = (line * p_.sections + k) * (p_.order + 1);
        const Number lead = a.number(from);
        const auto sum = [&](i64 index) {
          const double* at = sums_ + v * filter_size_ + k * section_size_ + index * factor_size_;
          const double re = is_complex(p_.signal) ? at[lane] - at[lane + 1] : at[lane];
          const double im = factor_size_ > lanes_ ? at[lanes_ + lane] + at[lanes_ + lane + 1] : 0;
          return divided({re, im}, lead);
        };
        d_b.set_number(to, sum(kDirect));
        Number total = b.number(from) * sum(kDirect);
        for (i64 i = 0; i < p_.order; ++i) {
          const Number of_b = sum(feed(i)), of_a = scaled(sum(feedback(i)), -1);
          d_b.set_number(to + i + 1, of_b), d_a.set_number(to + i + 1, of_a);
          total = total + b.number(from + i + 1) * of_b + a.number(from + i + 1) * of_a;
        }
        d_a.set_number(to, divided(scaled(total, -1), lead));
      }
    });
  }

  const Problem& p_;
  const Loops loops_;
  const i64 lanes_;
  // One vector of channels has this many doubles for a coefficient, for those of a section, for
  // those of a filter, for a state and for a tile.
  const i64 factor_size_, section_size_, filter_size_, state_size_, pitch_;
  const i64 tiles_;

  double *coefficients_, *state_, *tile_;
  // This is the state of the transposed filter.
  double* adjoint_;
  // A gradient also needs its sums, a tile of x, and each section's output for one vector.
  double *sums_, *inputs_, *outputs_, *checkpoints_;

  Range channels_{};
  i64 vectors_ = 0;
  // All the lines have the filter of this number. It is -1 if they differ.
  i64 shared_filter_ = -1;
};

}  // namespace jaxgpu::cpu::scan::filter
