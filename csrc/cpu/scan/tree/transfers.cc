#include "cpu/scan/tree/transfers.h"

#include "cpu/lanes.h"
#include "cpu/scan/conversions.h"

namespace jaxgpu::cpu::scan::tree {
namespace {

// A Run is a range of numbers that are adjacent in the array, in each lane's chunk.
struct Run {
  static constexpr i64 kMost = 256;

  // The run starts this many bytes after the first step of a chunk.
  i64 offset;
  i64 count;
  // Each number has its lanes at one of these addresses in the tile.
  char* numbers[kMost];
};

template <bool Loads>
JAXGPU_INLINE void copy(void* in_tile, void* in_array, size_t bytes) {
  memcpy(Loads ? in_tile : in_array, Loads ? in_array : in_tile, bytes);
}

// Transposes two or four vectors that are shorter than a register.
template <class V, int Side>
JAXGPU_INLINE void transpose_short(V (&rows)[Side]) {
  constexpr auto kLanes = std::make_integer_sequence<int, Side>{};
  JAXGPU_UNROLL
  for (int round = 0; round < Side / 2; ++round) {
    V next[Side];
    JAXGPU_UNROLL
    for (int i = 0; i < Side / 2; ++i) {
      next[2 * i] = shuffled<Zip<1, Side, false>>(rows[i], rows[i + Side / 2], kLanes);
      next[2 * i + 1] = shuffled<Zip<1, Side, true>>(rows[i], rows[i + Side / 2], kLanes);
    }
    JAXGPU_UNROLL
    for (int i = 0; i < Side; ++i) rows[i] = next[i];
  }
}

// Moves a square of `Side` numbers and lanes, which is transposed in registers.
template <bool Loads, int Side, class T>
JAXGPU_INLINE void move_square(char* const* numbers, i64 lane, char* const* chunks, i64 offset) {
  constexpr int kBytes = Side * int(sizeof(T));
  const auto in_tile = [&](int i) { return numbers[i] + lane * i64(sizeof(T)); };
  const auto in_array = [&](int i) { return chunks[lane + i] + offset; };
  std::conditional_t<kBytes == kVectorBytes, Lanes<T>, Vector<T, kBytes>> vectors[Side];
  JAXGPU_UNROLL
  for (int i = 0; i < Side; ++i) memcpy(&vectors[i], Loads ? in_array(i) : in_tile(i), kBytes);
  if constexpr (kBytes == kVectorBytes) {
    transpose(vectors);
  } else {
    transpose_short(vectors);
  }
  JAXGPU_UNROLL
  for (int i = 0; i < Side; ++i) memcpy(Loads ? in_tile(i) : in_array(i), &vectors[i], kBytes);
}

// The last squares overlap those before them, if they do not divide the run or the lanes.
template <bool Loads, int Side, class T>
void move_by_squares(const Run& run, char* const* chunks, i64 lanes) {
  const i64 count = run.count, offset = run.offset;
  for (i64 next_lane = 0; next_lane < lanes; next_lane += Lanes<T>::kCount) {
    const i64 lane = smaller(next_lane, lanes - Lanes<T>::kCount);
    for (i64 next = 0; next < count; next += Side) {
      const i64 i = smaller(next, count - Side);
      JAXGPU_UNROLL
      for (int k = 0; k < Lanes<T>::kCount; k += Side)
        move_square<Loads, Side, T>(run.numbers + i, lane + k, chunks, offset + i * i64(sizeof(T)));
    }
  }
}

// Moves a span of at least a vector of lanes, whose runs of `Count` numbers follow one another with
// no gap. Each round of shuffles separates the even numbers from the odd ones, or joins them again.
template <bool Loads, int Count, class T>
void move_interleaved(char* const* numbers, i64 first_lane, char* array, i64 lanes) {
  constexpr int kCount = Lanes<T>::kCount, kHalf = Count / 2;
  for (i64 next = 0; next < lanes; next += kCount) {
    const i64 lane = smaller(next, lanes - kCount);
    const auto in_tile = [&](int i) {
      return reinterpret_cast<T*>(numbers[i]) + first_lane + lane;
    };
    const auto in_array = [&](int i) {
      return reinterpret_cast<T*>(array) + lane * Count + i * kCount;
    };
    Lanes<T> v[Count], old[Count];
    JAXGPU_UNROLL
    for (int i = 0; i < Count; ++i) v[i] = Lanes<T>::load(Loads ? in_array(i) : in_tile(i));
    JAXGPU_UNROLL
    for (int round = 0; round < __builtin_ctz(Count); ++round) {
      JAXGPU_UNROLL
      for (int i = 0; i < Count; ++i) old[i] = v[i];
      JAXGPU_UNROLL
      for (int i = 0; i < kHalf; ++i) {
        if constexpr (Loads) {
          v[i] = shuffled<Unzip<0>>(old[2 * i], old[2 * i + 1]);
          v[i + kHalf] = shuffled<Unzip<1>>(old[2 * i], old[2 * i + 1]);
        } else {
          v[2 * i] = shuffled<Zip<1, kCount, false>>(old[i], old[i + kHalf]);
          v[2 * i + 1] = shuffled<Zip<1, kCount, true>>(old[i], old[i + kHalf]);
        }
      }
    }
    JAXGPU_UNROLL
    for (int i = 0; i < Count; ++i) v[i].store(Loads ? in_tile(i) : in_array(i));
  }
}

// A Mover moves the runs of one transfer, whose array stores numbers as wide as a T.
template <bool Loads, class T>
class Mover {
 public:
  explicit Mover(const Transfer& transfer)
      : transfer_(transfer),
        has_long_spans_(transfer.lanes >= kLeastSpan * transfer.span_count),
        convert_(Loads ? conversion(transfer.field.stored, transfer.field.held)
                       : conversion(transfer.field.held, transfer.field.stored)) {}

  void move(const Run& run) {
    if constexpr (sizeof(T) >= 4) {
      if (!convert_) return move_unconverted(run);
    }
    T stored[kMostTileLanes];
    char* const raw = reinterpret_cast<char*>(stored);
    for (i64 i = 0; i < run.count; ++i) {
      if (!Loads) convert_(run.numbers[i], raw, transfer_.lanes);
      move_number(raw, run.offset + i * kBytes);
      if (Loads) convert_(raw, run.numbers[i], transfer_.lanes);
    }
  }

 private:
  static constexpr i64 kBytes = sizeof(T);
  // Spans are moved one by one only if they have this many lanes on average.
  static constexpr i64 kLeastSpan = 8;

  void move_unconverted(const Run& run) {
    constexpr int kCount = Lanes<T>::kCount, kNear = 16 / kBytes;
    if (has_long_spans_ && transfer_.lane_stride == run.count * kBytes) {
      if (run.count == 1) return move_dense<1>(run);
      if (run.count == 2) return move_dense<2>(run);
      if (run.count == 4) return move_dense<4>(run);
    }
    const i64 lanes = transfer_.lanes;
    if (lanes >= kCount && run.count >= kCount)
      return move_by_squares<Loads, kCount, T>(run, chunks(), lanes);
    if (lanes >= kCount && run.count >= kNear)
      return move_by_squares<Loads, kNear, T>(run, chunks(), lanes);
    for (i64 i = 0; i < run.count; ++i) move_number(run.numbers[i], run.offset + i * kBytes);
  }

  template <int Count>
  void move_dense(const Run& run) const {
    for_each_span(run.offset, [&](char* array, i64 first, i64 lanes) {
      if (lanes >= Lanes<T>::kCount)
        return move_interleaved<Loads, Count, T>(run.numbers, first, array, lanes);
      for (i64 i = 0; i < lanes * Count; ++i)
        copy<Loads>(run.numbers[i % Count] + (first + i / Count) * kBytes, array + i * kBytes,
                    kBytes);
    });
  }

  JAXGPU_INLINE void move_number(char* number, i64 offset) {
    if (sizeof(T) < 4 && has_long_spans_ && transfer_.lane_stride == kBytes) {
      return for_each_span(offset, [&](char* array, i64 first, i64 lanes) {
        copy<Loads>(number + first * kBytes, array, size_t(lanes * kBytes));
      });
    }
    char* const* const starts = chunks();
    const i64 lanes = transfer_.lanes;
    JAXGPU_UNROLL_4
    for (i64 lane = 0; lane < lanes; ++lane)
      copy<Loads>(number + lane * kBytes, starts[lane] + offset, kBytes);
  }

  template <class Visit>
  JAXGPU_INLINE void for_each_span(i64 offset, Visit visit) const {
    const Span* span = transfer_.spans;
    for (i64 lane = 0; lane < transfer_.lanes; lane += span++->lanes)
      visit(reinterpret_cast<char*>(span->address + u64(offset)), lane, span->lanes);
  }

  // Returns the address of each lane's chunk. These are listed only when they are first needed.
  JAXGPU_INLINE char* const* chunks() {
    if (!has_chunks_) list_chunks();
    return chunks_;
  }

  void list_chunks() {
    const i64 stride = transfer_.lane_stride;
    for_each_span(0, [&](char* array, i64 first, i64 lanes) {
      for (i64 i = 0; i < lanes; ++i) chunks_[first + i] = array + i * stride;
    });
    has_chunks_ = true;
  }

  const Transfer& transfer_;
  const bool has_long_spans_;
  const Conversion convert_;
  bool has_chunks_ = false;
  char* chunks_[kMostTileLanes];
};

// Cuts the transfer into runs, in the order of their addresses.
template <bool Loads, class T>
void move_runs(const Transfer& transfer) {
  const FieldRecord& field = transfer.field;
  Mover<Loads, T> mover(transfer);
  const i64 number_bytes = bytes_of(field.held) / 4 * transfer.slot_bytes;
  Run run;
  run.offset = run.count = 0;
  i64 next = 0;
  for (i64 i = 0; i < transfer.steps; ++i) {
    const i64 step = field.step_stride < 0 ? transfer.steps - 1 - i : i;
    char* number = transfer.rows[step] + field.slot * transfer.slot_bytes;
    for (i64 k = 0; k < field.numbers; ++k, number += number_bytes) {
      const i64 offset = step * field.step_stride + k * i64(sizeof(T));
      if (run.count == Run::kMost || (run.count > 0 && offset != next)) {
        mover.move(run);
        run.count = 0;
      }
      if (run.count == 0) run.offset = offset;
      next = offset + i64(sizeof(T));
      run.numbers[run.count++] = number;
    }
  }
  if (run.count > 0) mover.move(run);
}

template <bool Loads>
void move(const Transfer& transfer) {
  switch (bytes_of(transfer.field.stored)) {
    case 1: return move_runs<Loads, u8>(transfer);
    case 2: return move_runs<Loads, u16>(transfer);
    case 4: return move_runs<Loads, float>(transfer);
    default: return move_runs<Loads, double>(transfer);
  }
}

template <bool Loads, class T>
void move_matrix(const Matrix& matrix) {
  constexpr int kCount = Lanes<T>::kCount, kNear = 16 / int(sizeof(T));
  Run run;
  for (i64 done = 0; done < matrix.numbers; done += Run::kMost) {
    run.count = smaller(Run::kMost, matrix.numbers);
    const i64 first = smaller(done, matrix.numbers - run.count);
    run.offset = matrix.offset + first * i64(sizeof(T));
    for (i64 i = 0; i < run.count; ++i) run.numbers[i] = matrix.batch + (first + i) * matrix.stride;
    if (run.count >= kCount) {
      move_by_squares<Loads, kCount, T>(run, matrix.rows, matrix.row_count);
    } else {
      move_by_squares<Loads, kNear, T>(run, matrix.rows, matrix.row_count);
    }
  }
}

}  // namespace

void load(const Matrix& matrix) {
  matrix.bytes == 4 ? move_matrix<true, float>(matrix) : move_matrix<true, double>(matrix);
}
void store(const Matrix& matrix) {
  matrix.bytes == 4 ? move_matrix<false, float>(matrix) : move_matrix<false, double>(matrix);
}

void load(const Transfer& transfer) { move<true>(transfer); }
void store(const Transfer& transfer) { move<false>(transfer); }

}  // namespace jaxgpu::cpu::scan::tree
