// This file instantiates the loops of each operator for the types that it computes in.
#include "cpu/scan/operator_table.h"

#include <stdexcept>

#include "cpu/scan/boundaries.h"
#include "cpu/scan/chunk_totals.h"
#include "cpu/scan/extremes.h"

namespace jaxgpu::cpu::scan {
namespace {

template <template <class> class Operator, class N>
constexpr OperatorTable make_table() {
  using Number = typename VectorMemory<N>::InLanes;
  constexpr bool kGated = AssociativeLoops<Operator, N>::kGated;
  constexpr bool kCompensated =
      !std::is_integral_v<N> && (kGated || std::is_same_v<Operator<Number>, Product<Number>>);
  using Loops =
      std::conditional_t<kCompensated, ChunkTotals<Operator, N>, AssociativeLoops<Operator, N>>;
  OperatorTable table{
      Loops::kLanes,
      sizeof(typename Loops::Partial),
      {{Loops::template along_slices<false>, Loops::template along_slices<true>},
       {Loops::template down_columns<false>, Loops::template down_columns<true>},
       {Loops::template across_columns<false>, Loops::template across_columns<true>}},
      Loops::join};
  if constexpr (kCompensated) {
    table.running_bytes = Loops::kRunningBytes;
    table.total = Loops::total;
    table.unpack = Loops::unpack;
  }
  if constexpr (kGated) {
    table.from_initial = RecurrenceBoundaries<N>::template from_initial<Loops>;
    table.add_initial = RecurrenceBoundaries<N>::add_initial;
    table.write_last = RecurrenceBoundaries<N>::write_last;
  }
  return table;
}

template <template <class> class Operator, class N>
constexpr OperatorTable kTable = make_table<Operator, N>();

template <template <class> class Operator>
const OperatorTable& for_floats(Type number) {
  if (number == Type::kFloat32) return kTable<Operator, float>;
  if (number == Type::kFloat64) return kTable<Operator, double>;
  throw std::invalid_argument("a scan has no kernel for its type");
}

// Sums and products wrap alike with and without a sign.
template <template <class> class Operator>
const OperatorTable& for_arithmetic(Type number) {
  switch (number) {
    case Type::kInt32:
    case Type::kUint32: return kTable<Operator, u32>;
    case Type::kInt64:
    case Type::kUint64: return kTable<Operator, u64>;
    case Type::kComplex64: return kTable<Operator, Complex<float>>;
    case Type::kComplex128: return kTable<Operator, Complex<double>>;
    default: return for_floats<Operator>(number);
  }
}

template <template <class> class Operator, template <class> class OfFloats>
const OperatorTable& for_comparison(Type number) {
  switch (number) {
    case Type::kInt32: return kTable<Operator, i32>;
    case Type::kUint32: return kTable<Operator, u32>;
    case Type::kInt64: return kTable<Operator, i64>;
    case Type::kUint64: return kTable<Operator, u64>;
    default: return for_floats<OfFloats>(number);
  }
}

}  // namespace

const OperatorTable& operator_table(Function function, Type number) {
  switch (function) {
    case Function::kSum: return for_arithmetic<Sum>(number);
    case Function::kProduct: return for_arithmetic<Product>(number);
    case Function::kMaximum: return for_comparison<Maximum, FloatMaximum>(number);
    case Function::kMinimum: return for_comparison<Minimum, FloatMinimum>(number);
    case Function::kLogSumExp: return for_floats<LogSumExp>(number);
    case Function::kAffine: return for_arithmetic<Affine>(number);
  }
  throw std::invalid_argument("a scan has an unknown function");
}

}  // namespace jaxgpu::cpu::scan
