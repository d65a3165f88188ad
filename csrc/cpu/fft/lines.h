// This file tracks which lines a pass is working on, and evaluates an affine for each of them.
#pragma once

#include "cpu/fft/format.h"

namespace jaxgpu::cpu::fft {

// No pass has more dimensions, as the planner drops those of size 1 and no array has 2^63 elements.
constexpr int kMaxDimensions = 64;

// A MixedRadixIndex has one digit for each dimension. Its last digit is the least significant.
struct MixedRadixIndex {
  const i64* sizes;
  i64 count;
  i64 digits[kMaxDimensions];

  MixedRadixIndex(const i64* dimensions, i64 dimension_count, i64 number)
      : sizes(dimensions), count(dimension_count) {
    for (i64 d = count - 1; d >= 0; --d) {
      digits[d] = number < sizes[d] ? number : number % sizes[d];
      number = number < sizes[d] ? 0 : number / sizes[d];
    }
  }

  MixedRadixIndex(const MixedRadixIndex& other) : sizes(other.sizes), count(other.count) {
    for (i64 d = 0; d < count; ++d) digits[d] = other.digits[d];
  }

  // Returns how many indices, from this one on, differ only in the last digit.
  i64 run() const { return sizes[count - 1] - digits[count - 1]; }

  // Adds `by`, which must not be more than `run()`.
  void advance(i64 by) {
    digits[count - 1] += by;
    for (i64 d = count - 1; d > 0 && digits[d] == sizes[d]; --d) digits[d] = 0, ++digits[d - 1];
  }

  i64 dot(const i64* coefficients) const {
    i64 total = 0;
    for (i64 d = 0; d < count; ++d) total += digits[d] * coefficients[d];
    return total;
  }
};

// LineValues has one integer for each of some lines. Most often the integers are evenly spaced, and
// `list` is then null.
struct LineValues {
  i64 first, stride;
  const i64* list;

  i64 operator[](i64 line) const { return list ? list[line] : first + line * stride; }
  // Returns the values of the lines from `line` on.
  LineValues from(i64 line) const { return {(*this)[line], stride, list ? list + line : nullptr}; }
};

// A LineGroup is the consecutive lines that a pass loads together, and the term that it has
// reached.
class LineGroup {
 public:
  LineGroup(const PassHeader& pass, const i64* sizes, i64 first)
      : first_(sizes, pass.line_dimensions, first),
        term_(sizes + pass.line_dimensions, pass.term_dimensions, 0) {}

  i64 count() const { return count_; }
  // Returns the number of words that an affine takes in this pass.
  i64 affine_words() const { return 2 + first_.count + term_.count; }

  // Moves on to the next `count` lines.
  void next(i64 count) {
    for (i64 left = count_, run; left > 0; left -= run) {
      first_.advance(run = smaller(left, first_.run()));
    }
    count_ = count;
  }

  bool at_first_term() const { return terms_done_ == 0; }
  // Moves on to the next term. After the last term, it returns false and goes back to the first.
  bool next_term() {
    if (term_.count == 0) return false;
    term_.advance(1);
    if (term_.digits[0] < term_.sizes[0]) return ++terms_done_;
    term_.digits[0] = terms_done_ = 0;
    return false;
  }

  // Returns an affine's value at position 0 of each line, plus `offset`. The result may point into
  // `list`, which must have space for a value for each line.
  LineValues evaluate(const i64* affine, i64* list, i64 offset = 0) const {
    const i64 *coefficients = affine + 2, stride = coefficients[first_.count - 1];
    const i64 start = offset + affine[0] + term_.dot(coefficients + first_.count);
    if (count_ <= first_.run()) return {start + first_.dot(coefficients), stride, nullptr};
    MixedRadixIndex line = first_;
    for (i64 done = 0, run; done < count_; done += run) {
      run = smaller(count_ - done, line.run());
      const i64 first = start + line.dot(coefficients);
      for (i64 i = 0; i < run; ++i) list[done + i] = first + i * stride;
      line.advance(run);
    }
    return {list[0], stride, list};
  }

 private:
  MixedRadixIndex first_, term_;
  i64 count_ = 0, terms_done_ = 0;
};

}  // namespace jaxgpu::cpu::fft
