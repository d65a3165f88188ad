// This file says how a block of the selective scan shares out its work.
//
// A block takes a *strip* of one group's channels through a *chunk* of time, a tile of steps at a
// time. Each thread has two roles, which take turns between barriers:
//
//   As a *mover* it owns some steps of some channels, and moves them between global memory and
//   *planes* in shared memory. It does the arithmetic that needs no state, once for each channel.
//   As a *walker* it holds a few states of a few channels in registers, and takes them through the
//   tile's steps in order.
#pragma once

#include "cuda/selective/arrays.cuh"
#include "cuda/selective/elementary.cuh"

namespace jaxgpu::selective {

// A walker has `Channels` channels and `States` states. `Lanes` neighbouring walkers cover a strip,
// and `Slices` such runs cover the states. The two vectors count the neighbours that move at once.
template <class R, class N, int Steps, int Lanes, int Slices, int Channels, int States,
          int ChannelVector, int StateVector>
struct Tiling {
  using Real = R;
  using Number = N;
  static constexpr int kSteps = Steps, kLanes = Lanes, kSlices = Slices, kThreads = Lanes * Slices;
  static constexpr int kChannels = Channels, kStates = States;
  static constexpr int kStrip = Lanes * Channels, kAllStates = Slices * States;
  static constexpr int kChannelVector = ChannelVector, kStateVector = StateVector;
};

struct Extent {
  i64 batch, length, groups, width, states;
  // This many steps come before the first real one. Steps beyond the ends change nothing.
  i64 padding;
  // A chunk has `chunk_tiles` tiles, except that none goes beyond `tiles`.
  i64 tiles, chunk_tiles;
  // `has_start` says whether there is a state before step 0.
  bool reverse, softplus, has_start;
};

// A Place says which part of the problem this block takes.
template <class L>
struct Place {
  Extent extent;
  i64 strip, group, member, chunk;
  // The strip starts at this channel, and has this many.
  i64 channel;
  int channels;

  JAXGPU_INLINE explicit Place(Extent whole) : extent(whole) {
    u32 rest = u32(block_index());
    const auto digit = [&](i64 base) {
      const u32 found = rest % u32(base);
      rest /= u32(base);
      return found;
    };
    strip = digit((extent.width + L::kStrip - 1) / L::kStrip);
    group = digit(extent.groups);
    member = digit(extent.batch);
    chunk = rest;
    channel = group * extent.width + strip * L::kStrip;
    const bool is_full = extent.width % L::kStrip == 0;
    channels = is_full ? L::kStrip : int(smaller<i64>(extent.width - strip * L::kStrip, L::kStrip));
  }

  JAXGPU_INLINE i64 top() const { return member * extent.length; }
  JAXGPU_INLINE i64 first_tile() const { return chunk * extent.chunk_tiles; }
  JAXGPU_INLINE i64 end_tile() const {
    return smaller(first_tile() + extent.chunk_tiles, extent.tiles);
  }
};

// A Plane holds a number for each step and column of a tile.
template <class N, int Width>
struct Plane {
  N* numbers;

  template <int V>
  JAXGPU_INLINE Pack<N, V>& at(int step, int column) const {
    return *scan::as_packs<Pack<N, V>>(numbers + step * Width + column);
  }
};

// Shared memory starts with `Count` planes of channels, which planes of states follow.
// jaxgpu/_selective/cuda/tiling.py counts their bytes.
template <class L, int Count>
struct Planes {
  using N = typename L::Number;

  static JAXGPU_INLINE N* start(int index) {
    return shared_memory<N>() + index * L::kSteps * L::kStrip;
  }
  template <class T = N>
  static JAXGPU_INLINE Plane<T, L::kStrip> of_channels(int index) {
    return {reinterpret_cast<T*>(start(index))};
  }
  static JAXGPU_INLINE Plane<N, L::kAllStates> of_states(int index) {
    return {start(Count) + index * L::kSteps * L::kAllStates};
  }

  // Adds up what each slice of the states has left in the planes from `first` on.
  static JAXGPU_INLINE auto sum_of_slices(int first, int step, int column) {
    constexpr int kV = L::kChannelVector;
    Pack<N, kV> sum = of_channels(first).template at<kV>(step, column);
    JAXGPU_UNROLL
    for (int slice = 1; slice < L::kSlices; ++slice) {
      const Pack<N, kV> next = of_channels(first + slice).template at<kV>(step, column);
      sum = pack_of<kV>([&](int v) { return sum.at[v] + next.at[v]; });
    }
    return sum;
  }
};

// A Mover owns kCount packs of V neighbours, in a tile that is `Width` columns wide.
template <class L, int Width, int V>
struct Mover {
  static constexpr int kPerStep = Width / V, kPacks = L::kSteps * kPerStep;
  static constexpr int kCount = (kPacks + L::kThreads - 1) / L::kThreads;

  Extent extent;
  // An array with a row for each step has the whole batch in one matrix. This member's rows start
  // at `top`.
  i64 top;
  // The tile's columns are this many of the arrays' columns, from `first` on.
  i64 first;
  int columns;

  static JAXGPU_INLINE u32 index(int i) {
    return u32(thread_index()) % L::kThreads + i * L::kThreads;
  }
  static JAXGPU_INLINE bool owns(int i) { return kPacks % L::kThreads == 0 || index(i) < kPacks; }
  static JAXGPU_INLINE int step(int i) {
    return L::kThreads % kPerStep == 0 ? index(0) / kPerStep + i * (L::kThreads / kPerStep)
                                       : index(i) / kPerStep;
  }
  static JAXGPU_INLINE int column(int i) {
    return index(L::kThreads % kPerStep == 0 ? 0 : i) % kPerStep * V;
  }

  // Returns the number of real steps before a pack's, which is negative in the padding.
  JAXGPU_INLINE i64 before(i64 tile, int i) const {
    return tile * L::kSteps - extent.padding + step(i);
  }
  JAXGPU_INLINE i64 row(i64 tile, int i) const {
    return top + (extent.reverse ? extent.length - 1 - before(tile, i) : before(tile, i));
  }
  JAXGPU_INLINE bool is_inside(i64 tile, int i) const {
    return owns(i) && column(i) < columns && u64(before(tile, i)) < u64(extent.length);
  }

  template <class Array>
  JAXGPU_INLINE auto fetch(const Array& array, i64 tile, bool is_wanted) const {
    return pack_of_fetches([&](int i) {
      return array.template fetch<V>(row(tile, i), first + column(i),
                                     is_wanted && is_inside(tile, i));
    });
  }
  template <class Array, class Numbers>
  JAXGPU_INLINE void put(const Array& array, i64 tile, int i, Numbers numbers) const {
    array.put(row(tile, i), first + column(i), is_inside(tile, i), numbers);
  }

  // Returns the numbers of an array with one row. All a thread's packs have the same channels.
  template <class N, class Array>
  JAXGPU_INLINE Pack<N, V> of_columns(const Array& array) const {
    return array.template fetch<V>(0, first + column(0), column(0) < columns).template numbers<N>();
  }

  // Copies fetched packs to a plane.
  template <class N, class Fetches>
  static JAXGPU_INLINE void stage(const Fetches& fetches, Plane<N, Width> plane) {
    JAXGPU_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if (owns(i)) plane.template at<V>(step(i), column(i)) = fetches.at[i].template numbers<N>();
    }
  }

 private:
  template <class Bits>
  struct Fetches {
    Bits at[kCount];
  };

  template <class Function>
  static JAXGPU_INLINE auto pack_of_fetches(Function function) {
    Fetches<decltype(function(0))> fetches;
    JAXGPU_UNROLL
    for (int i = 0; i < kCount; ++i) fetches.at[i] = function(i);
    return fetches;
  }
};

template <class L>
JAXGPU_INLINE auto mover_of_channels(const Place<L>& place) {
  return Mover<L, L::kStrip, L::kChannelVector>{place.extent, place.top(), place.channel,
                                                place.channels};
}

template <class L>
JAXGPU_INLINE auto mover_of_states(const Place<L>& place) {
  const i64 states = place.extent.states;
  return Mover<L, L::kAllStates, L::kStateVector>{place.extent, place.top(), place.group * states,
                                                  int(states)};
}

// Calls `visit(s, k)` for each of a walker's states s and channels k.
template <class L, class Visit>
JAXGPU_INLINE void for_each_state(Visit visit) {
  JAXGPU_UNROLL
  for (int s = 0; s < L::kStates; ++s) {
    JAXGPU_UNROLL
    for (int k = 0; k < L::kChannels; ++k) visit(s, k);
  }
}

template <class L>
struct Walker {
  using N = typename L::Number;
  using R = typename L::Real;
  using Channels = Pack<N, L::kChannels>;
  struct States {
    Channels of[L::kStates];

    JAXGPU_INLINE N& operator()(int s, int k) { return of[s].at[k]; }
  };

  // The walker's channels start at `column` of the strip, and its states at `state`.
  int lane, slice, column, state;
  i64 channel, states, own_sums;
  bool has_channels;

  JAXGPU_INLINE explicit Walker(const Place<L>& place)
      : lane(u32(thread_index()) % L::kLanes),
        slice(u32(thread_index()) / L::kLanes % L::kSlices),
        column(lane * L::kChannels),
        state(slice * L::kStates),
        channel(place.channel + column),
        states(place.extent.states),
        own_sums(opaque(slice * L::kSteps * L::kStrip + column)),
        has_channels(column < place.channels) {}

  JAXGPU_INLINE bool has(int s) const { return has_channels && state + s < states; }

  template <class T>
  JAXGPU_INLINE auto& channels_in(Plane<T, L::kStrip> plane, int step) const {
    return plane.template at<L::kChannels>(step, column);
  }
  // Returns the place for this walker's sum over its states, in the planes from `first` on.
  template <class Shared>
  JAXGPU_INLINE auto& sum_in(int first, int step) const {
    return Plane<N, L::kStrip>{Shared::start(first) + own_sums}.template at<L::kChannels>(step, 0);
  }
  JAXGPU_INLINE auto states_in(Plane<N, L::kAllStates> plane, int step) const {
    return plane.template at<L::kStates>(step, state);
  }

  // These two are for an array with a row for each channel, such as A.
  template <class Array>
  JAXGPU_INLINE States get_by_channel(const Array& array) const {
    constexpr int kV = L::kStateVector;
    States x;
    for_each_state<L>([&](int s, int k) {
      if (s % kV != 0) return;
      const auto pack =
          array.template fetch<kV>(channel + k, state + s, has(s)).template numbers<N>();
      JAXGPU_UNROLL
      for (int v = 0; v < kV; ++v) x(s + v, k) = pack.at[v];
    });
    return x;
  }
  template <class Array>
  JAXGPU_INLINE void put_by_channel(const Array& array, States x) const {
    constexpr int kV = L::kStateVector;
    for_each_state<L>([&](int s, int k) {
      if (s % kV != 0) return;
      array.put(channel + k, state + s, has(s), pack_of<kV>([&](int v) { return x(s + v, k); }));
    });
  }

  // These two are for a list of matrices with a row for each state, such as the checkpoints.
  template <class Array>
  JAXGPU_INLINE States get_by_state(const Array& array, i64 index, bool is_wanted = true) const {
    States x;
    JAXGPU_UNROLL
    for (int s = 0; s < L::kStates; ++s) {
      x.of[s] = array
                    .template fetch<L::kChannels>(index * states + state + s, channel,
                                                  is_wanted && has(s))
                    .template numbers<N>();
    }
    return x;
  }
  template <class Array>
  JAXGPU_INLINE void put_by_state(const Array& array, i64 index, States x) const {
    JAXGPU_UNROLL
    for (int s = 0; s < L::kStates; ++s)
      array.put(index * states + state + s, channel, has(s), x.of[s]);
  }

  // Returns A in units of the logarithm of the base of `power`. The rates are kept finite, so that
  // a step beyond the ends, whose dt is zero, has a gate of 1.
  template <class Array>
  JAXGPU_INLINE States rates(const Array& a) const {
    constexpr R kLargest = R(sizeof(R) == 4 ? 0x1.fffffep127 : 0x1.fffffffffffffp1023);
    States x = get_by_channel(a);
    for_each_state<L>([&](int s, int k) {
      x(s, k) = x(s, k) * R(1 / Elementary<R>::kLogBase);
      value_of(x(s, k)) = smaller(larger(value_of(x(s, k)), -kLargest), kLargest);
    });
    return x;
  }
};

// A chunk's *total* is two matrices by state. The first has the exponents of the products of its
// gates, or minus infinity after a reset. The second has the states that it reaches from zero.
// Returns the states that follow from `h` after `count` such chunks.
template <class L, class Totals>
JAXGPU_INLINE auto after_chunks(const Walker<L>& walker, typename Walker<L>::States h,
                                const Totals& totals, i64 count) {
  using N = typename L::Number;
  using R = typename L::Real;
  if constexpr (kPresent<Totals>) {
    constexpr int kAhead = larger(16 / (L::kStates * L::kChannels * int(sizeof(N) / 4)), 1);
    JAXGPU_NO_UNROLL
    for (i64 first = 0; first < count; first += kAhead) {
      typename Walker<L>::States exponents[kAhead], reached[kAhead];
      JAXGPU_UNROLL
      for (int i = 0; i < kAhead; ++i) {
        exponents[i] = walker.get_by_state(totals, 2 * (first + i), first + i < count);
        reached[i] = walker.get_by_state(totals, 2 * (first + i) + 1, first + i < count);
      }
      JAXGPU_UNROLL
      for (int i = 0; i < kAhead; ++i) {
        for_each_state<L>([&](int s, int k) {
          // The product of the gates can leave the range of floats though the states do not.
          const N half = Elementary<N>::power(exponents[i](s, k) * R(0.5));
          const bool forgets =
              is_zero(h(s, k)) || value_of(exponents[i](s, k)) == minus_infinity<R>();
          h(s, k) = forgets ? reached[i](s, k) : h(s, k) * half * half + reached[i](s, k);
        });
      }
    }
  }
  return h;
}

}  // namespace jaxgpu::selective
