// Which lines the lanes of a tile hold, and what an affine comes to in each.
#pragma once

#include "cpu/fft/format.h"

namespace jaxgpu::cpu::fft {

// jaxgpu/_fft/cpu/encoding.py drops those of size 1, and no array has 2^63 elements.
constexpr int kMostDimensions = 64;

// A number in a mixed radix, with the last digit the least.
struct Digits {
  const i64* sizes;
  i64 count;
  i64 of[kMostDimensions];

  Digits(const i64* dimensions, i64 dimension_count, i64 number)
      : sizes(dimensions), count(dimension_count) {
    for (i64 d = count - 1; d >= 0; --d) {
      of[d] = number < sizes[d] ? number : number % sizes[d];
      number = number < sizes[d] ? 0 : number / sizes[d];
    }
  }

  Digits(const Digits& other) : sizes(other.sizes), count(other.count) {
    for (i64 d = 0; d < count; ++d) of[d] = other.of[d];
  }

  // How many numbers from this one on differ only in the last digit.
  i64 run() const { return sizes[count - 1] - of[count - 1]; }

  // By no more than `run()`.
  void advance(i64 by) {
    of[count - 1] += by;
    for (i64 d = count - 1; d > 0 && of[d] == sizes[d]; --d) of[d] = 0, ++of[d - 1];
  }

  i64 dot(const i64* coefficients) const {
    i64 total = 0;
    for (i64 d = 0; d < count; ++d) total += of[d] * coefficients[d];
    return total;
  }
};

// A value for each of some lines. Most often they go up in equal steps, and need no list.
struct Values {
  i64 first, step;
  const i64* list;

  i64 operator[](i64 line) const { return list ? list[line] : first + line * step; }
  Values from(i64 line) const { return {(*this)[line], step, list ? list + line : nullptr}; }
};

// The lines that move together, as runs along the last dimension, and the term in hand.
class Lines {
 public:
  static constexpr int kMost = 128;

  Lines(const Pass& pass, const i64* sizes, i64 first)
      : first_(sizes, pass.line_dimensions, first),
        term_(sizes + pass.line_dimensions, pass.term_dimensions, 0) {}

  i64 count() const { return count_; }
  i64 affine_words() const { return 2 + first_.count + term_.count; }

  // Goes on to the next `count` lines.
  void next(i64 count) {
    for (i64 left = count_, run; left > 0; left -= run) {
      first_.advance(run = smaller(left, first_.run()));
    }
    count_ = count;
  }

  bool at_first_term() const { return terms_done_ == 0; }
  // Returns false after the last, and starts again.
  bool next_term() {
    if (term_.count == 0) return false;
    term_.advance(1);
    if (term_.of[0] < term_.sizes[0]) return ++terms_done_;
    term_.of[0] = terms_done_ = 0;
    return false;
  }

  // Its value at position 0 of each line, plus `offset`. `room` has space for a list.
  Values evaluate(const i64* affine, i64* room, i64 offset = 0) const {
    const i64 *coefficients = affine + 2, step = coefficients[first_.count - 1];
    const i64 start = offset + affine[0] + term_.dot(coefficients + first_.count);
    if (count_ <= first_.run()) return {start + first_.dot(coefficients), step, nullptr};
    Digits line = first_;
    for (i64 done = 0, run; done < count_; done += run) {
      run = smaller(count_ - done, line.run());
      const i64 first = start + line.dot(coefficients);
      for (i64 i = 0; i < run; ++i) room[done + i] = first + i * step;
      line.advance(run);
    }
    return {room[0], step, room};
  }

 private:
  Digits first_, term_;
  i64 count_ = 0, terms_done_ = 0;
};

}  // namespace jaxgpu::cpu::fft
