// This file defines the kernels of Mamba's selective scan, which divide the strips among tasks.
//
//   scan_selective_forward    finds the result, the last state and the checkpoints.
//   scan_selective_tangent    finds the tangents of the result and the last state.
//   scan_selective_backward   finds the cotangents of the inputs.
//   scan_selective_sums       adds up the parts of the cotangents of B and C.
//
// No two tasks write to the same number, so the results do not depend on the threads.
#include "cpu/scan/selective/backward.h"
#include "cpu/scan/selective/forward.h"

namespace jaxgpu::cpu::scan::selective {
namespace {

// Calls `visit(arrays, strip, part, is_first)` for each strip in each of the task's parts.
template <class T, class Visit>
void for_each_strip_in(const Task& task, Visit visit) {
  Bytecode bytecode(task);
  const Header& header = bytecode.one<Header>();
  const Arrays<T> arrays(task, bytecode);
  const i64 runs = ceil_div(header.groups, header.strip_groups);
  const i64 strips = ceil_div(header.width, header.strip_width);
  const Range mine = share(task, header.batch * runs * header.parts);
  for (i64 index = mine.begin; index < mine.end; ++index) {
    const i64 part = index % header.parts, member = index / header.parts / runs;
    const i64 group = index / header.parts % runs * header.strip_groups;
    const Range groups{group, smaller(group + header.strip_groups, header.groups)};
    const i64 begin = strips * part / header.parts, end = strips * (part + 1) / header.parts;
    for (i64 strip = begin; strip < end; ++strip) {
      const i64 column = strip * header.strip_width;
      const Range columns{column, smaller(column + header.strip_width, header.width)};
      visit(arrays, Strip<T>(header, member, groups, columns), part, strip == begin);
    }
  }
}

template <class Visit>
void for_each_strip(const Task& task, Visit visit) {
  const bool is_single = Bytecode(task).one<Header>().number == Type::kFloat32;
  is_single ? for_each_strip_in<float>(task, visit) : for_each_strip_in<double>(task, visit);
}

template <int Orders, class T>
void scan_forward(const Task& task, const Arrays<T>& arrays, const Strip<T>& strip) {
  Forward<T, Orders>(task, arrays, strip).run();
}

template <class T>
void add_parts(const Task& task, const SumsHeader& header, const SumRecord& record) {
  // The sums and one part's terms stay in the L1 cache.
  constexpr i64 kColumns = 1024;
  T sums[kColumns], some[kColumns];
  const Array<T> terms(task, record.terms), total(task, record.total);
  const Range mine = share(task, header.size);
  for (i64 first = mine.begin; first < mine.end; first += kColumns) {
    const i64 columns = smaller(kColumns, mine.end - first);
    for (i64 part = 0; part < header.parts; ++part) {
      terms.load({0, part * header.size + first, 0, 1, columns}, part == 0 ? sums : some, columns);
      if (part > 0) add_to(sums, some, columns);
    }
    total.store({0, first, 0, 1, columns}, sums, columns);
  }
}

}  // namespace

JAXGPU_KERNEL(scan_selective_forward) {
  for_each_strip(task, [&](const auto& arrays, const auto& strip, i64, bool) {
    scan_forward<1>(task, arrays, strip);
  });
}

JAXGPU_KERNEL(scan_selective_tangent) {
  for_each_strip(task, [&](const auto& arrays, const auto& strip, i64, bool) {
    scan_forward<2>(task, arrays, strip);
  });
}

JAXGPU_KERNEL(scan_selective_backward) {
  for_each_strip(task, [&](const auto& arrays, const auto& strip, i64 part, bool is_first) {
    Backward(task, arrays, strip, part, is_first).run();
  });
}

JAXGPU_KERNEL(scan_selective_sums) {
  Bytecode bytecode(task);
  const SumsHeader& header = bytecode.one<SumsHeader>();
  const auto add = header.number == Type::kFloat32 ? add_parts<float> : add_parts<double>;
  for (i64 i = 0; i < header.count; ++i) add(task, header, bytecode.one<SumRecord>());
}

}  // namespace jaxgpu::cpu::scan::selective
