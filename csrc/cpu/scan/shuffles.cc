#include "cpu/scan/shuffles.h"

#include <initializer_list>

namespace jaxgpu::cpu::scan {
namespace {

Shuffles made(int lanes, int columns, bool reverse) {
  const auto place = [&](int lane) { return reverse ? lanes - 1 - lane : lane; };
  const auto from_step = [&](int step) {
    return Permutation::of(lanes,
                           [&](int lane) { return place(step * columns + place(lane) % columns); });
  };
  const auto back = [&](int distance) {
    return Permutation::of(lanes, [&](int lane) {
      return place(lane) < distance ? lane : place(place(lane) - distance);
    });
  };
  Shuffles shuffles{};
  for (int& round = shuffles.rounds; columns << (round + 1) <= lanes; ++round) {
    shuffles.earlier[round] = back(columns << round);
    shuffles.alone[round] = shuffles.earlier[round].words == back(0).words;
  }
  shuffles.first = from_step(0);
  shuffles.last = from_step((1 << shuffles.rounds) - 1);
  return shuffles;
}

// Making one takes longer than the rest of a small call.
template <int Count>
struct Table {
  Shuffles entries[Count - 1][2];

  Table() {
    for (int columns = 1; columns < Count; ++columns) {
      for (const bool reverse : {false, true})
        entries[columns - 1][reverse] = made(Count, columns, reverse);
    }
  }
};

}  // namespace

const Shuffles& shuffles_for(i64 lanes, i64 columns, bool reverse) {
  static const Table<Lanes<i32>::kCount> single;
  static const Table<Lanes<i64>::kCount> twice;
  return (lanes == Lanes<i32>::kCount ? single.entries : twice.entries)[columns - 1][reverse];
}

}  // namespace jaxgpu::cpu::scan
