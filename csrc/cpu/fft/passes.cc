// The kernel behind every transform and convolution on the CPU.
//
// A *tile* holds one line in each lane of its slots, so all arithmetic is the scalar code on
// vectors. A pass loads a few tiles of lines, applies its operations to each, and stores them. A
// task's scratch has the arrays between its passes, then the transforms' buffers, then the tiles.
#include "cpu/fft/tile.h"
#include "cpu/fft/transfers.h"
#include "cpu/fft/underflow.h"

namespace jaxgpu::cpu::fft {
namespace {

struct Operation {
  Code code;
  i64 words;

  template <class Record>
  const Record& as() const {
    return *reinterpret_cast<const Record*>(this + 1);
  }
  const Operation* next() const { return reinterpret_cast<const Operation*>(&as<i64>() + words); }
};

const i64* sizes_of(const Pass& pass) { return reinterpret_cast<const i64*>(&pass + 1); }

i64 line_count(const Pass& pass) {
  i64 lines = 1;
  for (i64 d = 0; d < pass.line_dimensions; ++d) lines *= sizes_of(pass)[d];
  return lines;
}

const Operation* operation_at(const Pass& pass, i64 word) {
  const i64* first = sizes_of(pass) + pass.line_dimensions + pass.term_dimensions;
  return reinterpret_cast<const Operation*>(first + word);
}

const Pass* after(const Pass& pass) {
  return reinterpret_cast<const Pass*>(operation_at(pass, pass.words));
}

template <class T>
class Worker {
  using V = Lanes<T>;

 public:
  Worker(const Task& task, const Header& header, const Storage* storages, const Pass* passes)
      : task_(task), header_(header), storages_(storages), passes_(passes) {
    for (i64 i = 0; i < header.storages; ++i) advised_ |= storages[i].advice != Advice::kNone;
    i64 slots = 0;
    const Pass* pass = passes;
    for (i64 i = 0; i < header.passes; ++i, pass = after(*pass)) {
      slots = larger(slots, work_slots(pass->longest) + tile_count(*pass) * pass->slots);
    }
    scratch_ =
        static_cast<char*>(task.scratch(size_t(header.scratch_bytes + slots * kVectorBytes)));
    work_ = reinterpret_cast<V*>(scratch_ + header.scratch_bytes);
  }

  void run() {
    const i64 pieces = header_.pieces, granule = header_.granule;
    const Range own = share(task_, (pieces + granule - 1) / granule);
    // A lone pass has nothing to keep in the cache.
    const i64 stride = header_.passes == 1 ? own.end - own.begin : 1;
    for (i64 i = own.begin; i < own.end; i += stride) {
      first_piece_ = i * granule;
      const i64 last_piece = smaller(pieces, (i + stride) * granule);
      const Pass* pass = passes_;
      for (i64 p = 0; p < header_.passes; ++p, pass = after(*pass)) {
        const i64 each = line_count(*pass) / pieces;
        run_pass(*pass, each * first_piece_, each * last_piece);
      }
    }
    if (advised_) end_streaming();
  }

 private:
  static i64 tile_count(const Pass& pass) {
    return (smaller<i64>(pass.width, Lines::kMost) + kLanes<T> - 1) / kLanes<T>;
  }

  template <class Number>
  Number* data(i64 index) const {
    if (index < 0) return nullptr;
    const Storage& storage = storages_[index];
    char* start = storage.argument < 0 ? scratch_ : buffer<char>(task_, storage.argument);
    return reinterpret_cast<Number*>(start + storage.offset);
  }

  void run_pass(const Pass& pass, i64 begin, i64 end) {
    const i64 together = tile_count(pass) * kLanes<T>;
    tiles_ = work_ + work_slots(pass.longest);
    slots_ = pass.slots;
    for (i64 t = 0; t < tile_count(pass); ++t) tiles_[t * slots_] = V(0);
    const Operation *first = operation_at(pass, 0), *once = operation_at(pass, pass.repeated);
    const Operation* last = operation_at(pass, pass.words);
    i64 staged = 0;
    for (const auto* each = first; advised_ && each != last; each = each->next()) {
      if (each->code < Code::kTransform) continue;
      staged += each->as<Transform>().count * each->as<Transform>().stages;
    }
    Lines lines(pass, sizes_of(pass), begin);
    for (; begin < end; begin += together) {
      lines.next(smaller(together, end - begin));
      const i64 later = line_count(pass) - begin - lines.count();
      if (advised_ && staged > 0) {
        expect_after(first, last, lines, smaller(together, later));
        ahead_.pace(staged * tile_count(pass));
      }
      do {
        run_operations(first, once, lines);
      } while (lines.next_term());
      run_operations(once, last, lines);
    }
  }

  // The loads of the `count` lines after these, which this thread is likely to have even if they
  // are another task's. Stores gain nothing, since they do not hold up what follows them.
  void expect_after(const Operation* first, const Operation* end, Lines lines, i64 count) {
    lines.next(count);
    ahead_.forget();
    for (const Operation* each = first; count > 0 && each != end; each = each->next()) {
      if (each->code != Code::kLoad) continue;
      const auto& load = each->as<Transfer>();
      if (storages_[load.storage].advice == Advice::kFetch)
        expect(ahead_, load, lines, data<char>(load.storage));
    }
  }

  // Between transfers, a tile goes through all the operations while it is in the cache.
  void run_operations(const Operation* operation, const Operation* end, const Lines& lines) {
    const auto moves = [](const Operation* each) { return each->code <= Code::kStore; };
    while (operation != end) {
      const Operation* stop = operation->next();
      if (moves(operation)) {
        const auto& transfer = operation->as<Transfer>();
        const auto mover = operation->code == Code::kStore ? move<true, T> : move<false, T>;
        const Storage& storage = storages_[transfer.storage];
        mover(transfer, lines, data<char>(transfer.storage), first_piece_ * storage.piece, tiles_,
              slots_, storage.advice == Advice::kStream);
      } else {
        while (stop != end && !moves(stop)) stop = stop->next();
        for (i64 t = 0; t * kLanes<T> < lines.count(); ++t) {
          for (auto* each = operation; each != stop; each = each->next()) compute(*each, t, lines);
        }
      }
      operation = stop;
    }
  }

  void compute(const Operation& operation, i64 index, const Lines& lines) {
    const Tile<T> tile{tiles_ + index * slots_};
    switch (operation.code) {
      case Code::kCopy: return apply(operation.as<Copy>(), tile);
      case Code::kAdd: return apply(operation.as<Add>(), tile);
      case Code::kAccumulate: return apply(operation.as<Accumulate>(), tile, lines.at_first_term());
      case Code::kTwiddle: return apply(operation.as<Twiddle>(), tile);
      case Code::kProduct: {
        const auto& product = operation.as<Product>();
        return apply(product, tile, data<const T>(product.b.storage));
      }
      case Code::kUntangle: {
        const auto& bins = operation.as<Untangle>();
        return apply(bins, tile, data<const T>(bins.roots.storage));
      }
      case Code::kPermute: {
        const auto& permute = operation.as<Permute>();
        return apply(permute, tile, data<const u16>(permute.storage));
      }
      case Code::kRoots: {
        const auto& roots = operation.as<Roots>();
        const i64 *u = reinterpret_cast<const i64*>(&roots + 1), *v = u + lines.affine_words();
        i64 rooms[2][Lines::kMost];
        const Values us = lines.evaluate(u, rooms[0]), vs = lines.evaluate(v, rooms[1]);
        const i64 first = index * kLanes<T>, lanes = smaller<i64>(kLanes<T>, lines.count() - first);
        return apply(roots, tile, data<const double>(roots.storage), lanes, us.from(first), u[1],
                     vs.from(first), v[1]);
      }
      default: {
        const auto& dft = operation.as<Transform>();
        const bool scaled = operation.code == Code::kScaledTransform;
        return apply(dft, scaled, tile, data<const T>(dft.storage), work_, ahead_);
      }
    }
  }

  const Task& task_;
  const Header& header_;
  const Storage* storages_;
  const Pass* passes_;
  char* scratch_;
  V *work_, *tiles_ = nullptr;
  i64 slots_ = 0, first_piece_ = 0;
  Ahead ahead_;
  bool advised_ = false;
};

}  // namespace

JAXGPU_KERNEL(fft_passes) {
  const GradualUnderflow environment;
  Bytecode bytecode(task);
  const auto& header = bytecode.one<Header>();
  const auto* storages = bytecode.list<Storage>(header.storages);
  const auto* passes = bytecode.list<Pass>(0);
  if (header.is_double) return Worker<double>(task, header, storages, passes).run();
  Worker<float>(task, header, storages, passes).run();
}

}  // namespace jaxgpu::cpu::fft
