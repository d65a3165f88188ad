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

// The last square overlaps the one before it, if `Side` does not divide the run.
template <bool Loads, int Side, class T>
void move_by_squares(const Run& run, char* const* chunks, i64 lanes) {
  const i64 count = run.count, offset = run.offset;
  for (i64 lane = 0; lane < lanes; lane += Lanes<T>::kCount) {
    for (i64 next = 0; next < count; next += Side) {
      const i64 i = smaller(next, count - Side);
      JAXGPU_UNROLL
      for (int k = 0; k < Lanes<T>::kCount; k += Side)
        move_square<Loads, Side, T>(run.numbers + i, lane + k, chunks, offset + i * i64(sizeof(T)));
    }
  }
}

template <bool Loads, class T>
JAXGPU_INLINE void move_singly(T* number, char* const* chunks, i64 offset, Range lanes) {
  JAXGPU_UNROLL_4
  for (i64 lane = lanes.begin; lane < lanes.end; ++lane)
    copy<Loads>(number + lane, chunks[lane] + offset, sizeof(T));
}

// A Mover moves the runs of one transfer, whose array stores numbers as wide as a T.
template <bool Loads, class T>
class Mover {
 public:
  explicit Mover(const Transfer& transfer)
      : chunks_(transfer.chunks),
        lanes_(transfer.lanes),
        convert_(Loads ? conversion(transfer.field.stored, transfer.field.held)
                       : conversion(transfer.field.held, transfer.field.stored)) {
    if (transfer.field.numbers > 1) return;
    for (i64 lane = 1; lane <= lanes_; ++lane) {
      if (lane == lanes_ || chunks_[lane] != chunks_[lane - 1] + sizeof(T)) ends_[spans_++] = lane;
      if (spans_ * kLeastSpan > lanes_ + kLeastSpan) {
        spans_ = 0;
        return;
      }
    }
    if (lanes_ < kLeastSpan) spans_ = 0;
  }

  void move(const Run& run) const {
    i64 done = 0;
    if constexpr (sizeof(T) >= 4) {
      constexpr int kCount = Lanes<T>::kCount, kNear = 16 / sizeof(T);
      if (!convert_ && !spans_ && run.count >= kNear) {
        done = lanes_ / kCount * kCount;
        if (run.count >= kCount) {
          move_by_squares<Loads, kCount, T>(run, chunks_, done);
        } else {
          move_by_squares<Loads, kNear, T>(run, chunks_, done);
        }
      }
    }
    if (done == lanes_) return;
    for (i64 i = 0; i < run.count; ++i) {
      T unconverted[kMostTileLanes];
      char* raw = convert_ ? reinterpret_cast<char*>(unconverted) : run.numbers[i];
      if (convert_ && !Loads) convert_(run.numbers[i], raw, lanes_);
      move_number(reinterpret_cast<T*>(raw), run.offset + i * i64(sizeof(T)), done);
      if (convert_ && Loads) convert_(raw, run.numbers[i], lanes_);
    }
  }

 private:
  // A *span* is a range of lanes that are adjacent in the array. Spans are copied whole if they
  // have about this many lanes on average.
  static constexpr i64 kLeastSpan = 8;

  JAXGPU_INLINE void move_number(T* number, i64 offset, i64 first_lane) const {
    if (!spans_) return move_singly<Loads>(number, chunks_, offset, {first_lane, lanes_});
    for (i64 span = 0, lane = 0; span < spans_; lane = ends_[span++])
      copy<Loads>(number + lane, chunks_[lane] + offset, size_t(ends_[span] - lane) * sizeof(T));
  }

  char* const* const chunks_;
  const i64 lanes_;
  const Conversion convert_;
  i64 spans_ = 0;
  i64 ends_[kMostTileLanes / kLeastSpan + 2];
};

// Cuts the transfer into runs, in the order of their addresses.
template <bool Loads, class T>
void move_runs(const Transfer& transfer) {
  const FieldRecord& field = transfer.field;
  const Mover<Loads, T> mover(transfer);
  const i64 number_bytes = bytes_of(field.held) / 4 * transfer.slot_bytes;
  Run run;
  run.count = run.offset = 0;
  for (i64 i = 0; i < transfer.steps; ++i) {
    const i64 step = field.step_stride < 0 ? transfer.steps - 1 - i : i;
    char* number = transfer.rows[step] + field.slot * transfer.slot_bytes;
    for (i64 k = 0; k < field.numbers; ++k, number += number_bytes) {
      const i64 offset = step * field.step_stride + k * i64(sizeof(T));
      if (run.count == Run::kMost || offset != run.offset + run.count * i64(sizeof(T))) {
        mover.move(run);
        run.offset = offset, run.count = 0;
      }
      run.numbers[run.count++] = number;
    }
  }
  mover.move(run);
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

}  // namespace

void load(const Transfer& transfer) { move<true>(transfer); }
void store(const Transfer& transfer) { move<false>(transfer); }

}  // namespace jaxgpu::cpu::scan::tree
