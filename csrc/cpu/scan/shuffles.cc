#include "cpu/scan/shuffles.h"

#include <initializer_list>

namespace jaxgpu::cpu::scan {
namespace {

// Returns the permutation that fills lane i from lane `source(i)`.
template <class Source>
Permutation make_permutation(int lanes, Source source) {
  const int each = Lanes<i32>::kCount / lanes;
  i32 words[Lanes<i32>::kCount];
  for (int i = 0; i < Lanes<i32>::kCount; ++i) words[i] = source(i / each) * each + i % each;
  return Permutation(words);
}

// Builds the shuffles for `columns` columns. If `group` is more than 1, they serve the order of
// lanes that `regroup` leaves in that many vectors.
Shuffles make_shuffles(int lanes, int columns, bool reverse, int group = 1) {
  const int squares = lanes / group;
  const auto mirrored = [&](int square) { return reverse ? squares - 1 - square : square; };
  const auto place = [&](int lane) { return lane % group * squares + mirrored(lane / group); };
  const auto lane_at = [&](int at) { return mirrored(at % squares) * group + at / squares; };
  const auto from_step = [&](int step) {
    return make_permutation(
        lanes, [&](int lane) { return lane_at(step * columns + place(lane) % columns); });
  };
  Shuffles shuffles{};
  shuffles.reverse = reverse;
  for (int& round = shuffles.rounds; columns << (round + 1) <= lanes; ++round) {
    const int distance = columns << round;
    const auto has_no_earlier = [&](int lane) { return place(lane) < distance; };
    shuffles.earlier[round] = make_permutation(lanes, [&](int lane) {
      return has_no_earlier(lane) ? lane : lane_at(place(lane) - distance);
    });
    for (int i = 0; i < Lanes<i32>::kCount; ++i) {
      shuffles.no_earlier[round][i] = -i32(has_no_earlier(i * lanes / Lanes<i32>::kCount));
    }
  }
  for (int i = 0; i < Lanes<i32>::kCount; ++i) {
    shuffles.step[i] = place(i * lanes / Lanes<i32>::kCount) / columns;
  }
  shuffles.first = from_step(0);
  shuffles.last = from_step((1 << shuffles.rounds) - 1);
  return shuffles;
}

// Every Shuffles is built once and kept in a table, because building one takes longer than the rest
// of a small call.
template <int Count>
struct ShuffleTable {
  Shuffles entries[Count / 2][2], grouped[2];

  ShuffleTable() {
    for (int columns = 1; columns <= Count / 2; ++columns) {
      for (const bool reverse : {false, true})
        entries[columns - 1][reverse] = make_shuffles(Count, columns, reverse);
    }
    for (const bool reverse : {false, true}) {
      grouped[reverse] = make_shuffles(Count, 1, reverse, group_size(Count));
      entries[0][reverse].grouped = &grouped[reverse];
    }
  }
};

}  // namespace

const Shuffles* shuffles_for(i64 lanes, i64 columns, bool reverse) {
  if (2 * columns > lanes) return nullptr;
  static const ShuffleTable<Lanes<i32>::kCount> of_32_bits;
  static const ShuffleTable<Lanes<i64>::kCount> of_64_bits;
  return &(lanes == Lanes<i32>::kCount ? of_32_bits.entries
                                       : of_64_bits.entries)[columns - 1][reverse];
}

}  // namespace jaxgpu::cpu::scan
