// This is the Stockham autosort FFT, on points that threads hold in registers.
//
// A block transforms kLines lines of kLength points, with kThreads threads on each line. A stage of
// radix R has kLength / R butterflies for each line. Butterfly b takes points b + r * kLength / R,
// and thread t does butterflies t, t + kThreads, and so on. Neighbouring threads therefore hold
// neighbouring points before the first stage and after the last, and nothing is bit-reversed.
// Between stages the points pass through shared memory, where a line starts every Pitch elements.
//
// Such an exchange is a write, a barrier and a read. It needs another barrier before it, unless
// shared memory is still untouched. Every thread of the block reaches every barrier.
#pragma once

#include "cuda/fft/butterflies.cuh"
#include "cuda/intrinsics.cuh"

namespace jaxgpu::fft {

// A ThreadOrder says what neighbouring threads hold.
enum class ThreadOrder {
  kAlong,   // They hold neighbouring points of one line.
  kAcross,  // They hold the same point of neighbouring lines.
};

// These coordinates are a thread's line within the block, and its number among that line's threads.
struct LineCoordinates {
  int line, thread;
};

// A Tile says how a block lays its lines over its threads. The block has more than Threads * Lines
// threads only if another tile of its kernel needs them, and the others are then not active.
template <class T, int Length, int Threads, int Lines, int Block, int Points, int Pitch,
          ThreadOrder Load, ThreadOrder Store>
struct Tile {
  using Value = Complex<T>;
  static constexpr int kLength = Length, kThreads = Threads, kLines = Lines;
  static constexpr int kPoints = Points;  // No thread holds more in any stage.
  static constexpr ThreadOrder kLoad = Load, kStore = Store;

  static JAXGPU_INLINE bool is_active() {
    return Block == Threads * Lines || thread_index() < Threads * Lines;
  }
  // For an active thread, the last remainder in each case changes nothing. It shows the compiler
  // the range of the value, so that the compiler can fold the adapters' tests.
  static JAXGPU_INLINE LineCoordinates coordinates(ThreadOrder order, int thread) {
    const u32 index = u32(thread);
    if (order == ThreadOrder::kAlong) return {int(index / Threads % Lines), int(index % Threads)};
    return {int(index % Lines), int(index / Lines % Threads)};
  }
  static JAXGPU_INLINE Value* shared_line(int line) {
    return shared_memory<Value>() + line * Pitch;
  }
};

// A Stage is one round of butterflies over a line. Span is the product of the earlier radices. The
// stage's output has Pad spare elements after every Span * Radix in shared memory, against bank
// conflicts. Its twiddles start at TableOffset. It divides its inputs by 2^Shift, for the reasons
// in jaxgpu/_fft/scaling.py.
template <int Radix, int Span, int Pad, int TableOffset, int Shift>
struct Stage {
  static constexpr int kRadix = Radix, kSpan = Span, kPad = Pad, kTableOffset = TableOffset;
  static constexpr double kScale = 1.0 / double(u64(1) << Shift);
};

template <class First, class... Rest>
struct Stages {
  using Front = First;
  using Last = typename Stages<Rest...>::Last;
  static constexpr double kScale = First::kScale * Stages<Rest...>::kScale;
};
template <class Only>
struct Stages<Only> {
  using Front = Only;
  using Last = Only;
  static constexpr double kScale = Only::kScale;
};

// A thread does one butterfly of a stage in each round, except perhaps in the last round.
template <class Tile, class Stage>
struct ThreadButterflies {
  static constexpr int kRadix = Stage::kRadix;
  static constexpr int kButterflies = Tile::kLength / kRadix;
  static constexpr int kRounds = (kButterflies + Tile::kThreads - 1) / Tile::kThreads;
  static_assert(kRounds * kRadix <= Tile::kPoints);

  static JAXGPU_INLINE int butterfly(LineCoordinates mine, int round) {
    return mine.thread + round * Tile::kThreads;
  }
  static JAXGPU_INLINE bool busy(LineCoordinates mine, int round) {
    const bool full = (round + 1) * Tile::kThreads <= kButterflies;
    return Tile::is_active() && (full || butterfly(mine, round) < kButterflies);
  }
};

template <class Tile, class Stage, class Value>
JAXGPU_INLINE void run_butterflies(Value* v, const Value* twiddles, LineCoordinates mine) {
  using Butterflies = ThreadButterflies<Tile, Stage>;
  JAXGPU_UNROLL
  for (int round = 0; round < Butterflies::kRounds; ++round) {
    if (!Butterflies::busy(mine, round)) continue;
    const u32 column = u32(Butterflies::butterfly(mine, round)) % Stage::kSpan;
    stage_butterfly<Stage>(v + round * Butterflies::kRadix,
                           twiddles + Stage::kTableOffset + column);
  }
}

// Writes a stage's results to shared memory, in the order in which the next stage reads them.
template <class Tile, class Stage, class Value>
JAXGPU_INLINE void scatter(const Value* v, LineCoordinates mine) {
  using Butterflies = ThreadButterflies<Tile, Stage>;
  constexpr int kGroup = Stage::kSpan * Stage::kRadix + Stage::kPad;
  JAXGPU_UNROLL
  for (int round = 0; round < Butterflies::kRounds; ++round) {
    if (!Butterflies::busy(mine, round)) continue;
    const u32 b = u32(Butterflies::butterfly(mine, round));
    Value* first = Tile::shared_line(mine.line) + b / Stage::kSpan * kGroup + b % Stage::kSpan;
    JAXGPU_UNROLL
    for (int r = 0; r < Butterflies::kRadix; ++r)
      first[r * Stage::kSpan] = v[round * Butterflies::kRadix + r];
  }
}

// Reads a stage's inputs from shared memory, where Pad spare elements follow every Span.
template <class Tile, class Stage, int Pad, class Value>
JAXGPU_INLINE void gather(Value* v, LineCoordinates mine) {
  using Butterflies = ThreadButterflies<Tile, Stage>;
  constexpr int kStride =
      Butterflies::kButterflies + Butterflies::kButterflies / Stage::kSpan * Pad;
  JAXGPU_UNROLL
  for (int round = 0; round < Butterflies::kRounds; ++round) {
    if (!Butterflies::busy(mine, round)) continue;
    const u32 b = u32(Butterflies::butterfly(mine, round));
    const Value* first = Tile::shared_line(mine.line) + b + b / Stage::kSpan * Pad;
    JAXGPU_UNROLL
    for (int r = 0; r < Butterflies::kRadix; ++r)
      v[round * Butterflies::kRadix + r] = first[r * kStride];
  }
}

// Runs all the stages. The thread has the coordinates `from` in the first and `to` in the others,
// so an exchange can transpose the tile at no cost.
template <class Tile, bool SharedInUse, class First, class... Rest, class Value>
JAXGPU_INLINE void run_stages(Stages<First, Rest...>, Value* v, const Value* twiddles,
                              LineCoordinates from, [[maybe_unused]] LineCoordinates to) {
  run_butterflies<Tile, First>(v, twiddles, from);
  if constexpr (sizeof...(Rest) > 0) {
    if constexpr (SharedInUse) block_barrier();
    scatter<Tile, First>(v, from);
    block_barrier();
    gather<Tile, typename Stages<Rest...>::Front, First::kPad>(v, to);
    run_stages<Tile, true>(Stages<Rest...>{}, v, twiddles, to, to);
  }
}

}  // namespace jaxgpu::fft
