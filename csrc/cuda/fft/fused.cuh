// This adapter takes the place of a GlobalArray whose elements are never stored. Fused code
// computes them as they are loaded, or carries on from them as they are stored.
#pragma once

#include "core/convert.h"
#include "cuda/fft/lines.cuh"

namespace jaxgpu::fft {

// The array's numbers have the type Number, and a Value is Width of them. Its axis has Length
// positions, and with Short the adapter is asked for later ones too, which do not exist.
template <class Code, class Number, class Value, int Width, i64 Length, bool Short>
struct FusedArray {
  Code code;

  JAXGPU_INLINE Value load(const LineId& line, i64 p) const { return load_if(true, line, p); }
  JAXGPU_INLINE void store(const LineId& line, i64 p, Value value) const {
    store_if(true, line, p, value);
  }

  // A position that does not exist computes the first one. A branch around the code would keep the
  // loads of one point from starting before those of the point before have arrived.
  JAXGPU_INLINE Value load_if(bool exists, const LineId& line, i64 p) const {
    exists &= !Short || p < Length;
    Number numbers[Width];
    code(line.outer, exists ? p : 0, line.column, numbers);
    if constexpr (Width == 1) {
      return exists ? convert<Value>(numbers[0]) : Value{};
    } else {
      return exists ? convert<Value>(Complex<Number>{numbers[0], numbers[1]}) : Value{};
    }
  }

  JAXGPU_INLINE void store_if(bool exists, const LineId& line, i64 p, Value value) const {
    Number numbers[Width];
    if constexpr (Width == 1) {
      numbers[0] = convert<Number>(value);
    } else {
      numbers[0] = convert<Number>(value.re);
      numbers[1] = convert<Number>(value.im);
    }
    if (exists && (!Short || p < Length)) code(line.outer, p, line.column, numbers);
  }
};

// This change makes a term of a line sum. The code takes Width numbers of the type Number, and
// gives as many of the type Term, which make up a Total.
template <class Code, class Number, class Term, class Total, int Width>
struct FusedTerm {
  Code code;

  template <class Value>
  JAXGPU_INLINE Total operator()(const LineId& line, i64 p, Value value) const {
    const i64 index = line.outer * line.inner + line.column;
    Term terms[Width];
    if constexpr (Width == 1) {
      const Number numbers[] = {convert<Number>(value)};
      code(index, p, numbers, terms);
      return terms[0];
    } else {
      const Number numbers[] = {convert<Number>(value.re), convert<Number>(value.im)};
      code(index, p, numbers, terms);
      return {terms[0], terms[1]};
    }
  }
};

}  // namespace jaxgpu::fft
