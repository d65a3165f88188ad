// Takes a task's lines through the walks, a tile at a time.
//
// Short lines are *packed*: a tile has several, and is scanned as one line with a reset at the
// start of each. A transposed recurrence is the plain one with its gates and resets a step late.
#pragma once

#include <stdexcept>

#include "cpu/scan/layout.h"
#include "cpu/scan/prefixes.h"

namespace jaxgpu::cpu::scan {

class Scanner {
 public:
  // No strip will be wider than `widest`.
  Scanner(const Task& task, Bytecode& bytecode, const Header& header, i64 widest)
      : header_(header),
        routines_(routines_for(header.function, header.number)),
        layout_(header, routines_.lanes, widest, loops()),
        gates_(task, bytecode, header, header.number, layout_.lanes),
        terms_(task, bytecode, header, header.number, layout_.lanes),
        initial_(task, bytecode, header, header.number, layout_.lanes),
        resets_(task, bytecode, header, flag_type(), layout_.lanes),
        results_(task, bytecode, header, header.number),
        last_(task, bytecode, header, header.number) {
    allocate(task, widest);
    if (header.exclusive) set_identity();
    if (layout_.tile_lines > 1) mark_starts();
  }

  // Scans some whole lines.
  void lines(Range outer, Range columns) {
    const i64 length = header_.length, each = layout_.tile_lines;
    own_ = {outer.begin * length, outer.end * length};
    for (i64 done = 0, all = outer.end - outer.begin; done < all; done += each) {
      const i64 count = smaller(each, all - done);
      const i64 first = header_.reverse ? outer.end - done - count : outer.begin + done;
      if (each == 1) {
        walk_line(first, {0, length}, columns, nullptr, nullptr);
      } else {
        walk_packed(first, count);
      }
    }
  }

  // Scans some steps of a line, counted in the direction of travel, from the runs `prefix` unless
  // they are its first. If there is a `total`, that gets the runs at their end.
  void chunk(i64 line, Range steps, const void* prefix, void* total) {
    const i64 first = lowest_step(line, steps);
    own_ = {first, first + steps.end - steps.begin};
    const auto bytes = size_t(runs(header_.inner) * routines_.run_bytes);
    if (prefix) prefix = memcpy(opening_, prefix, bytes);  // where it is aligned
    walk_line(line, steps, {0, header_.inner}, prefix, total);
  }

  // Gives the product of each of some whole lines, in arrays with an element for every line.
  void gains(Range outer, Range columns, char* mantissas, i32* exponents) {
    if (!loops()) throw std::invalid_argument("a scan has no gains in its type");
    for (i64 line = outer.begin; line < outer.end; ++line) {
      walk_line(line, {0, header_.length}, columns, nullptr, opening_);
      const i64 first = line * header_.inner + columns.begin;
      routines_.unpack(opening_, columns.end - columns.begin,
                       mantissas + first * bytes_of(header_.number), exponents + first);
    }
  }

 private:
  Type flag_type() const { return layout_.lanes * 4 == kVectorBytes ? Type::kInt32 : Type::kInt64; }
  bool loops() const { return routines_.total; }
  i64 runs(i64 width) const { return ceil_div(width, layout_.lanes); }

  i64 lowest_step(i64 line, Range steps) const {
    return line * header_.length + (header_.reverse ? header_.length - steps.end : steps.begin);
  }

  void allocate(const Task& task, i64 widest) {
    const i64 packed_steps = layout_.tile_lines > 1 ? layout_.tile_lines * header_.length : 0;
    const i64 tile = larger(packed_steps, layout_.tile_steps) * widest * bytes_of(header_.number);
    const i64 row = runs(widest) * routines_.run_bytes;
    const i64 blocks = ceil_div(header_.chunk_steps, layout_.block_steps);
    const i64 levels =
        loops() ? runs(widest) * routines_.running_bytes : Prefixes::bytes(blocks, row);
    Scratch scratch(task, 11, 8 * tile + 2 * row + levels);
    char* unconverted = scratch.take(tile);
    for (Input* input : {&terms_, &gates_, &initial_, &resets_}) {
      input->use(scratch.take(tile), unconverted);
    }
    for (Output* output : {&results_, &last_}) output->use(scratch.take(tile));
    starts_ = scratch.take(tile);
    opening_ = scratch.take(row);
    previous_ = scratch.take(row);
    levels_ = scratch.take(levels);
  }

  void set_identity() {
    const Type given = is_integer(header_.number) ? Type::kInt64 : Type::kFloat64;
    memcpy(identity_, &header_.identity, 8);
    if (const Conversion convert = conversion(given, header_.number)) {
      convert(reinterpret_cast<const char*>(&header_.identity), identity_, 1);
    }
  }

  Grid starts() const {
    const i64 bytes = bytes_of(flag_type());
    return {starts_, header_.inner * bytes, bytes};
  }

  void mark_starts() {
    const Grid grid = starts();
    const i64 line_bytes = header_.length * grid.down;
    memset(starts_, 0, size_t(line_bytes));
    memset(grid.at(header_.reverse ? header_.length - 1 : 0), 1, size_t(grid.down));
    repeat_all(starts_, line_bytes, layout_.tile_lines - 1, starts_ + line_bytes);
  }

  void add_starts(Grid resets, i64 steps) const {
    for (i64 i = 0; i < steps * resets.down; i += kVectorBytes) {
      u8* flags = reinterpret_cast<u8*>(resets.start + i);
      const Lanes<u8> more = Lanes<u8>::load(reinterpret_cast<u8*>(starts_ + i));
      Lanes<u8>(Lanes<u8>::load(flags).v | more.v).store(flags);
    }
  }

  // The gates or resets that lead into a tile's steps.
  Grid entering(Input& input, Tile tile, bool opens, bool changed) const {
    const i64 shift = !header_.transposed || !input.varies_by_step() ? 0 : header_.reverse ? 1 : -1;
    if (changed || (opens && shift != 0)) return input.shifted_copy(tile, shift);
    tile.step += shift;
    return input.view(tile);
  }

  void walk_packed(i64 line, i64 count) {
    const i64 steps = count * header_.length;
    const Tile tile = layout_.with_overrun({line * header_.length, steps, 0, header_.inner, true});
    Walk walk{};
    walk.terms = initial_ ? terms_.copy(tile) : terms_.view(tile);
    walk.gates = entering(gates_, tile, true, false);
    walk.resets = entering(resets_, tile, true, true);
    if (initial_) fold(walk, tile, line, count);
    if (resets_) {
      add_starts(walk.resets, steps);
    } else {
      walk.resets = starts();
    }
    walk.running = levels_;
    walk.settles = true;
    run(walk, tile, line, count);
  }

  void walk_line(i64 line, Range steps, Range columns, const void* prefix, void* total) {
    const i64 width = columns.end - columns.begin;
    if (steps.begin == 0 && initial_ && !header_.transposed) prefix = open(line, columns);
    Prefixes prefixes(routines_, levels_, runs(width), prefix);
    for (i64 first = steps.begin; first < steps.end; first += layout_.tile_steps) {
      const i64 end = smaller(first + layout_.tile_steps, steps.end);
      const Tile tile = layout_.with_overrun(
          {lowest_step(line, {first, end}), end - first, columns.begin, width});
      const bool folds = first == 0 && initial_ && header_.transposed;
      Walk walk{};
      walk.terms = folds ? terms_.copy(tile) : terms_.view(tile);
      if (gates_) walk.gates = entering(gates_, tile, first == 0, false);
      if (resets_) walk.resets = entering(resets_, tile, first == 0, false);
      if (folds) fold(walk, tile, line, 1);
      walk.settles = ((first - steps.begin) & (layout_.block_steps - 1)) == 0;
      walk.started = first > steps.begin && (loops() || !walk.settles);
      if (first > steps.begin && !walk.started) prefixes.add();
      walk.running = prefixes.next();
      walk.prefix = prefixes.all();
      run(walk, tile, line, end == header_.length);
    }
    if (!total) return;
    if (loops())
      return routines_.total(levels_, runs(width), layout_.shuffles, bool(resets_), total);
    prefixes.add();
    memcpy(total, prefixes.all(), size_t(runs(width) * routines_.run_bytes));
  }

  // Walks a tile, in which `ended` lines end.
  void run(Walk& walk, const Tile& tile, i64 line, i64 ended) {
    const Grid results = walk.results = results_.place(tile, own_);
    for (Grid* grid : {&walk.terms, &walk.gates, &walk.resets, &walk.results}) {
      *grid = layout_.walked(*grid, tile.steps);
    }
    walk.count = layout_.vectors(tile.steps);
    walk.steps = tile.steps;
    walk.width = larger(tile.width, layout_.lanes);
    walk.ahead = layout_.ahead;
    walk.identity = header_.exclusive ? identity_ : nullptr;
    walk.previous = previous_;
    walk.shuffles = layout_.shuffles;
    routines_.walk[layout_.order][walk.resets.start != nullptr](walk);
    results_.finish(tile, results);
    if (last_ && ended > 0) close(results, tile, line, ended);
  }

  const void* open(i64 line, Range columns) {
    const Tile tile = layout_.with_overrun({line, 1, columns.begin, columns.end - columns.begin});
    routines_.open(layout_.walked(initial_.view(tile), 1), larger(tile.width, layout_.lanes),
                   layout_.shuffles ? &layout_.shuffles->first : nullptr, opening_);
    return opening_;
  }

  // The first or last step of each of a tile's `count` lines.
  Grid ends(Grid grid, const Tile& tile, i64 count, bool last) const {
    const i64 each = tile.steps / count;
    return grid.steps(last == bool(header_.reverse) ? 0 : each - 1, each);
  }

  void fold(const Walk& walk, const Tile& tile, i64 line, i64 count) {
    const auto firsts = [&](Grid grid) { return ends(grid, tile, count, false); };
    const Grid states = initial_.view({line, count, tile.column, tile.width, true});
    routines_.fold({firsts(walk.terms), firsts(walk.gates), firsts(walk.resets), states, count,
                    tile.width, bool(header_.transposed)});
  }

  void close(Grid results, const Tile& tile, i64 line, i64 count) {
    const auto lasts = [&](Grid grid) { return ends(grid, tile, count, true); };
    const Tile states{line, count, tile.column, tile.width};
    Ends all{lasts(results),
             {},
             {},
             last_.place(states, {line, line + count}),
             count,
             tile.width,
             bool(header_.transposed)};
    if (header_.transposed)
      all.gates = lasts(gates_.view(tile)), all.resets = lasts(resets_.view(tile));
    routines_.close(all);
    last_.finish(states, all.states);
  }

  const Header& header_;
  const Routines& routines_;
  const Layout layout_;
  Input gates_, terms_, initial_, resets_;  // in the bytecode's order
  Output results_, last_;
  alignas(16) char identity_[16] = {};
  char *starts_, *opening_, *previous_, *levels_;
  Range own_{};  // the steps whose results this task may write
};

}  // namespace jaxgpu::cpu::scan
