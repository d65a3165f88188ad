// This file defines the kernel that scans with a compiled combine, and that runs the backward pass
// of such a scan. It is a Brent-Kung scan, and combines the same pairs as `lax.associative_scan`.
//
// The steps of a chunk count from 1, and step 0 is the chunk's prefix. Each level of the tree
// combines step m - gap into step m, for every m in steps of 2 gap. The up-sweep starts at m = 2
// gap and doubles the gap, and the down-sweep starts at the odd multiples of the gap and halves it.
// A pullback first runs both sweeps and keeps the states that they replace. It then undoes the
// levels in the opposite order.
#include "cpu/scan/tree/chunks.h"
#include "cpu/scan/tree/function.h"

namespace jaxgpu::cpu::scan::tree {
namespace {

struct Level {
  i64 first, gap;
};

// Rows holds a row for each step. A function cannot write over its operands, so each result goes to
// a spare row, which then takes the place of the step's row.
class Rows {
 public:
  Rows(const RowLayout& row_layout, const Pass& pass, i64 spares, Arena& arena)
      : layout(row_layout),
        slot_bytes(tree::slot_bytes(pass.lanes)),
        row_bytes_((layout.slots() * slot_bytes + 7) / 8 * 8),
        steps_(pass.block_steps),
        count_(steps_ + 1 + spares),
        memory_(arena.take<char>(count_ * row_bytes_)),
        rows_(arena.take<char*>(count_)) {}

  void reset() {
    for (i64 i = 0; i < count_; ++i) rows_[i] = memory_ + i * row_bytes_;
  }

  // Sets all the steps of rows that have just been reset to zero.
  void clear() { memset(memory_, 0, size_t((steps_ + 1) * row_bytes_)); }

  void copy(char* to, const char* from) const { memcpy(to, from, size_t(row_bytes_)); }

  char*& operator[](i64 step) { return rows_[step]; }
  char*& spare(i64 index) { return rows_[steps_ + 1 + index]; }

  const RowLayout& layout;
  const i64 slot_bytes;

 private:
  const i64 row_bytes_, steps_, count_;
  char* const memory_;
  char** const rows_;
};

struct Codes {
  Code combine, undo_down, undo_up;
};

// A Block is the steps that a tile holds at one time.
struct Block {
  i64 steps;
  bool is_subtree, has_prefix;

  Level up(i64 gap) const { return {2 * gap, gap}; }
  Level down(i64 gap) const { return {has_prefix ? gap : 3 * gap, gap}; }

  // Returns the highest power of two among the steps.
  i64 top_gap() const { return i64(1) << (63 - __builtin_clzll(u64(steps | 1))); }
  // The down-sweep of a subtree leaves its last step alone, and so never reads its total.
  i64 top_down_gap() const { return is_subtree ? top_gap() / 2 : top_gap(); }
};

class Tile {
 public:
  Tile(const Header& header, const Codes& codes, Chunks& chunks, Arena& arena)
      : chunks_(chunks),
        pass_(chunks.pass),
        block_{pass_.steps, bool(pass_.is_subtree), bool(pass_.has_prefix)},
        combine_(codes.combine, header, pass_, false, arena),
        undo_down_(codes.undo_down, header, pass_, true, arena),
        undo_up_(codes.undo_up, header, pass_, true, arena),
        states_(header.state, pass_, spare_states(), arena),
        cotangents_(header.cotangent, pass_, 2, arena) {}

  void run(Range tiles) {
    combine_.write_constants();
    if (pass_.is_pullback()) undo_down_.write_constants(), undo_up_.write_constants();
    for (i64 tile = tiles.begin; tile < tiles.end; ++tile) {
      chunks_.select(tile);
      states_.reset();
      if (pass_.block_steps < pass_.steps) {
        scan_in_blocks();
        continue;
      }
      move_steps(load, kElements, states_);
      move_one(load, kPrefixes, states_, 0);
      pass_.is_pullback() ? pull_back() : scan();
    }
  }

 private:
  i64 spare_states() const {
    if (pass_.is_pullback()) return 2 * pass_.steps;
    if (pass_.block_steps == pass_.steps) return 2;
    return 2 + 2 * (64 - __builtin_clzll(u64(pass_.steps / pass_.block_steps)));
  }

  void sweep_up(i64 end_gap) {
    for (i64 gap = 1; gap < end_gap; gap *= 2) combine(block_.up(gap));
  }
  void sweep_down(i64 last_gap) {
    for (i64 gap = block_.top_down_gap(); gap >= last_gap; gap /= 2) combine(block_.down(gap));
  }

  void scan() {
    if (chunks_.has(kSummaries)) {
      sweep_up(block_.top_gap());
      return move_one(store, kSummaries, states_, pass_.steps);
    }
    sweep_up(block_.top_down_gap());
    sweep_down(1);
    move_one(load, kEnds, states_, pass_.steps);
    move_steps(store, kResults, states_);
  }

  void scan_in_blocks() {
    for (i64 done = 0; done < pass_.steps; done += pass_.block_steps) {
      const i64 steps = smaller(pass_.block_steps, pass_.steps - done);
      block_ = {steps, steps == pass_.block_steps, done > 0};
      move_steps(load, kElements, states_, done);
      sweep_up(block_.top_gap());
      if (block_.is_subtree) end_block(u64(done / steps + 1));
      sweep_down(1);
      move_steps(store, kResults, states_, done);
      std::swap(states_[0], states_[steps]);
    }
  }

  // Takes the last step of a block from the block's total to its result. Blocks count from 1, and
  // the latest block with each count of trailing zeros keeps its total and result for later ones.
  void end_block(u64 number) {
    const auto total = [&](int level) { return states_.spare(2 + 2 * level); };
    const auto result = [&](int level) { return states_.spare(3 + 2 * level); };
    char*& last = states_[block_.steps];
    const auto combine_after = [&](char* earlier) {
      keeping_operands(combine_, {1, {{&earlier, 0}, {&last, 0}, {&states_.spare(0), 0}}});
      std::swap(states_.spare(0), last);
    };
    const int level = __builtin_ctzll(number);
    for (int lower = 0; lower < level; ++lower) combine_after(total(lower));
    states_.copy(total(level), last);
    if (const u64 before = number & (number - 1)) combine_after(result(__builtin_ctzll(before)));
    states_.copy(result(level), last);
  }

  // No combination reads the results of the lowest level of the down-sweep, or the total of a
  // subtree, so those are not computed.
  void pull_back() {
    const i64 top = block_.top_down_gap();
    cotangents_.reset();
    if (chunks_.slots(kCotangents) < cotangents_.layout.slots()) cotangents_.clear();
    move_steps(load, kCotangents, cotangents_);
    move_one(load, kPrefixCotangents, cotangents_, 0);
    move_one(load, kEnds, cotangents_, pass_.steps);
    kept_ = 0;
    sweep_up(top);
    if (pass_.undoes_down) {
      sweep_down(2);
      for (i64 gap = 1; gap <= top; gap *= 2) undo(undo_down_, block_.down(gap), gap > 1);
      move_one(store, kSummaries, cotangents_, 0);
    }
    for (i64 gap = block_.top_gap() / 2; pass_.undoes_up && gap > 0; gap /= 2)
      undo(undo_up_, block_.up(gap), gap < top);
    move_steps(store, kResults, cotangents_);
  }

  // Returns how many combinations a level has.
  i64 count(Level level) const {
    if (level.first > block_.steps) return 0;
    return ((block_.steps - level.first) >> (__builtin_ctzll(u64(level.gap)) + 1)) + 1;
  }

  void combine(Level level) {
    const i64 n = count(level), stride = 2 * level.gap;
    if (n == 0 || states_.layout.slots() == 0) return;
    char** const later = &states_[level.first];
    const RowList earlier{later - level.gap, stride};
    if (pass_.is_pullback()) {
      char** const spares = &states_.spare(kept_);
      kept_ += n;
      keeping_operands(combine_, {n, {earlier, {later, stride}, {spares, 1}}});
      for (i64 i = 0; i < n; ++i) std::swap(spares[i], later[i * stride]);
      return skip_missing_prefixes(level, states_, spares[0]);
    }
    replacing(combine_, {n, {earlier, {later, stride}}}, level, states_);
  }

  // With `restores`, this first puts back the states that `combine` replaced at that level.
  void undo(CompiledFunction& function, Level level, bool restores) {
    const i64 n = count(level), stride = 2 * level.gap;
    if (n == 0) return;
    char **const later = &states_[level.first], **const cotangents = &cotangents_[level.first];
    if (restores && kept_ > 0) {
      kept_ -= n;
      for (i64 i = 0; i < n; ++i) std::swap(states_.spare(kept_ + i), later[i * stride]);
    }
    const RowList earlier{later - level.gap, stride}, of_earlier{cotangents - level.gap, stride};
    replacing(function, {n, {earlier, {later, stride}, {}, {cotangents, stride}, of_earlier}},
              level, cotangents_);
  }

  void keeping_operands(CompiledFunction& function, const Calls& calls) {
    if (function.is_staged()) return function.call_staged(calls);
    for (i64 i = 0; i < calls.count; ++i) function.call_one(calls, i, chunks_.lanes());
  }

  // Makes the calls of a level, whose results replace its later steps in `rows`.
  void replacing(CompiledFunction& function, Calls calls, Level level, Rows& rows) {
    char **const later = &rows[level.first], *&spare = rows.spare(0);
    const i64 stride = 2 * level.gap;
    const bool may_lack_prefix = level.first == level.gap && chunks_.has_firsts();
    if (may_lack_prefix) rows.copy(rows.spare(1), *later);
    if (function.is_staged()) {
      calls[kResult] = {later, stride};
      function.call_staged(calls);
    } else {
      calls[kResult] = {&spare, 0};
      for (i64 i = 0; i < calls.count; ++i) {
        function.call_one(calls, i, chunks_.lanes());
        std::swap(spare, later[i * stride]);
      }
    }
    skip_missing_prefixes(level, rows, rows.spare(1));
  }

  // Where a chunk has no prefix, a step that was combined with it gets back its `original` value.
  void skip_missing_prefixes(Level level, Rows& rows, const char* original) {
    if (level.first != level.gap) return;
    chunks_.for_each_first([&](i64 lane) {
      for_each_number(rows.layout, [&](i64 slot, auto bytes) {
        const i64 offset = slot * rows.slot_bytes + lane * bytes;
        memcpy(rows[level.first] + offset, original + offset, bytes);
      });
    });
  }

  using Direction = void (*)(const Transfer&);

  // Moves the block's steps, which come after `done` steps of the chunks.
  void move_steps(Direction direction, ArrayRole role, Rows& rows, i64 done = 0) {
    chunks_.transfer(direction, role, {done, done + block_.steps}, &rows[1], rows.slot_bytes);
  }
  // Moves the one step that an array has for each chunk.
  void move_one(Direction direction, ArrayRole role, Rows& rows, i64 step) {
    chunks_.transfer(direction, role, {0, 1}, &rows[step], rows.slot_bytes);
  }

  Chunks& chunks_;
  const Pass& pass_;
  Block block_;
  CompiledFunction combine_, undo_down_, undo_up_;
  Rows states_, cotangents_;
  // A pullback keeps the states that it has replaced in this many spare rows.
  i64 kept_ = 0;
};

Code read_code(Bytecode& bytecode, const FunctionRecord& record) {
  return {record, reinterpret_cast<const u32*>(bytecode.list<i64>((record.words + 1) / 2))};
}

}  // namespace

JAXGPU_KERNEL(scan_tree) {
  Bytecode bytecode(task);
  const Header& header = bytecode.one<Header>();
  const Codes codes{read_code(bytecode, header.combine), read_code(bytecode, header.undo_down),
                    read_code(bytecode, header.undo_up)};
  bytecode.list<i64>(i64(task.arguments[0]));
  for (i64 passes = bytecode.one<i64>(); passes > 0; --passes) {
    Chunks chunks(task, bytecode);
    const Range mine = share(task, chunks.tiles());
    if (mine.begin == mine.end) continue;
    Arena counter(nullptr);
    Tile(header, codes, chunks, counter);
    Arena arena(task.scratch(counter.used()));
    Tile(header, codes, chunks, arena).run(mine);
  }
}

}  // namespace jaxgpu::cpu::scan::tree
