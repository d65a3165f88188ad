// The scans' kernels. Lines that are cut into chunks take all three of these, and others the last.
//
//   scan_totals     totals each chunk but the last of every line
//   scan_prefixes   turns a line's totals into those of all its chunks so far
//   scan_lines      scans each piece, from the total before it
//
// scan_gains stands apart. It multiplies the gates of whole lines, for a device to pass on.
#include "cpu/scan/scanner.h"

namespace jaxgpu::cpu::scan {
namespace {

// Of the strips that are scanned at once, so that their runs stay in the first cache.
constexpr i64 kWidestBytes = 4096;

class Chunks {
 public:
  Chunks(const Task& task, const Header& header)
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

  // It need not be aligned as runs are.
  char* total(i64 line, i64 chunk) const {
    return totals_ + (line * (count_ - 1) + chunk) * bytes_;
  }

 private:
  const Header& header_;
  const i64 count_;
  char* const totals_;
  const i64 bytes_;
};

void scan_chunks(const Task& task, Bytecode& bytecode, const Header& header) {
  const Chunks chunks(task, header);
  Scanner scanner(task, bytecode, header, header.inner);
  const Range mine = share(task, header.outer * chunks.count());
  for (i64 piece = mine.begin; piece < mine.end; ++piece) {
    const i64 line = piece / chunks.count(), chunk = piece % chunks.count();
    const char* prefix = chunk > 0 ? chunks.total(line, chunk - 1) : nullptr;
    scanner.chunk(line, chunks.steps(chunk), prefix, nullptr);
  }
}

// A task's neighbouring strips are scanned together, as far as they fit.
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
    const i64 line = piece / header.strips, strip = piece % header.strips;
    const i64 count = smaller(together, smaller(header.strips - strip, mine.end - piece));
    visit(scanner, {line, line + 1}, {edge(strip), edge(strip + count)});
    piece += count;
  }
}

}  // namespace

JAXGPU_KERNEL(scan_totals) {
  Bytecode bytecode(task);
  const Header& header = bytecode.one<Header>();
  const Chunks chunks(task, header);
  Scanner scanner(task, bytecode, header, header.inner);
  const i64 each = chunks.count() - 1;
  const Range mine = share(task, header.outer * each);
  for (i64 piece = mine.begin; piece < mine.end; ++piece) {
    const i64 line = piece / each, chunk = piece % each;
    scanner.chunk(line, chunks.steps(chunk), nullptr, chunks.total(line, chunk));
  }
}

JAXGPU_KERNEL(scan_prefixes) {
  const Header& header = Bytecode(task).one<Header>();
  const Routines& routines = routines_for(header.function, header.number);
  const Chunks chunks(task, header);
  const i64 runs = ceil_div(header.inner, routines.lanes), bytes = runs * routines.run_bytes;
  auto* levels = static_cast<char*>(task.scratch(size_t(Prefixes::bytes(chunks.count(), bytes))));
  const Range mine = share(task, header.outer);
  for (i64 line = mine.begin; line < mine.end; ++line) {
    Prefixes prefixes(routines, levels, runs, nullptr);
    for (i64 chunk = 0; chunk < chunks.count() - 1; ++chunk) {
      memcpy(prefixes.next(), chunks.total(line, chunk), size_t(bytes));
      prefixes.add();
      memcpy(chunks.total(line, chunk), prefixes.all(), size_t(bytes));
    }
  }
}

JAXGPU_KERNEL(scan_lines) {
  Bytecode bytecode(task);
  const Header& header = bytecode.one<Header>();
  if (header.chunk_steps < header.length) return scan_chunks(task, bytecode, header);
  for_each_strip(task, bytecode, header, [](Scanner& scanner, Range outer, Range columns) {
    scanner.lines(outer, columns);
  });
}

JAXGPU_KERNEL(scan_gains) {
  Bytecode bytecode(task);
  const Header& header = bytecode.one<Header>();
  for_each_strip(task, bytecode, header, [&](Scanner& scanner, Range outer, Range columns) {
    scanner.gains(outer, columns, buffer<char>(task, 0), buffer<i32>(task, 1));
  });
}

}  // namespace jaxgpu::cpu::scan
