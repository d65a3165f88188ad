// This file runs the instructions that work within one tile, which format.h defines. Each one reads
// a position of all its operands before it writes that position of its results, so operands and
// results may be the same slots.
#pragma once

#include "core/real.h"
#include "cpu/fft/lines.h"
#include "cpu/fft/stages.h"

namespace jaxgpu::cpu::fft {

// A Tile reads and writes its slots through the views of the bytecode.
template <class T>
struct Tile {
  using V = Lanes<T>;
  using ComplexLanes = Complex<V>;
  V* slots;

  JAXGPU_INLINE V& at(SlotView view, i64 p) const { return slots[view.start + p * view.stride]; }
  JAXGPU_INLINE ComplexLanes get(const ComplexView& view, i64 p) const {
    return {at(view.re, p), at(view.im, p)};
  }
  JAXGPU_INLINE void put(const ComplexView& view, i64 p, ComplexLanes value) const {
    at(view.re, p) = value.re;
    at(view.im, p) = value.im;
  }

  // Returns butterflies that start at position 0 of the view. Both strides count slots.
  JAXGPU_INLINE ButterflyPoints<T> points(const ComplexView& view, i64 point_stride,
                                          i64 butterfly_stride) const {
    return {&at(view.re, 0), view.im.start - view.re.start, point_stride, butterfly_stride};
  }

  // Calls `use` with a function from a position to the multiplier's value there. `table` is the
  // multiplier's storage, if it has one.
  template <class Use>
  JAXGPU_INLINE void with_multiplier(Multiplier multiplier, const T* table, Use use) const {
    const ComplexView view = multiplier.view;
    if (multiplier.storage < 0) return use([&](i64 p) { return get(view, p); });
    use([&](i64 p) {
      return ComplexLanes{V(table[view.re.start + p * view.re.stride]),
                          V(table[view.im.start + p * view.im.stride])};
    });
  }
};

// The functions below take their records by value, so the compiler knows that no store to a slot
// changes a record.

template <class T>
JAXGPU_NO_INLINE void apply(const CopyRecord copy, const Tile<T> tile) {
  const Lanes<T> scale(copy.scale);
  for (i64 p = 0; p < copy.count; ++p) tile.at(copy.to, p) = tile.at(copy.from, p) * scale;
}

template <class T>
JAXGPU_NO_INLINE void apply(const AddRecord add, const Tile<T> tile) {
  for (i64 p = 0; p < add.count; ++p) tile.at(add.to, p) = tile.at(add.a, p) + tile.at(add.b, p);
}

// Adds one term by Kahan summation, whose error does not grow with the number of terms.
template <class T>
JAXGPU_NO_INLINE void apply(const AccumulateRecord sum, const Tile<T> tile, bool first) {
  for (i64 p = 0; p < sum.count; ++p) {
    Lanes<T>&total = tile.at(sum.total, p), &error = tile.at(sum.error, p);
    if (first) total = error = Lanes<T>(0);
    const Lanes<T> term = tile.at(sum.from, p) - error, next = total + term;
    error = next - total - term;
    total = next;
  }
}

template <class T>
JAXGPU_FLATTEN JAXGPU_NO_INLINE void apply(const MultiplyRecord multiply, const Tile<T> tile,
                                           const T* table) {
  tile.with_multiplier(multiply.b, table, [&](auto b) {
    if (multiply.conjugates_b) {
      for (i64 p = 0; p < multiply.count; ++p) {
        tile.put(multiply.to, p, tile.get(multiply.a, p) * conjugate(b(p)));
      }
    } else {
      for (i64 p = 0; p < multiply.count; ++p)
        tile.put(multiply.to, p, tile.get(multiply.a, p) * b(p));
    }
  });
}

template <class T>
JAXGPU_NO_INLINE void apply(const TwiddleRecord twiddle, const Tile<T> tile) {
  for (i64 q = 0, p = 0; p < twiddle.count; ++q) {
    const auto coarse = tile.get(twiddle.coarse, q);
    for (i64 r = 0, run = smaller(twiddle.fine_count, twiddle.count - p); r < run; ++r, ++p) {
      const auto root = coarse + coarse * tile.get(twiddle.fine, r);
      tile.put(twiddle.values, p, tile.get(twiddle.values, p) * root);
    }
  }
}

template <class T>
JAXGPU_FLATTEN JAXGPU_NO_INLINE void apply(const RealFftProcessRecord bins, const Tile<T> tile,
                                           const T* table) {
  tile.with_multiplier(bins.roots, table, [&](auto roots) {
    for (i64 p = 0; p < bins.count; ++p) {
      // The scale comes first, since twice a bin can overflow.
      const auto get = [&](const ComplexView& view) {
        return scaled(tile.get(view, p), bins.scale);
      };
      const auto [bin, mirror] = real_fft_pair(get(bins.from), get(bins.from_mirror), roots(p));
      tile.put(bins.to_mirror, p, mirror);
      tile.put(bins.to, p, bin);
    }
  });
}

template <class T>
JAXGPU_NO_INLINE void apply(const PermuteRecord permute, const Tile<T> tile, const u16* index) {
  for (i64 p = 0; p < permute.count; ++p) {
    const i64 to = permute.scatters ? index[p] : p, from = permute.scatters ? p : index[p];
    tile.put(permute.to, to, tile.get(permute.from, from));
  }
}

// Computes each root in double precision, as the product of a coarse and a fine root. `u` and `v`
// have their values at position 0 of the first `lanes` lines.
template <class T>
JAXGPU_NO_INLINE void apply(const ComputeRootsRecord roots, const Tile<T> tile, const double* table,
                            i64 lanes, LineValues u, i64 u_stride, LineValues v, i64 v_stride) {
  const u64 order = u64(roots.order), fine_count = u64(1) << roots.bits;
  const auto entry = [&](u64 i) { return Complex<double>{table[2 * i], table[2 * i + 1]}; };
  for (i64 p = 0; p < roots.count; ++p) {
    tile.put(roots.to, p, {});
    T *re = reinterpret_cast<T*>(&tile.at(roots.to.re, p)),
      *im = reinterpret_cast<T*>(&tile.at(roots.to.im, p));
    for (i64 l = 0; l < lanes; ++l) {
      u64 power = u64(u[l] + p * u_stride) * u64(v[l] + p * v_stride);
      if (power >= order) power %= order;
      const Complex<double> coarse = entry(fine_count + (power >> roots.bits));
      const Complex<double> change = coarse * entry(power & (fine_count - 1));
      re[l] = T(coarse.re - roots.minus + change.re);
      im[l] = T(coarse.im + change.im);
    }
  }
}

template <class T>
JAXGPU_INLINE void apply(const ButterfliesRecord& stage, const Tile<T> tile,
                         Prefetcher& prefetcher) {
  run_stage<false, T>(stage.radix, tile.points(stage.from, stage.from_step, stage.from.re.stride),
                      tile.points(stage.to, stage.to_step, stage.to.re.stride), stage.count,
                      nullptr, 1, prefetcher);
}

template <class T>
JAXGPU_INLINE void apply(const DftRecord& dft, bool scaled, const Tile<T> tile, const T* table,
                         Lanes<T>* buffers, Prefetcher& prefetcher) {
  const auto points = [&](ComplexView view) { return tile.points(view, view.re.stride, 0); };
  const auto* radices = reinterpret_cast<const i64*>(&dft + 1);
  const auto* scales = scaled ? reinterpret_cast<const double*>(radices + dft.stages) : nullptr;
  cooley_tukey(dft.count, radices, scales, dft.stages, table, points(dft.from), points(dft.to),
               buffers, prefetcher);
}

}  // namespace jaxgpu::cpu::fft
