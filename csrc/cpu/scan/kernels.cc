// This file defines the scans' kernels. A *slice* is all the steps and columns at one outer index.
// A scan of whole slices is one launch of `scan_lines`. Slices that are cut into chunks take the
// three launches of reduce-then-scan:
//
//   scan_totals     reduces each chunk of a slice, except the last, to its total.
//   scan_prefixes   scans the totals of each slice, so that each covers all the chunks so far.
//   scan_lines      scans each chunk, starting from the total of the chunks before it.
//
// The fourth kernel, `scan_gains`, multiplies the gates of whole slices. When a recurrence is split
// over a mesh, each device passes these products to the other devices.
#include "cpu/scan/scanner.h"

namespace jaxgpu::cpu::scan {
namespace {

// Strips that are scanned together have at most this many bytes in a step, so that their partials
// stay in the L1 cache.
constexpr i64 kWidestBytes = 4096;

// A SliceChunks says which steps each chunk of a slice has, and where the chunk's total is stored.
class SliceChunks {
 public:
  SliceChunks(const Task& task, const Header& header)
      : header_(header),
        count_(ceil_div(header.length, header.chunk_steps)),
        totals_(buffer<char>(task, header.totals)),
        bytes_(kTotalNumbers * ceil_div(header.inner, kMostLanes) * kMostLanes *
               bytes_of(header.number)) {}

  i64 count() const { return count_; }

  Range steps(i64 chunk) const {
    return {chunk * header_.chunk_steps,
            smaller((chunk + 1) * header_.chunk_steps, header_.length)};
  }

  // The address that this returns need not have the alignment of a partial.
  char* total(i64 slice, i64 chunk) const {
    return totals_ + (slice * (count_ - 1) + chunk) * bytes_;
  }

 private:
  const Header& header_;
  const i64 count_;
  char* const totals_;
  const i64 bytes_;
};

void scan_chunks(const Task& task, Bytecode& bytecode, const Header& header) {
  const SliceChunks chunks(task, header);
  Scanner scanner(task, bytecode, header, header.inner);
  const Range mine = share(task, header.outer * chunks.count());
  for (i64 piece = mine.begin; piece < mine.end; ++piece) {
    const i64 slice = piece / chunks.count(), chunk = piece % chunks.count();
    const char* prefix = chunk > 0 ? chunks.total(slice, chunk - 1) : nullptr;
    scanner.scan_chunk(slice, chunks.steps(chunk), prefix, nullptr);
  }
}

// Calls `visit(scanner, outer, columns)` for the task's pieces. Neighbouring strips are visited
// together, as far as they fit in kWidestBytes.
template <class Visit>
void for_each_strip(const Task& task, Bytecode& bytecode, const Header& header, Visit visit) {
  const Range mine = share(task, header.outer * header.strips);
  if (mine.begin == mine.end) return;
  if (header.strips == 1) {
    Scanner scanner(task, bytecode, header, header.inner);
    return visit(scanner, mine, {0, header.inner});
  }
  const i64 units = header.inner / kMostLanes, each = units / header.strips;
  const i64 extra = units % header.strips, widest = (each + (extra > 0)) * kMostLanes;
  const auto edge = [&](i64 strip) {
    return strip == header.strips ? header.inner
                                  : (strip * each + smaller(strip, extra)) * kMostLanes;
  };
  const i64 fitting = larger<i64>(1, kWidestBytes / (widest * bytes_of(header.number)));
  const i64 together = smaller(smaller(fitting, header.strips), mine.end - mine.begin);
  Scanner scanner(task, bytecode, header, together * widest + header.inner % kMostLanes);
  for (i64 piece = mine.begin; piece < mine.end;) {
    const i64 slice = piece / header.strips, strip = piece % header.strips;
    const i64 count = smaller(together, smaller(header.strips - strip, mine.end - piece));
    visit(scanner, {slice, slice + 1}, {edge(strip), edge(strip + count)});
    piece += count;
  }
}

}  // namespace

JAXGPU_KERNEL(scan_totals) {
  Bytecode bytecode(task);
  const Header& header = bytecode.one<Header>();
  const SliceChunks chunks(task, header);
  Scanner scanner(task, bytecode, header, header.inner);
  const i64 each = chunks.count() - 1;
  const Range mine = share(task, header.outer * each);
  for (i64 piece = mine.begin; piece < mine.end; ++piece) {
    const i64 slice = piece / each, chunk = piece % each;
    scanner.scan_chunk(slice, chunks.steps(chunk), nullptr, chunks.total(slice, chunk));
  }
}

JAXGPU_KERNEL(scan_prefixes) {
  const Header& header = Bytecode(task).one<Header>();
  const OperatorTable& table = operator_table(header.function, header.number);
  const SliceChunks chunks(task, header);
  const i64 vectors = ceil_div(header.inner, table.lanes), bytes = vectors * table.partial_bytes;
  auto* levels =
      static_cast<char*>(task.scratch(size_t(PairwisePrefix::bytes(chunks.count(), bytes))));
  const Range mine = share(task, header.outer);
  for (i64 slice = mine.begin; slice < mine.end; ++slice) {
    PairwisePrefix prefixes(table, levels, vectors, nullptr);
    for (i64 chunk = 0; chunk < chunks.count() - 1; ++chunk) {
      memcpy(prefixes.next(), chunks.total(slice, chunk), size_t(bytes));
      prefixes.add();
      memcpy(chunks.total(slice, chunk), prefixes.all(), size_t(bytes));
    }
  }
}

JAXGPU_KERNEL(scan_lines) {
  Bytecode bytecode(task);
  const Header& header = bytecode.one<Header>();
  if (header.chunk_steps < header.length) return scan_chunks(task, bytecode, header);
  for_each_strip(task, bytecode, header, [](Scanner& scanner, Range outer, Range columns) {
    scanner.scan_whole_slices(outer, columns);
  });
}

JAXGPU_KERNEL(scan_gains) {
  Bytecode bytecode(task);
  const Header& header = bytecode.one<Header>();
  for_each_strip(task, bytecode, header, [&](Scanner& scanner, Range outer, Range columns) {
    scanner.write_gains(outer, columns, buffer<char>(task, 0), buffer<i32>(task, 1));
  });
}

}  // namespace jaxgpu::cpu::scan
