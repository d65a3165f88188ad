// These kernels run a compiled `lax.scan`. One thread walks each lane through all its steps, in
// order, and keeps the lane's state in registers.
//
// jaxgpu/_loop/cuda/source.py generates a Body, whose methods are the phases of one step:
//
//   fetch, prepare     load a step's inputs, and compute from them what needs no state
//   fetch_shared       loads the inputs that all the columns of a row have in common
//   step               advances the state
//   fetch_late, put    load what only the results need, and compute and store those
//
// `hold` computes what is the same at every step, `start` gives the first state, and `finish`
// stores the last. The lanes make up rows and columns, and neighbouring threads take neighbouring
// columns.
#pragma once

#include "cuda/intrinsics.cuh"

namespace jaxgpu::loop {

struct Lane {
  i64 row, column;
  bool exists;
};

// A Domain numbers its lanes row by row, with Pitch numbers for each row.
template <i64 Steps, i64 Rows, i64 Columns, i64 Pitch>
struct Domain {
  static constexpr i64 kSteps = Steps;

  // A lane that does not exist has the coordinates of one that does, so it may load.
  static JAXGPU_INLINE Lane lane(i64 number) {
    const i64 row = Rows == 1 ? 0 : i64(u64(number) / u64(Pitch)), column = number - row * Pitch;
    const bool in_rows = row < Rows, in_columns = column < Columns;
    return {in_rows ? row : Rows - 1, in_columns ? column : Columns - 1, in_rows && in_columns};
  }
};

// In this kernel each thread moves its own data. It fetches the next Batch steps while it runs the
// present ones.
template <class Domain, int Threads, int Batch, class Body>
JAXGPU_INLINE void direct(const Body& body) {
  const Lane lane = Domain::lane(block_index() * Threads + thread_index());
  if (!lane.exists) return;
  constexpr i64 kWhole = Domain::kSteps / Batch * Batch;
  constexpr int kRest = Domain::kSteps % Batch;
  struct Fetched {
    typename Body::Raw raw;
    typename Body::Late late;
  };
  const auto fetch = [&](i64 step) {
    return Fetched{body.fetch(step, lane.row, lane.column),
                   body.fetch_late(step, lane.row, lane.column)};
  };
  Fetched now[Batch], next[Batch];
  JAXGPU_UNROLL
  for (int i = 0; i < Batch; ++i) next[i] = now[i] = fetch(i);
  const auto held = body.hold(lane.row, lane.column);
  auto state = body.start(lane.row, lane.column);
  const auto run = [&](i64 step, const Fetched& fetched) {
    const auto in = body.prepare(step, lane.row, lane.column, held, fetched.raw);
    const auto out = body.step(step, lane.row, lane.column, held, in, {}, state);
    body.put(step, lane.row, lane.column, held, fetched.late, out);
  };
  JAXGPU_NO_UNROLL
  for (i64 first = 0; first < kWhole; first += Batch) {
    JAXGPU_UNROLL
    for (int i = 0; i < Batch; ++i) {
      if (i < kRest || first + Batch < kWhole) next[i] = fetch(first + Batch + i);
    }
    JAXGPU_UNROLL
    for (int i = 0; i < Batch; ++i) {
      run(first + i, now[i]);
      now[i] = next[i];
    }
  }
  JAXGPU_UNROLL
  for (int i = 0; i < kRest; ++i) run(kWhole + i, now[i]);
  body.finish(lane.row, lane.column, state);
}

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

// A Tile is Steps steps of the Lanes lanes of one block, whose Movers threads move its data.
template <int Steps, int Lanes, int Movers>
struct Tile {
  static constexpr int kSteps = Steps, kLanes = Lanes, kMovers = Movers;
  static constexpr int kWalkers = Lanes < kWarpSize ? kWarpSize : Lanes;
  static constexpr int kPoints = (Steps * Lanes + Movers - 1) / Movers;  // A mover has this many.

  // Two tiles take turns in shared memory. The odd pitch spreads one lane's steps over the banks.
  static JAXGPU_INLINE int slot(i64 tile, int step, int lane) {
    return (int(tile & 1) * Steps + step) * (Lanes | 1) + lane;
  }

  static JAXGPU_INLINE void barrier() { barrier_of_warps<kWalkers + Movers>(); }
};

// Calls `visit(point, step, lane, slot)` for each of a mover's points that a tile has. Neighbouring
// movers take neighbouring steps with ByStep, and otherwise neighbouring lanes.
template <class Domain, class Tile, bool ByStep, class Visit>
JAXGPU_INLINE void for_each_point(int mover, i64 tile, const Visit& visit) {
  const i64 first = tile * Tile::kSteps, left = Domain::kSteps - first;
  const int steps = tile < 0 ? 0 : left < Tile::kSteps ? int(left) : Tile::kSteps;
  constexpr int kFast = ByStep ? Tile::kSteps : Tile::kLanes;
  JAXGPU_UNROLL
  for (int point = 0; point < Tile::kPoints; ++point) {
    constexpr bool kIsFixed = Tile::kMovers % kFast == 0;
    const int index = mover + point * Tile::kMovers;
    const int fast = u32(kIsFixed ? mover : index) % kFast;
    const int slow = kIsFixed ? u32(mover) / kFast + point * (Tile::kMovers / kFast)  //
                              : u32(index) / kFast;
    const int step = ByStep ? fast : slow, lane = ByStep ? slow : fast;
    if (step < steps && lane < Tile::kLanes) {
      visit(point, first + step, Domain::lane(block_index() * Tile::kLanes + lane),
            Tile::slot(tile, step, lane));
    }
  }
}

// The staged kernel is a pipeline of specialised warps. *Walkers* do nothing but the steps of their
// lanes. *Movers* run the other phases, in parallel over all the points of a tile, and the two meet
// in shared memory.
//
// One barrier ends each round. In round k the movers fetch tile k + 1, prepare tile k and put tile
// k - 2, while the walkers step through tile k - 1. So the two never use the same slots.
template <class Domain, class Tile, int Batch, bool InByStep, bool OutByStep, class Ins, class Outs,
          class Shareds, class Body>
struct Staged {
  static constexpr i64 kTiles = (Domain::kSteps + Tile::kSteps - 1) / Tile::kSteps;
  const Body& body;

  JAXGPU_INLINE void move(int mover) const {
    typename Body::Raw raw[Tile::kPoints] = {};
    typename Body::Late late[Tile::kPoints] = {};
    typename Body::Shared shared = {};
    const Lane own = Domain::lane(block_index() * Tile::kLanes + u32(mover) % Tile::kLanes);
    const auto held = body.hold(own.row, own.column);
    JAXGPU_NO_UNROLL
    for (i64 k = -1; k <= kTiles + 1; ++k) {
      for_each_point<Domain, Tile, InByStep>(mover, k, [&](int i, i64 step, Lane lane, int slot) {
        const auto its = InByStep ? body.hold(lane.row, lane.column) : held;
        Ins::write(slot, body.prepare(step, lane.row, lane.column, its, raw[i]));
      });
      for_each_point<Domain, Tile, InByStep>(mover, k + 1, [&](int i, i64 step, Lane lane, int) {
        raw[i] = body.fetch(step, lane.row, lane.column);
      });
      if (mover < Tile::kSteps) {
        if (k >= 0 && k < kTiles) Shareds::write(int(k & 1) * Tile::kSteps + mover, shared);
        const i64 step = (k + 1) * Tile::kSteps + mover;
        if (step < Domain::kSteps) shared = body.fetch_shared(step, own.row, 0);
      }
      for_each_point<Domain, Tile, OutByStep>(
          mover, k - 2, [&](int i, i64 step, Lane lane, int slot) {
            if (!lane.exists) return;
            const auto its = OutByStep ? body.hold(lane.row, lane.column) : held;
            const auto out = Outs::template read<typename Body::Out>(slot);
            body.put(step, lane.row, lane.column, its, late[i], out);
          });
      for_each_point<Domain, Tile, OutByStep>(mover, k - 1, [&](int i, i64 step, Lane lane, int) {
        late[i] = body.fetch_late(step, lane.row, lane.column);
      });
      if (k >= 0 && k <= kTiles) Tile::barrier();
    }
  }

  // A batch reads all its slots first, since the compiler would move no read past a write.
  template <int Count>
  JAXGPU_INLINE void run(int walker, Lane lane, i64 tile, int first,
                         const typename Body::Held& held, typename Body::State& state) const {
    typename Body::In in[Count];
    typename Body::Shared shared[Count];
    const int own = u32(walker) % Tile::kLanes;
    JAXGPU_UNROLL
    for (int i = 0; i < Count; ++i) {
      in[i] = Ins::template read<typename Body::In>(Tile::slot(tile, first + i, own));
      shared[i] =
          Shareds::template read<typename Body::Shared>(int(tile & 1) * Tile::kSteps + first + i);
    }
    JAXGPU_UNROLL
    for (int i = 0; i < Count; ++i) {
      const i64 step = tile * Tile::kSteps + first + i;
      const auto out = body.step(step, lane.row, lane.column, held, in[i], shared[i], state);
      if (Tile::kLanes == Tile::kWalkers || walker == own) {
        Outs::write(Tile::slot(tile, first + i, own), out);
      }
    }
  }

  // Where a warp has more threads than the tile has lanes, the others repeat those and store
  // nothing.
  JAXGPU_INLINE void walk(int walker) const {
    const Lane lane = Domain::lane(block_index() * Tile::kLanes + u32(walker) % Tile::kLanes);
    const auto held = body.hold(lane.row, lane.column);
    auto state = body.start(lane.row, lane.column);
    Tile::barrier();
    JAXGPU_NO_UNROLL
    for (i64 tile = 0; tile < kTiles; ++tile) {
      const int steps =
          tile + 1 < kTiles ? Tile::kSteps : int(Domain::kSteps - (kTiles - 1) * Tile::kSteps);
      int step = 0;
      JAXGPU_NO_UNROLL
      for (; step + Batch <= steps; step += Batch)
        run<Batch>(walker, lane, tile, step, held, state);
      if constexpr (Domain::kSteps % Batch || Tile::kSteps % Batch) {
        JAXGPU_NO_UNROLL
        for (; step < steps; ++step) run<1>(walker, lane, tile, step, held, state);
      }
      Tile::barrier();
    }
    if (lane.exists && walker < Tile::kLanes) body.finish(lane.row, lane.column, state);
  }
};

template <class Domain, class Tile, int Batch, bool InByStep, bool OutByStep, class Ins, class Outs,
          class Shareds, class Body>
JAXGPU_INLINE void staged(const Body& body) {
  const Staged<Domain, Tile, Batch, InByStep, OutByStep, Ins, Outs, Shareds, Body> kernel = {body};
  if (thread_index() < Tile::kWalkers) {
    kernel.walk(thread_index());
  } else {
    kernel.move(thread_index() - Tile::kWalkers);
  }
}

}  // namespace jaxgpu::loop
