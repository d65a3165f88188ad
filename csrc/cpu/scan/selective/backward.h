// This file finds a strip's cotangents, one tile at a time from the last to the first.
//
// It is backpropagation through time with checkpoints. Each vector of states is recomputed through
// a tile from its checkpoint, and its cotangent g then goes back through the same steps. With
// x = dt u, and with r for the cotangent of the sum over the states, a step is:
//
//   Forwards     h = gate before + x B    dC += r h
//   Backwards    g += r C                 dB += g x            dx += g B
//                g = gate g               dA += g before dt    ddt += g before A
#pragma once

#include <iterator>

#include "cpu/scan/selective/strip.h"
#include "cpu/scan/selective/sums.h"

namespace jaxgpu::cpu::scan::selective {

template <class T>
class Backward {
  using L = Lanes<T>;
  // The sums over time are blocked, so that they stay accurate. They are formed within each tile,
  // then over a block of this many tiles, and then over the blocks.
  static constexpr i64 kBlockTiles = 64;
  // The gates of this many steps are computed together.
  static constexpr int kGatesAtOnce = sizeof(T) == 4 ? kBundled : 1;

 public:
  // The strip belongs to that part of its group. Unless it is the part's first, it adds to the
  // cotangents of B and C that are there already.
  Backward(const Task& task, const Arrays<T>& arrays, const Strip<T>& strip, i64 part,
           bool is_first)
      : arrays_(arrays),
        strip_(strip),
        part_(part),
        is_first_(is_first),
        sums_size_(strip.by_state_size() + 2 * strip.padded(strip.channels)) {
    const i64 by_step = strip.by_step_size(), weights = strip.weights_size();
    const i64 by_state = strip.by_state_size();
    const i64 terms = L::kCount * (strip.header.across_states ? by_step : weights);
    const Request<T> requests[] = {
        {&u_, by_step},      {&dt_, by_step},       {&scaled_, by_step},  {&slope_, by_step},
        {&x_, by_step},      {&z_, by_step},        {&r_, by_step},       {&bias_, by_step},
        {&skip_, by_step},   {&resets_, by_step},   {&y_, by_step},       {&d_x_, by_step},
        {&d_dt_, by_step},   {&b_, weights},        {&c_, weights},       {&d_b_, weights},
        {&d_c_, weights},    {&rates_, by_state},   {&states_, by_state}, {&d_states_, by_state},
        {&spare_, by_state}, {&block_, sums_size_}, {&sums_, sums_size_}, {&terms_[0], terms},
        {&terms_[1], terms}, {&terms_[2], terms}};
    allocate(task, requests, i64(std::size(requests)));
  }

  void run() {
    const Strip<T>& strip = strip_;
    strip.load_states(arrays_(kA), rates_, spare_);
    strip.load_states(arrays_.derivative(kLast), d_states_, spare_);
    arrays_(kBias).load(strip.by_channel(strip.rows), bias_, strip.pitch);
    arrays_(kD).load(strip.by_channel(strip.rows), skip_, strip.pitch);
    clear(block_, sums_size_);
    clear(sums_, sums_size_);
    for (i64 index = strip.tiles() - 1; index >= 0; --index) {
      const Tile tile = strip.tile(index);
      load(tile);
      prefetcher_.forget();
      if (index > 0) expect(strip.tile(index - 1));
      strip.header.across_states ? propagate<true>(tile) : propagate<false>(tile);
      store_by_step(tile);
      store_weights(arrays_.derivative(kB), tile, d_b_, b_);
      store_weights(arrays_.derivative(kC), tile, d_c_, c_);
      if (index % kBlockTiles == 0) {
        add_to(sums_, block_, sums_size_);
        clear(block_, sums_size_);
      }
    }
    strip.store_states(arrays_.derivative(kH0), d_states_, spare_);
    strip.store_states(arrays_.derivative(kA), sums_, spare_);
    arrays_.derivative(kD).store(strip.by_channel(1), sums_ + skip_offset(), strip.pitch);
    arrays_.derivative(kBias).store(strip.by_channel(1), sums_ + bias_offset(), strip.pitch);
  }

 private:
  // `block_` and `sums_` each hold the cotangents of A, D and the bias, in that order.
  i64 skip_offset() const { return strip_.by_state_size(); }
  i64 bias_offset() const { return skip_offset() + strip_.padded(strip_.channels); }

  Rectangle in_part(Rectangle where) const {
    where.member += part_ * strip_.header.batch;
    return where;
  }

  void expect(Tile tile) {
    const Strip<T>& strip = strip_;
    for (Name name : {kU, kDelta, kZ, kY}) {
      for (int order : {0, 1}) arrays_(name, order).expect(strip.by_step(tile), prefetcher_);
    }
    for (Name name : {kB, kC}) {
      const Rectangle where = strip.weights(tile, 0, strip.groups);
      arrays_(name).expect(where, prefetcher_);
      arrays_.derivative(name).expect(in_part(where), prefetcher_);
    }
    arrays_(kCheckpoints).expect(strip.checkpoint(tile), prefetcher_);
    prefetcher_.pace(strip.pitch * strip.weight_pitch / L::kCount);
  }

  void load(Tile tile) {
    const Strip<T>& strip = strip_;
    const bool softplus = strip.header.softplus, has_gate(arrays_(kZ));
    strip.load_checkpoint(arrays_(kCheckpoints), tile, states_, spare_);
    strip.load_weights(arrays_(kB), tile, b_);
    strip.load_weights(arrays_(kC), tile, c_);
    arrays_(kU).load(strip.by_step(tile), u_, strip.pitch);
    arrays_(kDelta).load(strip.by_step(tile), dt_, strip.pitch);
    arrays_.derivative(kY).load(strip.by_step(tile), r_, strip.pitch);
    if (has_gate) arrays_(kZ).load(strip.by_step(tile), z_, strip.pitch);
    const i64 count = tile.steps * strip.pitch;
    using S = Stretch<T>;
    for (i64 i = 0; i < count; i += S::kCount) {
      const Dual<S> dt = step_size(variable(S::load(dt_ + i) + S::load(bias_ + i)), softplus);
      dt.value.store(dt_ + i);
      dt.tangent.store(slope_ + i);
      (dt.value * S(1 / Elementary<L>::kLogBase)).store(scaled_ + i);
      (dt.value * S::load(u_ + i)).store(x_ + i);
    }
    for (i64 i = 0; has_gate && i < count; i += S::kCount) {
      const Dual<S> gated = silu(variable(S::load(z_ + i))) * S::load(r_ + i);
      gated.value.store(r_ + i);
      gated.tangent.store(z_ + i);
    }
  }

  // Takes every vector of states through the tile. The sums along the axis that the vectors lie
  // across are gathered lane by lane in `terms_`, and then summed across the lanes.
  template <bool AcrossStates>
  void propagate(Tile tile) {
    const Strip<T>& strip = strip_;
    const T* const resets = strip.load_resets(arrays_(kResets), tile, resets_);
    const i64 by_step = strip.by_step_size(), weights = strip.weights_size();
    T *const step_sums[] = {y_, d_x_, d_dt_}, *const weight_sums[] = {d_b_, d_c_};
    for (int i = 0; i < 3; ++i) {
      AcrossStates ? clear(terms_[i], by_step * L::kCount) : clear(step_sums[i], by_step);
    }
    for (int i = 0; i < 2; ++i) {
      AcrossStates ? clear(weight_sums[i], weights) : clear(terms_[i], weights * L::kCount);
    }
    for (i64 group = 0; group < strip.groups; ++group) {
      const i64 begin = group * strip.width, end = begin + strip.width;
      for (i64 state = 0; state < strip.header.states; state += AcrossStates ? L::kCount : 1) {
        for (i64 channel = begin; channel < end; channel += AcrossStates ? 1 : L::kCount) {
          prefetcher_.fetch(1);
          propagate_vector<AcrossStates>(tile, group, channel, state, resets);
        }
      }
    }
    if constexpr (AcrossStates) {
      for (int i = 0; i < 3; ++i) sum_each_vector(terms_[i], by_step, step_sums[i]);
    } else {
      for (int i = 0; i < 2; ++i) sum_each_vector(terms_[i], weights, weight_sums[i]);
    }
  }

  static JAXGPU_INLINE void add_product(T* sum, L a, L b) { (L::load(sum) + a * b).store(sum); }

  template <bool AcrossStates>
  JAXGPU_INLINE void propagate_vector(Tile tile, i64 group, i64 channel, i64 state,
                                      const T* resets) {
    constexpr bool kAcrossChannels = !AcrossStates;
    constexpr i64 kByStep = AcrossStates ? L::kCount : 1, kByWeight = AcrossStates ? 1 : L::kCount;
    const Strip<T>& strip = strip_;
    const i64 own =
        AcrossStates ? channel * strip.weight_pitch + state : state * strip.pitch + channel;
    const i64 down = strip.direction * strip.pitch, next = strip.direction * strip.weight_pitch;
    i64 i = strip.first_row(tile) * strip.pitch + channel;
    i64 w = (group * strip.rows + strip.first_row(tile)) * strip.weight_pitch + state;
    const T *const dt = dt_, *const scaled = scaled_, *const x = x_, *const r = r_;
    const T *const b = b_, *const c = c_;
    T *const y = AcrossStates ? terms_[0] : y_, *const d_x = AcrossStates ? terms_[1] : d_x_;
    T* const d_dt = AcrossStates ? terms_[2] : d_dt_;
    T *const d_b = AcrossStates ? d_b_ : terms_[0], *const d_c = AcrossStates ? d_c_ : terms_[1];
    const L rate = L::load(rates_ + own);
    const auto unless_reset = [&](L number) {
      return chosen(vector_at<kAcrossChannels>(resets + i) > L(0), L(0), number);
    };

    L gates[kCheckpointSteps], before[kCheckpointSteps];
    for (i64 t = 0; t < tile.steps; t += kGatesAtOnce) {
      L some[kGatesAtOnce];
      JAXGPU_UNROLL
      for (int k = 0; k < kGatesAtOnce; ++k) {
        some[k] =
            rate * vector_at<kAcrossChannels>(scaled + i + smaller(t + k, tile.steps - 1) * down);
      }
      raise(some);
      JAXGPU_UNROLL
      for (int k = 0; k < kGatesAtOnce; ++k) gates[t + k] = some[k];
    }

    L h = L::load(states_ + own);
    for (i64 t = 0; t < tile.steps; ++t, i += down, w += next) {
      L gate = gates[t];
      if (resets) gate = unless_reset(gate), h = unless_reset(h);
      before[t] = h;
      h = multiply_add(gate, h, vector_at<kAcrossChannels>(x + i) * vector_at<AcrossStates>(b + w));
      add_product(y + i * kByStep, h, vector_at<AcrossStates>(c + w));
      add_product(d_c + w * kByWeight, h, vector_at<kAcrossChannels>(r + i));
    }

    L g = L::load(d_states_ + own), d_rate(0);
    for (i64 t = tile.steps - 1; t >= 0; --t) {
      i -= down, w -= next;
      g = g + vector_at<kAcrossChannels>(r + i) * vector_at<AcrossStates>(c + w);
      add_product(d_b + w * kByWeight, g, vector_at<kAcrossChannels>(x + i));
      add_product(d_x + i * kByStep, g, vector_at<AcrossStates>(b + w));
      g = g * gates[t];
      if (resets) g = unless_reset(g);
      const L d_exponent = g * before[t];
      add_product(d_dt + i * kByStep, d_exponent, rate);
      d_rate = d_rate + d_exponent * vector_at<kAcrossChannels>(dt + i);
    }
    g.store(d_states_ + own);
    (L::load(block_ + own) + d_rate).store(block_ + own);
  }

  // Stores the cotangents of u, delta and z, and adds the tile's share to those of D and the bias.
  void store_by_step(Tile tile) {
    const Strip<T>& strip = strip_;
    const bool has_skip(arrays_(kD)), has_gate(arrays_(kZ));
    // Each result replaces a matrix that is no longer needed.
    T *const d_u = d_x_, *const d_delta = d_dt_, *const d_z = z_, *const d_skip = r_;
    for (i64 i = 0, count = tile.steps * strip.pitch; i < count; i += L::kCount) {
      const L u = L::load(u_ + i), r = L::load(r_ + i), d_x = L::load(d_x_ + i);
      L y = L::load(y_ + i), d_input = d_x * L::load(dt_ + i);
      if (has_skip) y = y + L::load(skip_ + i) * u, d_input = d_input + L::load(skip_ + i) * r;
      if (has_gate) (y * L::load(z_ + i)).store(d_z + i);
      d_input.store(d_u + i);
      ((L::load(d_dt_ + i) + d_x * u) * L::load(slope_ + i)).store(d_delta + i);
      (r * u).store(d_skip + i);
    }
    arrays_.derivative(kU).store(strip.by_step(tile), d_u, strip.pitch);
    arrays_.derivative(kDelta).store(strip.by_step(tile), d_delta, strip.pitch);
    arrays_.derivative(kZ).store(strip.by_step(tile), d_z, strip.pitch);
    add_rows(block_ + skip_offset(), d_skip, tile);
    add_rows(block_ + bias_offset(), d_delta, tile);
  }

  JAXGPU_NO_INLINE void add_rows(T* sums, const T* by_step, Tile tile) const {
    for (i64 c = 0; c < strip_.channels; c += L::kCount) {
      L sum(0);
      for (i64 t = 0; t < tile.steps; ++t) sum = sum + L::load(by_step + t * strip_.pitch + c);
      (L::load(sums + c) + sum).store(sums + c);
    }
  }

  // Stores a tile of the cotangent of B or C. It may overwrite `spare`, another matrix of weights.
  JAXGPU_NO_INLINE void store_weights(const Array<T>& array, Tile tile, T* from, T* spare) const {
    if (!array) return;
    const i64 pitch = strip_.weight_pitch;
    for (i64 g = 0; g < strip_.groups; ++g, from += strip_.rows * pitch) {
      const Rectangle where = in_part(strip_.weights(tile, g));
      if (!is_first_) {
        array.load(where, spare, pitch);
        add_to(from, spare, tile.steps * pitch);
      }
      array.store(where, from, pitch);
    }
  }

  const Arrays<T>& arrays_;
  const Strip<T>& strip_;
  const i64 part_;
  const bool is_first_;
  const i64 sums_size_;
  // These are matrices by step. `scaled_` is dt in the base of the powers, and `slope_` is dt's
  // derivative in delta. `z_` becomes the factor that turns the ungated y into z's cotangent.
  T *u_, *dt_, *scaled_, *slope_, *x_, *z_, *r_, *bias_, *skip_, *resets_, *y_, *d_x_, *d_dt_;
  T *b_, *c_, *d_b_, *d_c_;
  T *rates_, *states_, *d_states_, *spare_;
  T *block_, *sums_, *terms_[3];
  Prefetcher prefetcher_;
};

}  // namespace jaxgpu::cpu::scan::selective
