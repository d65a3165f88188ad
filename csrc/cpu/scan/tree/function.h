// This file applies a compiled function to the rows of a tile.
//
// Rows that fill a batch are read and written where they are. Narrower rows are *staged*: those of
// several calls are copied side by side into one batch, so that short scans of few lines still use
// whole vectors.
#pragma once

#include "cpu/scan/format.h"
#include "cpu/scan/tree/instructions.h"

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

// A Place is some lanes of a row.
struct Place {
  char* row;
  i64 slot_bytes, lane;
};

template <i64 Lanes>
void copy_lanes(const RowLayout& layout, Place to, Place from) {
  const i64 wide = 2 * layout.wide, slots = layout.slots();
  char *target = to.row + 8 * to.lane, *source = from.row + 8 * from.lane;
  for (i64 i = 0; i < wide; i += 2)
    memcpy(target + i * to.slot_bytes, source + i * from.slot_bytes, 8 * Lanes);
  target = to.row + 4 * to.lane, source = from.row + 4 * from.lane;
  for (i64 i = wide; i < slots; ++i)
    memcpy(target + i * to.slot_bytes, source + i * from.slot_bytes, 4 * Lanes);
}

// A Call has a row for each frame that its function uses.
struct Call {
  char* rows[kEarlierCotangent + 1];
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
        batch_{{}, slot_bytes(pass.batch), pass.batch} {
    batch_.frames[kTemporaries] = arena.take<char>(code.record.slots * batch_.slot_bytes);
    if (most_calls_ == 1) return;
    calls_ = arena.take<Call>(most_calls_);
    for (u32 frame = kEarlier; frame <= last_frame_; ++frame)
      batch_.frames[frame] = arena.take<char>(layout(frame).slots() * batch_.slot_bytes);
  }

  void write_constants() const {
    execute(code_.words, code_.words + code_.record.setup_words, batch_);
  }

  // Reads the call's rows now, but may write its results as late as the next `finish`. Only the
  // first `lanes` lanes matter.
  void start(const Call& call, i64 lanes) {
    if (most_calls_ == 1) {
      for (u32 frame = kEarlier; frame <= last_frame_; ++frame)
        batch_.frames[frame] = call.rows[frame];
      return run(lanes);
    }
    for (u32 frame = kEarlier; frame <= last_frame_; ++frame) {
      if (frame != kResult) copy(frame, staged(frame, waiting_), own(call, frame));
    }
    calls_[waiting_++] = call;
    if (waiting_ == most_calls_) finish();
  }

  void finish() {
    if (waiting_ == 0) return;
    run(waiting_ * lanes_);
    for (i64 i = 0; i < waiting_; ++i) {
      copy(kResult, own(calls_[i], kResult), staged(kResult, i));
      if (last_frame_ == kEarlierCotangent)
        copy(last_frame_, own(calls_[i], last_frame_), staged(last_frame_, i));
    }
    waiting_ = 0;
  }

 private:
  const RowLayout& layout(u32 frame) const {
    return last_frame_ != kResult && frame >= kResult ? header_.cotangent : header_.state;
  }

  Place own(const Call& call, u32 frame) const { return {call.rows[frame], slot_bytes(lanes_), 0}; }
  Place staged(u32 frame, i64 call) const {
    return {batch_.frames[frame], batch_.slot_bytes, call * lanes_};
  }

  void copy(u32 frame, Place to, Place from) const {
    switch (lanes_) {
      case 1: return copy_lanes<1>(layout(frame), to, from);
      case 2: return copy_lanes<2>(layout(frame), to, from);
      case 4: return copy_lanes<4>(layout(frame), to, from);
      case 8: return copy_lanes<8>(layout(frame), to, from);
      default: return copy_lanes<kMostLanes>(layout(frame), to, from);
    }
  }

  void run(i64 lanes) {
    batch_.lanes = lanes;
    execute(code_.words + code_.record.setup_words, code_.words + code_.record.words, batch_);
  }

  const Code code_;
  const Header& header_;
  const i64 lanes_, most_calls_;
  const u32 last_frame_;
  Batch batch_;
  // These staged calls have yet to run.
  Call* calls_ = nullptr;
  i64 waiting_ = 0;
};

}  // namespace jaxgpu::cpu::scan::tree
