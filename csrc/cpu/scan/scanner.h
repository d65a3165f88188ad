// A Scanner cuts a task's slices into tiles, and runs the operator's tile loop on each tile.
//
// Short slices are packed: a tile holds several, and is scanned as one slice with a reset at the
// start of each (a segmented scan). A transposed recurrence runs as the plain one, with its gates
// and resets delayed by one step.
#pragma once

#include <stdexcept>

#include "cpu/scan/layout.h"
#include "cpu/scan/prefixes.h"

namespace jaxgpu::cpu::scan {

class Scanner {
 public:
  // No strip may have more than `widest` columns.
  Scanner(const Task& task, Bytecode& bytecode, const Header& header, i64 widest)
      : header_(header),
        table_(operator_table(header.function, header.number)),
        layout_(header, table_.lanes, widest, is_compensated()),
        gates_(task, bytecode, header, header.number, layout_.lanes),
        terms_(task, bytecode, header, header.number, layout_.lanes),
        initial_(task, bytecode, header, header.number, layout_.lanes),
        resets_(task, bytecode, header, flag_type(), layout_.lanes),
        results_(task, bytecode, header, header.number),
        last_(task, bytecode, header, header.number) {
    allocate(task, widest);
    if (header.exclusive) set_identity();
    if (layout_.tile_slices > 1) mark_starts();
  }

  // Scans the given columns of whole slices.
  void scan_whole_slices(Range outer, Range columns) {
    const i64 length = header_.length, each = layout_.tile_slices;
    own_ = {outer.begin * length, outer.end * length};
    for (i64 done = 0, all = outer.end - outer.begin; done < all; done += each) {
      const i64 count = smaller(each, all - done);
      const i64 first = header_.reverse ? outer.end - done - count : outer.begin + done;
      if (each == 1) {
        scan_slice(first, {0, length}, columns, nullptr, nullptr);
      } else {
        scan_packed(first, count);
      }
    }
  }

  // Scans some steps of a slice, which are counted in the direction of the scan. `prefix` holds the
  // partials of all earlier steps, or is null at the start of the slice. If `total` is not null, it
  // receives the partials at the end of the steps.
  void scan_chunk(i64 slice, Range steps, const void* prefix, void* total) {
    const i64 first = lowest_step(slice, steps);
    own_ = {first, first + steps.end - steps.begin};
    const auto bytes = size_t(row_vectors(header_.inner) * table_.partial_bytes);
    // The copy is aligned, which the workspace of totals need not be.
    if (prefix) prefix = memcpy(partials_, prefix, bytes);
    scan_slice(slice, steps, {0, header_.inner}, prefix, total);
  }

  // Writes the product of each of some whole slices. The two arrays have an element for every
  // slice.
  void write_gains(Range outer, Range columns, char* mantissas, i32* exponents) {
    if (!is_compensated()) throw std::invalid_argument("a scan has no gains in its type");
    for (i64 slice = outer.begin; slice < outer.end; ++slice) {
      scan_slice(slice, {0, header_.length}, columns, nullptr, partials_);
      const i64 first = slice * header_.inner + columns.begin;
      table_.unpack(partials_, columns.end - columns.begin,
                    mantissas + first * bytes_of(header_.number), exponents + first);
    }
  }

 private:
  Type flag_type() const { return layout_.lanes * 4 == kVectorBytes ? Type::kInt32 : Type::kInt64; }
  bool is_compensated() const { return table_.total; }
  i64 row_vectors(i64 width) const { return ceil_div(width, layout_.lanes); }

  i64 lowest_step(i64 slice, Range steps) const {
    return slice * header_.length + (header_.reverse ? header_.length - steps.end : steps.begin);
  }

  void allocate(const Task& task, i64 widest) {
    const i64 packed_steps = layout_.tile_slices > 1 ? layout_.tile_slices * header_.length : 0;
    const i64 tile = larger(packed_steps, layout_.tile_steps) * widest * bytes_of(header_.number);
    const i64 row = row_vectors(widest) * table_.partial_bytes;
    const i64 sections = ceil_div(header_.chunk_steps, layout_.section_steps);
    const i64 levels = is_compensated() ? row_vectors(widest) * table_.running_bytes
                                        : PairwisePrefix::bytes(sections, row);
    ScratchParts scratch(task, 11, 8 * tile + 2 * row + levels);
    char* unconverted = scratch.take(tile);
    for (Input* input : {&terms_, &gates_, &initial_, &resets_}) {
      input->use(scratch.take(tile), unconverted);
    }
    for (Output* output : {&results_, &last_}) output->use(scratch.take(tile));
    starts_ = scratch.take(tile);
    partials_ = scratch.take(row);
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

  // Returns the resets that mark the first step of each slice in a packed tile.
  StridedView starts() const {
    const i64 bytes = bytes_of(flag_type());
    return {starts_, header_.inner * bytes, bytes};
  }

  void mark_starts() {
    const StridedView view = starts();
    const i64 slice_bytes = header_.length * view.step_stride;
    memset(starts_, 0, size_t(slice_bytes));
    memset(view.at(header_.reverse ? header_.length - 1 : 0), 1, size_t(view.step_stride));
    repeat_all(starts_, slice_bytes, layout_.tile_slices - 1, starts_ + slice_bytes);
  }

  void add_starts(StridedView resets, i64 steps) const {
    for (i64 i = 0; i < steps * resets.step_stride; i += kVectorBytes) {
      u8* flags = reinterpret_cast<u8*>(resets.start + i);
      const Lanes<u8> more = Lanes<u8>::load(reinterpret_cast<u8*>(starts_ + i));
      Lanes<u8>(Lanes<u8>::load(flags).v | more.v).store(flags);
    }
  }

  // Returns the gates or resets that lead into a tile's steps. `starts_slice` says that the tile
  // has a slice's first step, and `writable` asks for a copy that may be changed.
  StridedView entering(Input& input, Tile tile, bool starts_slice, bool writable) const {
    const i64 shift = !header_.transposed || !input.varies_by_step() ? 0 : header_.reverse ? 1 : -1;
    if (writable || (starts_slice && shift != 0)) return input.shifted_copy(tile, shift);
    tile.step += shift;
    return input.view(tile);
  }

  void scan_packed(i64 slice, i64 count) {
    const i64 steps = count * header_.length;
    const Tile tile = layout_.with_overrun({slice * header_.length, steps, 0, header_.inner, true});
    LoopArguments args{};
    args.terms = initial_ ? terms_.copy(tile) : terms_.view(tile);
    args.gates = entering(gates_, tile, true, false);
    args.resets = entering(resets_, tile, true, true);
    if (initial_) add_initial(args, tile, slice, count);
    if (resets_) {
      add_starts(args.resets, steps);
    } else {
      args.resets = starts();
    }
    args.running = levels_;
    args.starts_section = true;
    scan_tile(args, tile, slice, count);
  }

  void scan_slice(i64 slice, Range steps, Range columns, const void* prefix, void* total) {
    const i64 width = columns.end - columns.begin;
    if (steps.begin == 0 && initial_ && !header_.transposed)
      prefix = initial_partials(slice, columns);
    PairwisePrefix prefixes(table_, levels_, row_vectors(width), prefix);
    for (i64 first = steps.begin; first < steps.end; first += layout_.tile_steps) {
      const i64 end = smaller(first + layout_.tile_steps, steps.end);
      const Tile tile = layout_.with_overrun(
          {lowest_step(slice, {first, end}), end - first, columns.begin, width});
      const bool adds_initial = first == 0 && initial_ && header_.transposed;
      LoopArguments args{};
      args.terms = adds_initial ? terms_.copy(tile) : terms_.view(tile);
      if (gates_) args.gates = entering(gates_, tile, first == 0, false);
      if (resets_) args.resets = entering(resets_, tile, first == 0, false);
      if (adds_initial) add_initial(args, tile, slice, 1);
      args.starts_section = ((first - steps.begin) & (layout_.section_steps - 1)) == 0;
      args.started = first > steps.begin && (is_compensated() || !args.starts_section);
      if (first > steps.begin && !args.started) prefixes.add();
      args.running = prefixes.next();
      args.prefix = prefixes.all();
      scan_tile(args, tile, slice, end == header_.length);
    }
    if (!total) return;
    if (is_compensated())
      return table_.total(levels_, row_vectors(width), layout_.shuffles, bool(resets_), total);
    prefixes.add();
    memcpy(total, prefixes.all(), size_t(row_vectors(width) * table_.partial_bytes));
  }

  // Runs the tile loop on a tile, within which `ended` slices end.
  void scan_tile(LoopArguments& args, const Tile& tile, i64 slice, i64 ended) {
    const StridedView results = args.results = results_.place(tile, own_);
    for (StridedView* view : {&args.terms, &args.gates, &args.resets, &args.results}) {
      *view = layout_.as_vectors(*view, tile.steps);
    }
    args.count = layout_.vectors(tile.steps);
    args.steps = tile.steps;
    args.width = larger(tile.width, layout_.lanes);
    args.ahead = layout_.ahead;
    args.identity = header_.exclusive ? identity_ : nullptr;
    args.previous = previous_;
    args.shuffles = layout_.shuffles;
    table_.loop[layout_.order][args.resets.start != nullptr](args);
    results_.finish(tile, results);
    if (last_ && ended > 0) write_last(results, tile, slice, ended);
  }

  // Returns partials that stand for the initial states of a slice.
  const void* initial_partials(i64 slice, Range columns) {
    const Tile tile = layout_.with_overrun({slice, 1, columns.begin, columns.end - columns.begin});
    table_.from_initial(layout_.as_vectors(initial_.view(tile), 1),
                        larger(tile.width, layout_.lanes),
                        layout_.shuffles ? &layout_.shuffles->first : nullptr, partials_);
    return partials_;
  }

  // Returns the first or the last step of each of a tile's `count` slices.
  StridedView boundary_steps(StridedView view, const Tile& tile, i64 count, bool last) const {
    const i64 each = tile.steps / count;
    return view.steps(last == bool(header_.reverse) ? 0 : each - 1, each);
  }

  void add_initial(const LoopArguments& args, const Tile& tile, i64 slice, i64 count) {
    const auto firsts = [&](StridedView view) { return boundary_steps(view, tile, count, false); };
    const StridedView states = initial_.view({slice, count, tile.column, tile.width, true});
    table_.add_initial({firsts(args.terms), firsts(args.gates), firsts(args.resets), states, count,
                        tile.width, bool(header_.transposed)});
  }

  void write_last(StridedView results, const Tile& tile, i64 slice, i64 count) {
    const auto lasts = [&](StridedView view) { return boundary_steps(view, tile, count, true); };
    const Tile states{slice, count, tile.column, tile.width};
    BoundarySteps all{lasts(results),
                      {},
                      {},
                      last_.place(states, {slice, slice + count}),
                      count,
                      tile.width,
                      bool(header_.transposed)};
    if (header_.transposed)
      all.gates = lasts(gates_.view(tile)), all.resets = lasts(resets_.view(tile));
    table_.write_last(all);
    last_.finish(states, all.states);
  }

  const Header& header_;
  const OperatorTable& table_;
  const LaneLayout layout_;
  // The arrays read their records as they are constructed, so they stand in the bytecode's order.
  Input gates_, terms_, initial_, resets_;
  Output results_, last_;
  alignas(16) char identity_[16] = {};
  char *starts_, *partials_, *previous_, *levels_;
  // This task may write the results of these steps only.
  Range own_{};
};

}  // namespace jaxgpu::cpu::scan
