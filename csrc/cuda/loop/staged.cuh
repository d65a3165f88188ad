// This kernel runs a compiled `lax.scan` as a pipeline of specialised warps. A *walker* takes one
// lane through its steps, in order, and does nothing else. *Movers* run the other phases, in
// parallel over the steps and lanes of a tile, and the two meet in shared memory. That hides the
// memory's latency however few the lanes are, and coalesces the accesses wherever time lies in an
// array.
//
// One barrier ends each round. In round k the movers prepare tile k, fetch tile k + 1 and put tile
// k - 2, while the walkers step through tile k - 1. So the two never use the same slots.
//
// jaxgpu/_loop/cuda/source.py generates the Body, and describes its methods.
#pragma once

#include "cuda/intrinsics.cuh"
#include "cuda/loop/arithmetic.cuh"

namespace jaxgpu::loop {

// Slots are an array in shared memory, from byte Offset on. Each holds a struct of numbers in
// Bytes, which the planner pads so that neighbouring threads use different banks.
template <int Offset, int Bytes>
struct Slots {
  struct alignas(Bytes % 16 == 0 ? 16 : Bytes % 8 == 0 ? 8 : 4) Slot {
    u32 words[Bytes ? Bytes / 4 : 1];
  };

  static JAXGPU_INLINE Slot& at(int index) {
    return reinterpret_cast<Slot*>(shared_memory<u8>() + Offset)[index];
  }

  template <class T>
  static JAXGPU_INLINE void write([[maybe_unused]] int index, [[maybe_unused]] const T& value) {
    if constexpr (Bytes > 0) {
      static_assert(sizeof(T) <= Bytes);
      Slot slot = {};
      memcpy(&slot, &value, sizeof value);
      at(index) = slot;
    }
  }

  template <class T>
  static JAXGPU_INLINE T read([[maybe_unused]] int index) {
    T value = {};
    if constexpr (Bytes > 0) {
      const Slot slot = at(index);
      memcpy(&value, &slot, sizeof value);
    }
    return value;
  }
};

// A Tiling cuts Length indices into pieces of Size, which is at most Length. Every piece is whole,
// so that no load needs a guard, and the last one therefore overlaps the one before it.
template <i64 Length, int Size>
struct Tiling {
  static constexpr int kSize = Size;
  static constexpr i64 kCount = (Length + Size - 1) / Size;
  static constexpr int kOverlap = kCount * Size - Length;

  static JAXGPU_INLINE int overlap(i64 piece) { return piece == kCount - 1 ? kOverlap : 0; }
  static JAXGPU_INLINE i64 first(i64 piece) { return piece * Size - overlap(piece); }
};

// Steps and Columns are Tilings. A block takes one piece of the columns of one row. Where two
// pieces overlap, both blocks compute and store the same bits.
template <class Steps, class Columns, int Movers, int Batch, bool InByStep, bool OutByStep,
          class Ins, class Outs, class Shareds, class Body>
struct Staged {
  static constexpr int kSteps = Steps::kSize, kLanes = Columns::kSize;
  static constexpr int kWalkers = (kLanes + kWarpSize - 1) / kWarpSize * kWarpSize;
  const Body& body;
  const i64 row = i64(u32(block_index()) / u32(Columns::kCount));
  const i64 first_column = Columns::first(u32(block_index()) % u32(Columns::kCount));

  static JAXGPU_INLINE void barrier() { barrier_of_warps<kWalkers + Movers>(); }

  // Two tiles take turns in shared memory. The odd pitch spreads one lane's steps over the banks.
  static JAXGPU_INLINE int line(i64 tile, int step) { return int(tile & 1) * kSteps + step; }
  static JAXGPU_INLINE int slot(i64 tile, int step, int lane) {
    return line(tile, step) * (kLanes | 1) + lane;
  }

  // Neighbouring movers take neighbouring steps with ByStep, and otherwise neighbouring lanes.
  template <bool ByStep>
  struct Points {
    static constexpr int kAlong = ByStep ? kSteps : kLanes, kAcross = ByStep ? kLanes : kSteps;
    static constexpr int kAtOnce = Movers / kAlong < kAcross ? Movers / kAlong : kAcross;
    static constexpr int kCount = (kAcross + kAtOnce - 1) / kAtOnce;

    // Calls `visit(point, step, lane)` for each of a mover's points, if the tile exists.
    template <class Visit>
    static JAXGPU_INLINE void each(int mover, i64 tile, const Visit& visit) {
      if (u64(tile) >= u64(Steps::kCount)) return;
      if (kAtOnce * kAlong < Movers && mover >= kAtOnce * kAlong) return;
      const int along = u32(mover) % kAlong, first = u32(mover) / kAlong;
      JAXGPU_UNROLL
      for (int point = 0; point < kCount; ++point) {
        const int across = first + point * kAtOnce;
        if ((point + 1) * kAtOnce <= kAcross || across < kAcross) {
          visit(point, ByStep ? along : across, ByStep ? across : along);
        }
      }
    }
  };

  JAXGPU_INLINE void move(int mover) const {
    using In = Points<InByStep>;
    using Out = Points<OutByStep>;
    typename Body::Raw raw[In::kCount] = {};
    typename Body::Late late[Out::kCount] = {};
    typename Body::Shared shared = {};
    const auto held = body.hold(row, first_column + u32(mover) % kLanes);
    JAXGPU_NO_UNROLL
    for (i64 k = -1; k <= Steps::kCount + 1; ++k) {
      In::each(mover, k, [&](int i, int step, int lane) {
        const i64 column = first_column + lane;
        const auto own = InByStep ? body.hold(row, column) : held;
        const auto in = body.prepare(Steps::first(k) + step, row, column, own, raw[i]);
        Ins::write(slot(k, step, lane), in);
      });
      In::each(mover, k + 1, [&](int i, int step, int lane) {
        raw[i] = body.fetch(Steps::first(k + 1) + step, row, first_column + lane);
      });
      if (mover < kSteps && k < Steps::kCount) {
        if (k >= 0) Shareds::write(line(k, mover), shared);
        if (k + 1 < Steps::kCount) shared = body.fetch_shared(Steps::first(k + 1) + mover, row, 0);
      }
      Out::each(mover, k - 2, [&](int i, int step, int lane) {
        if (Steps::kOverlap && step < Steps::overlap(k - 2)) return;
        const i64 column = first_column + lane;
        const auto own = OutByStep ? body.hold(row, column) : held;
        const auto out = Outs::template read<typename Body::Out>(slot(k, step, lane));
        body.put(Steps::first(k - 2) + step, row, column, own, late[i], out);
      });
      Out::each(mover, k - 1, [&](int i, int step, int lane) {
        late[i] = body.fetch_late(Steps::first(k - 1) + step, row, first_column + lane);
      });
      if (k >= 0 && k <= Steps::kCount) barrier();
    }
  }

  // A batch reads all its slots first, since the compiler would move no read past a write.
  template <int Count>
  JAXGPU_INLINE void run(int lane, bool stores, i64 tile, int first,
                         const typename Body::Held& held, typename Body::State& state) const {
    typename Body::In in[Count];
    typename Body::Shared shared[Count];
    JAXGPU_UNROLL
    for (int i = 0; i < Count; ++i) {
      in[i] = Ins::template read<typename Body::In>(slot(tile, first + i, lane));
      shared[i] = Shareds::template read<typename Body::Shared>(line(tile, first + i));
    }
    JAXGPU_UNROLL
    for (int i = 0; i < Count; ++i) {
      const i64 step = Steps::first(tile) + first + i;
      const auto out = body.step(step, row, first_column + lane, held, in[i], shared[i], state);
      if (stores) Outs::write(slot(tile, first + i, lane), out);
    }
  }

  // The threads of a warp that have no lane of their own repeat another's, and store nothing.
  JAXGPU_INLINE void walk(int walker) const {
    const bool stores = kLanes == kWalkers || walker < kLanes;
    const int lane = stores ? walker : kLanes - 1;
    const auto held = body.hold(row, first_column + lane);
    auto state = body.start(row, first_column + lane);
    barrier();
    JAXGPU_NO_UNROLL
    for (i64 tile = 0; tile < Steps::kCount; ++tile) {
      int step = Steps::overlap(tile);
      JAXGPU_NO_UNROLL
      for (; step + Batch <= kSteps; step += Batch)
        run<Batch>(lane, stores, tile, step, held, state);
      if constexpr (kSteps % Batch || Steps::kOverlap % Batch) {
        JAXGPU_NO_UNROLL
        for (; step < kSteps; ++step) run<1>(lane, stores, tile, step, held, state);
      }
      barrier();
    }
    if (stores) body.finish(row, first_column + lane, state);
  }
};

template <class Steps, class Columns, int Movers, int Batch, bool InByStep, bool OutByStep,
          class Ins, class Outs, class Shareds, class Body>
JAXGPU_INLINE void staged(const Body& body) {
  using Kernel =
      Staged<Steps, Columns, Movers, Batch, InByStep, OutByStep, Ins, Outs, Shareds, Body>;
  if (thread_index() < Kernel::kWalkers) {
    Kernel{body}.walk(thread_index());
  } else {
    Kernel{body}.move(thread_index() - Kernel::kWalkers);
  }
}

}  // namespace jaxgpu::loop
