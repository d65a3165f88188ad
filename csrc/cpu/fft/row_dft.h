// This file transforms rows with neighbouring points of one row in the lanes. A tile of whole rows
// is many times the size of a row, and soon outgrows the L1 cache. Here the work on a row takes
// only a few times its own size, and its points are transposed once in place of twice.
//
// The first stage has a radix R of 5 to 8, decimates in frequency, and reads the row as it lies in
// memory. It leaves R shorter DFTs, and transposes them into the lanes of a tile. Bin k of DFT l is
// bin R k + l of the row, so their results are in order without another transpose. A row always
// takes eight lanes, which are several tiles of narrower vectors or half a tile of wider ones.
#pragma once

#include "core/real.h"
#include "cpu/fft/complex_vectors.h"
#include "cpu/fft/stages.h"
#include "cpu/fft/streaming.h"

namespace jaxgpu::cpu::fft {

// This shuffle pattern repeats the first half of a vector, or with a `Half` of 1 the second half.
template <int Half>
struct RepeatHalf {
  static constexpr int source(int i, int count) { return (Half * count + 2 * i % count) / 2; }
};

// RowTables has the starts of the tables that a RowDftRecord names.
template <class T>
struct RowTables {
  const T *twiddles, *stages, *roots;
};

// A RowDft runs one RowDftRecord on a row or two at a time.
template <class T>
class RowDft {
  using V = Lanes<T>;
  static constexpr int kLanes = V::kCount, kTiles = larger(1, kRowLanes / kLanes);
  // A row has this many lanes of a vector.
  static constexpr int kSpan = kRowLanes / kTiles;

 public:
  static constexpr int kRows = larger(1, kLanes / kRowLanes);

  // Returns the number of slots that the rows need, besides the buffers of the stages.
  static i64 slots(const RowDftRecord& record) {
    return kTiles * tile_slots(record) + 2 * kRows * line_slots(record);
  }

  RowDft(const RowDftRecord& record, RowTables<T> tables, V* stage_buffers, V* slots,
         Prefetcher& prefetcher)
      : record_(record),
        tables_(tables),
        positions_(record.count / record.radix),
        stage_buffers_(stage_buffers),
        tiles_(slots),
        prefetcher_(prefetcher) {}

  // Returns whether a result at that place is written in whole cache lines, one after another.
  bool can_stream(const T* destination) const {
    return kCanStream && record_.kind != RowKind::kToHalf && record_.radix == kRowLanes &&
           std::uintptr_t(destination) % kCacheLineBytes == 0;
  }

  // Transforms `count` rows, which is at most kRows. With `streams`, they go past the caches.
  void run(const char* const* sources, T* const* destinations, i64 count, bool streams) const {
    const bool from_half = record_.kind == RowKind::kFromHalf;
    const bool to_half = record_.kind == RowKind::kToHalf;
    // The first stage does not prefetch while the last row's streamed stores are still draining.
    const i64 first_stage_work = streams ? 0 : 2;
    prefetcher_.pace((first_stage_work + record_.stages + from_half + to_half) * kTiles *
                     positions_);
    const T* rows[kRows] = {};
    for (i64 i = 0; i < count; ++i) {
      rows[i] = as_numbers(sources[i], line(i, from_half));
      if (from_half) from_half_spectrum(line(i, 0), rows[i]), rows[i] = line(i, 0);
    }
    const T *const first = rows[0], *const last = rows[count - 1];
    const T scale = T(from_half ? 1 : record_.source_scale);
    switch (record_.radix) {
      case 5: first_stage<5>(first, last, scale, first_stage_work); break;
      case 6: first_stage<6>(first, last, scale, first_stage_work); break;
      case 7: first_stage<7>(first, last, scale, first_stage_work); break;
      default: first_stage<8>(first, last, scale, first_stage_work);
    }
    later_stages();
    for (i64 i = 0; i < count; ++i) {
      if (to_half) {
        interleave<false>(line(0, 0), i, T(0.5));
        to_half_spectrum(destinations[i], line(0, 0));
      } else if (streams) {
        interleave<true>(destinations[i], i, T(record_.destination_scale));
      } else {
        interleave<false>(destinations[i], i, T(record_.destination_scale));
      }
    }
  }

 private:
  static i64 tile_slots(const RowDftRecord& record) {
    return 2 * (record.count / record.radix + 1);
  }
  static i64 line_slots(const RowDftRecord& record) { return 2 * record.count / kLanes + 2; }

  // Returns one of a row's two buffers, each of which has space for a half spectrum.
  T* line(i64 row, i64 which) const {
    return reinterpret_cast<T*>(tiles_ + kTiles * tile_slots(record_) +
                                (2 * row + which) * line_slots(record_));
  }

  // Returns a whole source row as numbers of type T, which it puts in `buffer` if it has to.
  const T* as_numbers(const char* source, T* buffer) const {
    const i64 numbers = 2 * (record_.count + (record_.kind == RowKind::kFromHalf));
    const i64 given = record_.source_numbers, stride = record_.source_stride;
    if (record_.source_type == kTypeOf<T> && given == numbers)
      return reinterpret_cast<const T*>(source);
    with_real_type(record_.source_type, [&](auto number) {
      const auto* from = reinterpret_cast<const decltype(number)*>(source);
      stride == 1 ? widen<1>(buffer, from, given) : widen<2>(buffer, from, given);
    });
    memset(buffer + given * stride, 0, size_t(numbers - given * stride) * sizeof(T));
    return buffer;
  }

  // Converts numbers, and with a `Stride` of 2 puts a zero after each. The compiler vectorises the
  // loop of fixed length.
  template <int Stride, class Number>
  static JAXGPU_NO_INLINE void widen(T* __restrict to, const Number* __restrict from, i64 count) {
    constexpr int kAtOnce = 32;
    const auto one = [&](i64 i) {
      to[i * Stride] = convert<T>(from[i]);
      if constexpr (Stride == 2) to[i * Stride + 1] = 0;
    };
    i64 done = 0;
    for (; done + kAtOnce <= count; done += kAtOnce) {
      for (int i = 0; i < kAtOnce; ++i) one(done + i);
    }
    for (; done < count; ++done) one(done);
  }

  // Fills the tiles. The last butterflies may overlap the ones before them.
  template <int Radix>
  JAXGPU_FLATTEN JAXGPU_NO_INLINE void first_stage(const T* first_row, const T* last_row,
                                                   T source_scale, i64 work) const {
    const i64 numbers = 2 * positions_, tile = tile_slots(record_);
    // An inverse butterfly is a forward one that takes all its points but the first in reverse.
    const i64 stride = record_.sign < 0 ? numbers : -numbers;
    const i64 second = record_.sign < 0 ? numbers : (Radix - 1) * numbers;
    const T* const twiddles = tables_.twiddles;
    V* const tiles = tiles_;
    for (i64 done = 0; done < numbers; done += 2 * kSpan) {
      prefetcher_.fetch(work * kRowLanes);
      const i64 at = smaller(done, numbers - 2 * kSpan);
      const Strided<const T> a(first_row + at + second, stride), b(last_row + at + second, stride);
      const auto get = [&](int r) {
        const T* const low = r ? a[r - 1] : first_row + at;
        const T* const high = r ? b[r - 1] : last_row + at;
        return scaled(separated(load(low, high), load(low + kSpan, high + kSpan)), source_scale);
      };
      V parts[2][kRowLanes];
      JAXGPU_UNROLL
      for (int k = Radix; k < kRowLanes; ++k) parts[0][k] = parts[1][k] = V(0);
      streamed_butterfly<Radix, T>(get, [&](int k, int part, V v) { parts[part][k] = v; });
      JAXGPU_UNROLL
      for (int t = 0; t < kTiles; ++t) {
        V *const re = parts[0] + t * kSpan, *const im = parts[1] + t * kSpan;
        transpose<T, kSpan>(re), transpose<T, kSpan>(im);
        JAXGPU_UNROLL
        for (int l = 0; l < kSpan; ++l) {
          const i64 slot = at + 2 * point_in_lane<T>(l, kSpan);
          const auto point =
              Complex<V>{re[l], im[l]} * load_twiddles(twiddles + slot * kRowLanes + t * kSpan);
          tiles[t * tile + slot] = point.re, tiles[t * tile + slot + 1] = point.im;
        }
      }
    }
  }

  // Loads kSpan numbers for each row.
  static JAXGPU_INLINE V load(const T* first, [[maybe_unused]] const T* second) {
    if constexpr (kRows == 1) {
      return V::load(first);
    } else {
#if defined(__AVX512F__) && !defined(JAXGPU_VECTOR_BYTES)
      const __m512 low = _mm512_castps256_ps512(_mm256_loadu_ps(first));
      return _mm512_insertf32x8(low, _mm256_loadu_ps(second), 1);
#else
      T both[kLanes];
      memcpy(both, first, sizeof both / 2), memcpy(both + kSpan, second, sizeof both / 2);
      return V::load(both);
#endif
    }
  }

  // Loads the twiddles of a position of a tile, which are the same for each row.
  static JAXGPU_INLINE Complex<V> load_twiddles(const T* from) {
    const V first = V::load(from);
    if constexpr (kRows == 1) return in_registers<T>({first, V::load(from + kRowLanes)});
    return {shuffled<RepeatHalf<0>>(first, first), shuffled<RepeatHalf<1>>(first, first)};
  }

  void later_stages() const {
    const auto* radices = reinterpret_cast<const i64*>(&record_ + 1);
    const auto* scales = reinterpret_cast<const double*>(radices + record_.stages);
    for (int t = 0; t < kTiles; ++t) {
      // Swapping the parts of both the input and the result turns a forward DFT into an inverse.
      V* const tile = tiles_ + t * tile_slots(record_);
      const ButterflyPoints<T> points{tile + (record_.sign > 0), -record_.sign, 2, 0};
      cooley_tukey(positions_, radices, scales, record_.stages, tables_.stages, points, points,
                   stage_buffers_, prefetcher_);
    }
  }

  // Writes the bins of one row from the tiles. Each position overwrites the empty lanes of the one
  // before it, and the last position goes through a buffer if it has any.
  template <bool Streams>
  JAXGPU_FLATTEN JAXGPU_NO_INLINE void interleave(T* to, i64 row, T factor) const {
    const i64 numbers = 2 * record_.radix, tile = tile_slots(record_);
    const V scale(factor), *from = tiles_;
    const auto write = [&](T* at) {
      const auto put = [&](V v) {
        Streams ? stream(at, v * scale) : (v * scale).store(at);
        at += kLanes;
      };
      JAXGPU_UNROLL
      for (int t = 0; t < kTiles; ++t) {
        const V re = from[t * tile], im = from[t * tile + 1];
        if (kRows == 1 || row == 0) put(shuffled<Zip<1, kLanes, false>>(re, im));
        if (kRows == 1 || row == 1) put(shuffled<Zip<1, kLanes, true>>(re, im));
      }
    };
    const bool is_full = Streams || record_.radix == kRowLanes;
    for (i64 left = positions_ - !is_full; left > 0; --left, from += 2, to += numbers) write(to);
    if (is_full) return;
    T last[2 * kRowLanes];
    write(last);
    memcpy(to, last, size_t(numbers) * sizeof(T));
  }

  // Does the real-FFT processing of every bin k from 1 to `count - 1`.
  JAXGPU_NO_INLINE void process_pairs(T* to, const T* from, T from_scale, T to_scale) const {
    const i64 half = record_.count / 2 * 2, mirrored = 2 * record_.count - 2;
    const T* const roots = tables_.roots;
    from += 2, to += 2;
    for (i64 done = 0; done < half; done += 2 * kLanes) {
      prefetcher_.fetch(2);
      const i64 at = smaller(done, half - 2 * kLanes), mirror_at = mirrored - 2 * kLanes - at;
      const auto [bin, mirror] = real_fft_pair(
          scaled(load_complex(from + at), from_scale),
          scaled(reversed(load_complex(from + mirror_at)), from_scale), load_complex(roots + at));
      store_complex(to + mirror_at, reversed(scaled(mirror, to_scale)));
      store_complex(to + at, scaled(bin, to_scale));
    }
  }

  // Bin 0 of the pairs' spectrum gives both ends of the half spectrum, which are real.
  void to_half_spectrum(T* to, const T* from) const {
    const T scale = T(record_.destination_scale);
    process_pairs(to, from, 1, scale);
    T* const last = to + 2 * record_.count;
    to[0] = (from[0] + from[1]) * 2 * scale, last[0] = (from[0] - from[1]) * 2 * scale;
    to[1] = last[1] = 0;
  }

  // The imaginary parts of the half spectrum's ends are never used, even if they are NaN.
  void from_half_spectrum(T* to, const T* from) const {
    const T scale = T(record_.source_scale);
    process_pairs(to, from, scale, 1);
    const T first = from[0] * scale, last = from[2 * record_.count] * scale;
    to[0] = first + last, to[1] = first - last;
  }

  const RowDftRecord& record_;
  RowTables<T> tables_;
  // Each lane of the tiles has this many points.
  i64 positions_;
  V *stage_buffers_, *tiles_;
  Prefetcher& prefetcher_;
};

}  // namespace jaxgpu::cpu::fft
