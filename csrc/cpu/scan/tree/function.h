// This file applies a compiled function to the rows of a tile.
//
// Rows that fill a batch are read and written where they are. Narrower rows are *staged*: those of
// several calls are copied side by side into one batch, so that short scans of few lines still use
// whole vectors.
#pragma once

#include "cpu/lanes.h"
#include "cpu/scan/format.h"
#include "cpu/scan/tree/instructions.h"
#include "cpu/scan/tree/transfers.h"

namespace jaxgpu::cpu::scan::tree {

// An Arena hands out parts of a task's scratch memory. Without memory, it only counts the bytes.
class Arena {
 public:
  explicit Arena(void* memory) : start_(reinterpret_cast<std::uintptr_t>(memory)) {}

  template <class T>
  T* take(i64 count) {
    const std::uintptr_t address = start_ + used_;
    used_ += (size_t(count) * sizeof(T) + 63) / 64 * 64;
    return reinterpret_cast<T*>(address);
  }
  size_t used() const { return used_; }

 private:
  std::uintptr_t start_;
  size_t used_ = 0;
};

// Returns how far apart the slots of a row are. A gap keeps long slots in different cache sets.
constexpr i64 slot_bytes(i64 lanes) { return 4 * lanes + (lanes >= 128 ? 64 : 0); }

// Calls `visit(slot, bytes)` for each number of a row, with a constant for the bytes of a lane.
template <class Visit>
JAXGPU_INLINE void for_each_number(const RowLayout& layout, Visit visit) {
  const i64 wide = 2 * layout.wide, slots = layout.slots();
  for (i64 slot = 0; slot < wide; slot += 2) visit(slot, std::integral_constant<i64, 8>{});
  for (i64 slot = wide; slot < slots; ++slot) visit(slot, std::integral_constant<i64, 4>{});
}

// Rows at a constant distance in a list serve one frame in consecutive calls.
struct RowList {
  char* const* rows;
  i64 stride;

  char* operator[](i64 call) const { return rows[call * stride]; }
};

// Calls has a RowList for each frame that a function uses, from kEarlier on.
struct Calls {
  i64 count;
  RowList frames[kEarlierCotangent];

  RowList& operator[](u32 frame) { return frames[frame - kEarlier]; }
  const RowList& operator[](u32 frame) const { return frames[frame - kEarlier]; }
};

struct Code {
  const FunctionRecord& record;
  const u32* words;
};

class CompiledFunction {
 public:
  CompiledFunction(Code code, const Header& header, const Pass& pass, bool is_pullback,
                   Arena& arena)
      : code_(code),
        header_(header),
        lanes_(pass.lanes),
        most_calls_(pass.batch / pass.lanes),
        last_frame_(is_pullback ? kEarlierCotangent : kResult),
        batch_{{}, slot_bytes(pass.batch), pass.batch, code.words + code.record.words} {
    batch_.frames[kTemporaries] = arena.take<char>(code.record.slots * batch_.slot_bytes);
    if (most_calls_ == 1) return;
    for (u32 frame = kEarlier; frame <= last_frame_; ++frame)
      batch_.frames[frame] = arena.take<char>(layout(frame).slots() * batch_.slot_bytes);
  }

  void write_constants() const {
    Batch setup = batch_;
    setup.end = code_.words + code_.record.setup_words;
    execute(code_.words, setup);
  }

  bool is_staged() const { return most_calls_ > 1; }

  // Makes one of the calls on its own rows, of which only the first `lanes` lanes matter.
  JAXGPU_INLINE void call_one(const Calls& calls, i64 i, i64 lanes) {
    for (u32 frame = kEarlier; frame <= last_frame_; ++frame)
      batch_.frames[frame] = calls[frame][i];
    run(lanes);
  }

  // Makes all the calls, which may write over their own operands.
  void call_staged(const Calls& calls) {
    switch (lanes_) {
      case 1: return call_in_batches<1>(calls);
      case 2: return call_in_batches<2>(calls);
      case 4: return call_in_batches<4>(calls);
      case 8: return call_in_batches<8>(calls);
      default: return call_in_batches<kMostLanes>(calls);
    }
  }

 private:
  const RowLayout& layout(u32 frame) const {
    return last_frame_ != kResult && frame >= kResult ? header_.cotangent : header_.state;
  }

  template <i64 Lanes>
  void call_in_batches(const Calls& calls) {
    for (i64 first = 0; first < calls.count; first += most_calls_) {
      const Range batch{first, smaller(first + most_calls_, calls.count)};
      for (u32 frame = kEarlier; frame <= last_frame_; ++frame) {
        if (frame != kResult) stage<true, Lanes>(frame, calls[frame], batch);
      }
      run((batch.end - first) * Lanes);
      stage<false, Lanes>(kResult, calls[kResult], batch);
      if (last_frame_ != kResult) stage<false, Lanes>(last_frame_, calls[last_frame_], batch);
    }
  }

  // Copies the rows of some calls into a frame of the batch, or back out of it.
  template <bool Inward, i64 Lanes>
  JAXGPU_INLINE void stage(u32 frame, RowList rows, Range calls) const {
    const RowLayout& numbers = layout(frame);
    char* const batch = batch_.frames[frame];
    stage_numbers<Inward, Lanes, 2>(batch, rows, calls, 0, numbers.wide);
    stage_numbers<Inward, Lanes, 1>(batch, rows, calls, 2 * numbers.wide, numbers.narrow);
  }

  // Stages `count` numbers from `slot` on, each of which takes `Width` slots.
  template <bool Inward, i64 Lanes, i64 Width>
  JAXGPU_INLINE void stage_numbers(char* batch, RowList rows, Range calls, i64 slot,
                                   i64 count) const {
    constexpr i64 kBytes = Width * slot_bytes(Lanes);
    const i64 n = calls.end - calls.begin, stride = Width * batch_.slot_bytes;
    const i64 offset = slot * slot_bytes(Lanes);
    batch += slot * batch_.slot_bytes;
    if (kBytes <= 8 && n * kBytes >= kVectorBytes && count * kBytes >= 16) {
      char* listed[kMostTileLanes];
      for (i64 i = 0; i < n; ++i) listed[i] = rows[calls.begin + i];
      const Matrix matrix{listed, n, offset, count, kBytes, batch, stride};
      return Inward ? load(matrix) : store(matrix);
    }
    for (i64 i = 0; i < n && count > 0; ++i) {
      char *own = rows[calls.begin + i] + offset, *staged = batch + i * kBytes;
      JAXGPU_UNROLL_4
      for (i64 k = 0; k < count; ++k, own += kBytes, staged += stride)
        memcpy(Inward ? staged : own, Inward ? own : staged, size_t(kBytes));
    }
  }

  void run(i64 lanes) {
    batch_.lanes = lanes;
    execute(code_.words + code_.record.setup_words, batch_);
  }

  const Code code_;
  const Header& header_;
  const i64 lanes_, most_calls_;
  const u32 last_frame_;
  Batch batch_;
};

}  // namespace jaxgpu::cpu::scan::tree
