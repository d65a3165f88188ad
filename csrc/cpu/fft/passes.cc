// This file has the kernel behind every transform and convolution on the CPU. It interprets the
// bytecode of format.h, in which the planner has spelled out the algorithm: Cooley-Tukey,
// four-step, Rader, Bluestein or overlap-save.
//
// A tile holds one line in each lane of its slots, so all arithmetic is scalar code that runs on
// vectors. A pass loads a few tiles of lines, applies its instructions to each tile, and stores
// them. A task's scratch holds the arrays between its passes, then the buffers of a DFT's stages,
// and then the tiles. A row DFT is the exception to whole lines in lanes, and row_dft.h has it.
#include "cpu/fft/row_dft.h"
#include "cpu/fft/tile.h"
#include "cpu/fft/transfers.h"
#include "cpu/fft/underflow.h"

namespace jaxgpu::cpu::fft {
namespace {

// An Instruction is the two words before a record. `words` counts the words that follow those two.
struct Instruction {
  Opcode opcode;
  i64 words;

  template <class Record>
  const Record& as() const {
    return *reinterpret_cast<const Record*>(this + 1);
  }
  // Returns the instruction's work on one tile, in the points by which it paces the prefetcher.
  i64 work() const {
    switch (opcode) {
      case Opcode::kDft:
      case Opcode::kScaledDft: return as<DftRecord>().count * as<DftRecord>().stages;
      case Opcode::kButterflies:
        return as<ButterfliesRecord>().count * as<ButterfliesRecord>().radix;
      default: return 0;
    }
  }
  bool is_one_butterfly() const {
    return opcode == Opcode::kScaledDft && as<DftRecord>().stages == 1;
  }
  const Instruction* next() const {
    return reinterpret_cast<const Instruction*>(&as<i64>() + words);
  }
};

// Returns the sizes of the pass's dimensions, with the lines' first and then the terms'.
const i64* sizes_of(const PassHeader& pass) { return reinterpret_cast<const i64*>(&pass + 1); }

i64 line_count(const PassHeader& pass) {
  i64 lines = 1;
  for (i64 d = 0; d < pass.line_dimensions; ++d) lines *= sizes_of(pass)[d];
  return lines;
}

// Returns the instruction that starts that many words after the pass's first one.
const Instruction* instruction_at(const PassHeader& pass, i64 word) {
  const i64* first = sizes_of(pass) + pass.line_dimensions + pass.term_dimensions;
  return reinterpret_cast<const Instruction*>(first + word);
}

const PassHeader* next_pass(const PassHeader& pass) {
  return reinterpret_cast<const PassHeader*>(instruction_at(pass, pass.words));
}

// Returns the record of a pass that is a row DFT, and null for any other pass.
const RowDftRecord* row_dft_of(const PassHeader& pass) {
  const Instruction* first = instruction_at(pass, 0);
  return first->opcode == Opcode::kRowDft ? &first->as<RowDftRecord>() : nullptr;
}

// A PassInterpreter takes one task's pieces through all the passes, with arithmetic in type T.
template <class T>
class PassInterpreter {
  using V = Lanes<T>;

 public:
  PassInterpreter(const Task& task, const Header& header, const StorageRecord* storages,
                  const PassHeader* passes)
      : task_(task), header_(header), storages_(storages), passes_(passes) {
    for (i64 i = 0; i < header.storages; ++i)
      has_advice_ |= storages[i].advice != MemoryAdvice::kNone;
    i64 slots = 0;
    const PassHeader* pass = passes;
    for (i64 i = 0; i < header.passes; ++i, pass = next_pass(*pass)) {
      const RowDftRecord* rows = row_dft_of(*pass);
      const i64 tiles = rows ? RowDft<T>::slots(*rows) : tile_count(*pass) * pass->slots;
      slots = larger(slots, stage_buffer_slots(pass->longest_dft) + tiles);
    }
    scratch_ =
        static_cast<char*>(task.scratch(size_t(header.scratch_bytes + slots * kVectorBytes)));
    stage_buffers_ = reinterpret_cast<V*>(scratch_ + header.scratch_bytes);
  }

  void run() {
    const i64 pieces = header_.pieces, pieces_at_once = header_.pieces_at_once;
    // Each round takes `pieces_at_once` pieces through all the passes.
    const Range rounds = share(task_, (pieces + pieces_at_once - 1) / pieces_at_once);
    // A single pass has nothing to keep in the cache, so it takes all its pieces together.
    const i64 stride = header_.passes == 1 ? rounds.end - rounds.begin : 1;
    for (i64 i = rounds.begin; i < rounds.end; i += stride) {
      first_piece_ = i * pieces_at_once;
      const i64 last_piece = smaller(pieces, (i + stride) * pieces_at_once);
      const PassHeader* pass = passes_;
      for (i64 p = 0; p < header_.passes; ++p, pass = next_pass(*pass)) {
        const i64 lines = line_count(*pass) / pieces;
        run_pass(*pass, lines * first_piece_, lines * last_piece);
      }
    }
    if (has_advice_) end_streaming();
  }

 private:
  // Returns the number of tiles that the pass loads together.
  static i64 tile_count(const PassHeader& pass) {
    return (smaller<i64>(pass.lines_at_once, kMaxLinesAtOnce) + kLanes<T> - 1) / kLanes<T>;
  }

  // Returns the start of the storage with that index, or null for an index of -1.
  template <class Number>
  Number* data(i64 index) const {
    if (index < 0) return nullptr;
    const StorageRecord& storage = storages_[index];
    char* start = storage.argument < 0 ? scratch_ : buffer<char>(task_, storage.argument);
    return reinterpret_cast<Number*>(start + storage.offset);
  }

  // Runs a pass on its lines from `begin` up to `end`, a group at a time.
  void run_pass(const PassHeader& pass, i64 begin, i64 end) {
    const i64 together = tile_count(pass) * kLanes<T>;
    tiles_ = stage_buffers_ + stage_buffer_slots(pass.longest_dft);
    if (const RowDftRecord* rows = row_dft_of(pass)) return run_rows(pass, *rows, begin, end);
    slots_ = pass.slots;
    for (i64 t = 0; t < tile_count(pass); ++t) tiles_[t * slots_] = V(0);
    const Instruction* first = instruction_at(pass, 0);
    const Instruction* after_terms = instruction_at(pass, pass.term_words);
    const Instruction* last = instruction_at(pass, pass.words);
    i64 work = 0;
    for (const auto* each = first; has_advice_ && each != last; each = each->next())
      work += each->work();
    LineGroup lines(pass, sizes_of(pass), begin);
    for (; begin < end; begin += together) {
      lines.next(smaller(together, end - begin));
      const i64 later = line_count(pass) - begin - lines.count();
      if (work > 0) {
        expect_transfers(first, last, lines, smaller(together, later));
        prefetcher_.pace(work * tile_count(pass));
      }
      do {
        run_instructions(first, after_terms, lines);
      } while (lines.next_term());
      run_instructions(after_terms, last, lines);
    }
  }

  // Runs a row DFT on the lines from `begin` up to `end`.
  void run_rows(const PassHeader& pass, const RowDftRecord& record, i64 begin, i64 end) {
    constexpr int kRows = RowDft<T>::kRows;
    const RowTables<T> tables{data<const T>(record.twiddles), data<const T>(record.stage_table),
                              data<const T>(record.roots)};
    const RowDft<T> dft(record, tables, stage_buffers_, tiles_, prefetcher_);
    const StorageRecord &from = storages_[record.source], &to = storages_[record.destination];
    const i64* const source = reinterpret_cast<const i64*>(&record + 1) + 2 * record.stages;
    const i64* const destination = source + 2 + pass.line_dimensions;
    const i64 source_size = bytes_of(record.source_type), size = sizeof(T);
    MixedRadixIndex line(sizes_of(pass), pass.line_dimensions, begin);
    const auto offset = [&](const i64* affine, const StorageRecord& storage) {
      return affine[0] + line.dot(affine + 2) - first_piece_ * storage.numbers_per_piece;
    };
    // The rows ahead are taken to be as far apart as those along the last dimension.
    const auto expect = [&](const void* row, i64 bytes, i64 stride) {
      prefetcher_.expect({std::uintptr_t(row) + u64(2 * kRows * stride), bytes, stride, kRows});
    };
    for (; begin < end; begin += kRows) {
      const i64 count = smaller<i64>(kRows, end - begin);
      const char* sources[kRows] = {};
      T* destinations[kRows] = {};
      bool streams = to.advice == MemoryAdvice::kStream;
      for (i64 i = 0; i < count; ++i, line.advance(1)) {
        sources[i] = data<char>(record.source) + offset(source, from) * source_size;
        destinations[i] = data<T>(record.destination) + offset(destination, to);
        streams &= dft.can_stream(destinations[i]);
      }
      if (has_advice_) {
        prefetcher_.forget();
        if (from.advice != MemoryAdvice::kNone)
          expect(sources[0], record.source_numbers * source_size,
                 source[1 + line.count] * source_size);
        if (to.advice != MemoryAdvice::kNone && !streams && record.destination != record.source)
          expect(destinations[0], 2 * record.count * size, destination[1 + line.count] * size);
      }
      dft.run(sources, destinations, count, streams);
    }
  }

  // Tells the prefetcher what `lines` will store, and what the `count` lines after them will load.
  // This thread is likely to get those lines even if they belong to another task.
  void expect_transfers(const Instruction* first, const Instruction* end, const LineGroup& lines,
                        i64 count) {
    LineGroup next = lines;
    next.next(count);
    prefetcher_.forget();
    i64 loaded = -1;
    for (const Instruction* each = first; each != end; each = each->next()) {
      if (each->opcode > Opcode::kStore) continue;
      const auto& transfer = each->as<TransferRecord>();
      const MemoryAdvice advice = storages_[transfer.storage].advice;
      const char* const start = data<char>(transfer.storage);
      if (advice == MemoryAdvice::kNone) continue;
      if (advice == MemoryAdvice::kStream && can_stream<T>(transfer, lines, start)) continue;
      const bool loads = each->opcode == Opcode::kLoad;
      // A pass that works in place stores to memory that it has just loaded.
      if (loads ? count > 0 : transfer.storage != loaded)
        expect_transfer(prefetcher_, transfer, loads ? next : lines, start);
      if (loads) loaded = transfer.storage;
    }
  }

  // Runs the instructions on a group of lines. A load or a store moves all the group's tiles.
  // Between two of those, one tile at a time goes through all the instructions while it is in the
  // cache.
  void run_instructions(const Instruction* instruction, const Instruction* end,
                        const LineGroup& lines) {
    const auto is_transfer = [](const Instruction* each) { return each->opcode <= Opcode::kStore; };
    while (instruction != end) {
      const Instruction* stop = instruction->next();
      if (is_transfer(instruction)) {
        const auto& transfer = instruction->as<TransferRecord>();
        const auto run =
            instruction->opcode == Opcode::kStore ? run_transfer<true, T> : run_transfer<false, T>;
        const StorageRecord& storage = storages_[transfer.storage];
        run(transfer, lines, data<char>(transfer.storage), first_piece_ * storage.numbers_per_piece,
            tiles_, slots_, storage.advice == MemoryAdvice::kStream);
      } else if (instruction->is_one_butterfly() && (stop == end || is_transfer(stop))) {
        // Starting a stage takes as long as a small butterfly, so all the tiles share one.
        const auto& dft = instruction->as<DftRecord>();
        const Tile<T> tile{tiles_};
        run_stage<false, T>(dft.count, tile.points(dft.from, dft.from.re.stride, slots_),
                            tile.points(dft.to, dft.to.re.stride, slots_),
                            (lines.count() + kLanes<T> - 1) / kLanes<T>, data<const T>(dft.storage),
                            1, prefetcher_);
      } else {
        while (stop != end && !is_transfer(stop)) stop = stop->next();
        for (i64 t = 0; t * kLanes<T> < lines.count(); ++t) {
          for (auto* each = instruction; each != stop; each = each->next())
            compute(*each, t, lines);
        }
      }
      instruction = stop;
    }
  }

  // Runs an instruction that is not a load or a store, on tile number `index` of the group.
  void compute(const Instruction& instruction, i64 index, const LineGroup& lines) {
    const Tile<T> tile{tiles_ + index * slots_};
    switch (instruction.opcode) {
      case Opcode::kCopy: return apply(instruction.as<CopyRecord>(), tile);
      case Opcode::kAdd: return apply(instruction.as<AddRecord>(), tile);
      case Opcode::kAccumulate:
        return apply(instruction.as<AccumulateRecord>(), tile, lines.at_first_term());
      case Opcode::kTwiddle: return apply(instruction.as<TwiddleRecord>(), tile);
      case Opcode::kMultiply: {
        const auto& multiply = instruction.as<MultiplyRecord>();
        return apply(multiply, tile, data<const T>(multiply.b.storage));
      }
      case Opcode::kRealFftProcess: {
        const auto& bins = instruction.as<RealFftProcessRecord>();
        return apply(bins, tile, data<const T>(bins.roots.storage));
      }
      case Opcode::kPermute: {
        const auto& permute = instruction.as<PermuteRecord>();
        return apply(permute, tile, data<const u16>(permute.storage));
      }
      case Opcode::kComputeRoots: {
        const auto& roots = instruction.as<ComputeRootsRecord>();
        const i64 *u = reinterpret_cast<const i64*>(&roots + 1), *v = u + lines.affine_words();
        i64 lists[2][kMaxLinesAtOnce];
        const LineValues us = lines.evaluate(u, lists[0]), vs = lines.evaluate(v, lists[1]);
        const i64 first = index * kLanes<T>, lanes = smaller<i64>(kLanes<T>, lines.count() - first);
        return apply(roots, tile, data<const double>(roots.storage), lanes, us.from(first), u[1],
                     vs.from(first), v[1]);
      }
      case Opcode::kButterflies:
        return apply(instruction.as<ButterfliesRecord>(), tile, prefetcher_);
      default: {
        const auto& dft = instruction.as<DftRecord>();
        const bool scaled = instruction.opcode == Opcode::kScaledDft;
        return apply(dft, scaled, tile, data<const T>(dft.storage), stage_buffers_, prefetcher_);
      }
    }
  }

  const Task& task_;
  const Header& header_;
  const StorageRecord* storages_;
  const PassHeader* passes_;
  char* scratch_;
  V *stage_buffers_, *tiles_ = nullptr;
  i64 slots_ = 0, first_piece_ = 0;
  Prefetcher prefetcher_;
  bool has_advice_ = false;
};

}  // namespace

JAXGPU_KERNEL(fft_passes) {
  const GradualUnderflow environment;
  Bytecode bytecode(task);
  const auto& header = bytecode.one<Header>();
  const auto* storages = bytecode.list<StorageRecord>(header.storages);
  const auto* passes = bytecode.list<PassHeader>(0);
  if (header.is_double) return PassInterpreter<double>(task, header, storages, passes).run();
  PassInterpreter<float>(task, header, storages, passes).run();
}

}  // namespace jaxgpu::cpu::fft
