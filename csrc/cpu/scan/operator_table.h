// This file is the interface between the Scanner and an operator. The Scanner sees only bytes and
// function pointers, so it is compiled once for all operators and types.
//
// A partial is the combination of some consecutive steps of one vector of columns. For each lane it
// holds a state, and says whether a reset lies among the steps. A strip has one partial for each
// vector of its columns. The last vector overlaps the one before it, unless the strip's width is a
// multiple of the number of lanes.
#pragma once

#include "cpu/scan/format.h"
#include "cpu/scan/shuffles.h"

namespace jaxgpu::cpu::scan {

// A StridedView locates a matrix of steps by columns. A stride of 0 repeats the numbers, and a
// whole vector can be read at any position. `start` is null for an array that is absent.
struct StridedView {
  char* start = nullptr;
  // Both strides count bytes.
  i64 step_stride = 0, column_stride = 0;

  char* at(i64 step, i64 column = 0) const {
    return start + step * step_stride + column * column_stride;
  }

  // Returns a view of every `stride`th step, starting from `first`.
  StridedView steps(i64 first, i64 stride) const {
    return start ? StridedView{at(first), step_stride * stride, column_stride} : StridedView{};
  }
};

constexpr i64 kCacheLineBytes = 64;

// Prefetches into the L2 cache, which takes more requests at once than the L1 cache. The address
// need not be valid.
JAXGPU_INLINE void prefetch(const char* start, i64 offset) {
  __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(start) + u64(offset)),
                     0, 2);
}

// A tile loop takes each vector of `width` columns through `count` rows of these views. A row is
// one step, or one vector of steps if the array is narrow.
struct LoopArguments {
  StridedView terms, gates;
  // The resets are integers as wide as a lane.
  StridedView resets;
  // The results are absent if only the total is wanted.
  StridedView results;
  i64 count, width;
  // The `count` rows hold this many steps in all.
  i64 steps;
  // The loop prefetches this many rows ahead.
  i64 ahead;
  // The loop adds the tile's steps to these partials.
  void* running;
  // `started` says whether `running` holds any steps yet.
  bool started;
  // `starts_section` says whether the tile is the first of a section.
  bool starts_section;
  // These partials cover all the steps before `running`. The pointer is null if there are none.
  const void* prefix;
  // `identity` points to a number if the scan is exclusive, and is null otherwise.
  const void* identity;
  // An exclusive scan keeps the latest inclusive results here from one tile to the next.
  void* previous;
  const Shuffles* shuffles;
};

// A BoundarySteps views the first or the last step of several slices of a recurrence. Each row of
// its views belongs to one slice.
struct BoundarySteps {
  StridedView terms, gates, resets, states;
  i64 slices, width;
  bool transposed;
};

enum LoopOrder {
  // A vector holds several steps.
  kAlongLines,
  // Each vector of columns goes through all the steps, with its partial in registers.
  kDownColumns,
  // Each step goes through all the columns, which is the order of memory.
  kAcrossColumns,
  kOrders,
};

// An OperatorTable holds the functions of one operator for one type.
struct OperatorTable {
  i64 lanes, partial_bytes;
  // The second index says whether the tile has resets.
  void (*loop[kOrders][2])(const LoopArguments&);
  // Combines `vectors` pairs of partials.
  void (*join)(const void* earlier, const void* later, void* both, i64 vectors);

  // Only the compensated loops have the next three members. Their `running` is not an array of
  // partials: it lasts from section to section, and has `running_bytes` bytes for each vector.
  i64 running_bytes = 0;
  // Turns `running` into partials.
  void (*total)(const void* running, i64 vectors, const Shuffles* shuffles, bool resets,
                void* totals) = nullptr;

  // Writes the gain of each column of such partials.
  void (*unpack)(const void* partials, i64 width, char* mantissas, i32* exponents) = nullptr;

  // Only a recurrence has the remaining members. The first makes partials that end in the given
  // initial states.
  void (*from_initial)(StridedView states, i64 width, const Permutation* spread,
                       void* partials) = nullptr;
  // Adds the contribution of the initial states to the terms of the first steps.
  void (*add_initial)(const BoundarySteps&) = nullptr;
  // Writes the last states. The caller passes the results of the last steps as `terms`.
  void (*write_last)(const BoundarySteps&) = nullptr;
};

const OperatorTable& operator_table(Function function, Type number);

}  // namespace jaxgpu::cpu::scan
