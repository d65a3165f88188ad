// This file copies a tile between a signal and scratch memory, where its numbers are doubles and
// each vector holds one step of neighbouring channels.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "cpu/bytecode.h"
#include "cpu/lanes.h"

namespace jaxgpu::cpu::scan::filter {

using Doubles = Lanes<double>;

// A Tile says where some steps of a strip lie, in a signal and in scratch memory.
struct Tile {
  // The signal is real numbers in the shape (outer, length, width).
  i64 length, width;
  Range channels, steps;
  // In scratch memory a vector has `lanes` channels. Its steps are consecutive, and those of the
  // next vector start `pitch` numbers later.
  i64 lanes, pitch;
  // The next tile probably starts this many numbers later in the signal, or earlier if negative.
  i64 ahead;
};

JAXGPU_INLINE Doubles widened(const double* from) { return Doubles::load(from); }
JAXGPU_INLINE void narrow(Doubles x, double* to) { x.store(to); }

// GCC would convert each half of a portable vector separately.
JAXGPU_INLINE Doubles widened(const float* from) {
#if defined(__AVX512F__) && !defined(JAXGPU_VECTOR_BYTES)
  return _mm512_maskz_cvtps_pd(0xff, _mm256_loadu_ps(from));
#elif defined(__AVX2__) && !defined(JAXGPU_VECTOR_BYTES)
  return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
  Vector<float, kVectorBytes / 2> x;
  memcpy(&x, from, sizeof x);
  return __builtin_convertvector(x, Vector<double>);
#endif
}

JAXGPU_INLINE void narrow(Doubles x, float* to) {
  const auto rounded = __builtin_convertvector(x.v, Vector<float, kVectorBytes / 2>);
  memcpy(to, &rounded, sizeof rounded);
}

// A Transfer copies a tile from a signal of `Real` numbers or, if it `Stores`, to the signal.
template <class Real, bool Stores>
class Transfer {
  static constexpr int kLanes = Doubles::kCount;

 public:
  static void run(const Tile& tile, void* signal, double* scratch) {
    const i64 width = tile.width, steps = tile.steps.end - tile.steps.begin;
    const auto start = [&](i64 channel) {
      const i64 row = channel / width * tile.length + tile.steps.begin;
      return static_cast<Real*>(signal) + row * width + channel % width;
    };
    for (i64 channel = tile.channels.begin; channel < tile.channels.end;) {
      const i64 left = tile.channels.end - channel, count = smaller(left, tile.lanes);
      i64 vectors = 0, done = 0;
      if (tile.lanes == kLanes) {
        vectors = smaller(left, width - channel % width) / kLanes;
        if (vectors > 0) {
          move_rows(tile, start(channel), scratch, vectors);
          done = steps;
        } else if (channel % width == 0 && count % width == 0) {
          done = move_transposed<1>(tile, start(channel), scratch, count / width);
        }
      }
      for (i64 lane = 0; lane < count && done < steps; ++lane) {
        move_channel(start(channel + lane) + done * width, width,
                     scratch + done * tile.lanes + lane, tile.lanes, steps - done);
      }
      vectors = larger<i64>(vectors, 1);
      channel += vectors * tile.lanes, scratch += vectors * tile.pitch;
    }
  }

 private:
  // The address may lie outside the signal, since a prefetch never faults.
  static JAXGPU_INLINE void prefetch(const Real* at, i64 offset) {
    const auto address = reinterpret_cast<std::uintptr_t>(at) + u64(offset) * sizeof(Real);
    __builtin_prefetch(reinterpret_cast<const void*>(address), Stores, 2);
  }

  // Moves whole vectors whose channels are neighbours in the signal.
  static void move_rows(const Tile& tile, Real* at, double* scratch, i64 vectors) {
    const i64 width = tile.width, pitch = tile.pitch, ahead = tile.ahead;
    for (i64 n = tile.steps.end - tile.steps.begin; n > 0; --n, at += width, scratch += kLanes) {
      for (i64 v = 0; v < vectors; ++v) {
        prefetch(at + v * kLanes, ahead);
        if constexpr (Stores) {
          narrow(Doubles::load(scratch + v * pitch), at + v * kLanes);
        } else {
          widened(at + v * kLanes).store(scratch + v * pitch);
        }
      }
    }
  }

  // Moves one vector that has all the channels of `count` outer indices, if the signal's width is a
  // power of two from `Width` up. Returns how many steps it has moved.
  template <int Width>
  static i64 move_transposed(const Tile& tile, Real* at, double* scratch, i64 count) {
    if constexpr (Width >= kLanes) {
      return 0;
    } else {
      if (tile.width != Width) return move_transposed<2 * Width>(tile, at, scratch, count);
      constexpr int kSide = kLanes / Width;
      const i64 steps = (tile.steps.end - tile.steps.begin) / kSide * kSide;
      const i64 ahead = tile.ahead;
      // Spare lanes stand for the last row. They are stored first, so the true row replaces them.
      Real* rows[kSide];
      JAXGPU_UNROLL
      for (int i = 0; i < kSide; ++i)
        rows[i] = at + smaller<i64>(i, count - 1) * tile.length * Width;
      for (i64 n = 0; n < steps; n += kSide) {
        Doubles square[kLanes];
        JAXGPU_UNROLL
        for (int i = 0; i < kSide; ++i) {
          prefetch(rows[i] + n * Width, ahead);
          square[i * Width] =
              Stores ? Doubles::load(scratch + (n + i) * kLanes) : widened(rows[i] + n * Width);
        }
        if constexpr (Width == 1) {
          transpose(square);
        } else {
          transpose_squares<kLanes, Width>(square);
        }
        JAXGPU_UNROLL
        for (int i = kSide - 1; i >= 0; --i) {
          if constexpr (Stores) {
            narrow(square[i * Width], rows[i] + n * Width);
          } else {
            square[i * Width].store(scratch + (n + i) * kLanes);
          }
        }
      }
      return steps;
    }
  }

  static void move_channel(Real* at, i64 width, double* scratch, i64 lanes, i64 steps) {
#pragma GCC unroll 4
    for (i64 n = 0; n < steps; ++n) {
      if constexpr (Stores) {
        at[n * width] = Real(scratch[n * lanes]);
      } else {
        scratch[n * lanes] = at[n * width];
      }
    }
  }
};

}  // namespace jaxgpu::cpu::scan::filter
