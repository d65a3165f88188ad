#include "ffi/cpu_handler.h"

#include <cstdint>
#include <string_view>

#include "ffi/call.h"
#include "runtime/cpu_launcher.h"

namespace jaxgpu {
namespace {

namespace ffi = xla::ffi;

// After the first stage, the results so far come as extra operands, aliased to the results.
void drop_carried(std::vector<Binding>& bindings, std::size_t results) {
  bool aliased = bindings.size() >= 2 * results;
  for (std::size_t i = 1; aliased && i <= results; ++i) {
    aliased = bindings[bindings.size() - i].data == bindings[bindings.size() - results - i].data;
  }
  if (!aliased) {
    throw Error::binding_mismatch("a later stage", "the results of the one before, in place",
                                  "other buffers");
  }
  const auto end = bindings.end() - std::ptrdiff_t(results);
  bindings.erase(end - std::ptrdiff_t(results), end);
}

ffi::Error execute_alone(ffi::RemainingArgs operands, ffi::RemainingRets results,
                         std::string_view program) {
  return guarded(
      [&] { run_alone(resolve_cpu_program(program), collect_bindings(operands, results)); });
}

ffi::Future execute_stage(ffi::ThreadPool threads, ffi::RemainingArgs operands,
                          ffi::RemainingRets results, std::string_view program, std::int64_t first,
                          std::int64_t last) {
  ffi::Promise promise;
  ffi::Future future(promise);
  const ffi::Error refusal = guarded([&] {
    auto bindings = collect_bindings(operands, results);
    if (first > 0) drop_carried(bindings, results.size());
    const Pool pool{threads.num_threads(),
                    [&](std::function<void()> job) { threads.Schedule(std::move(job)); }};
    run_stage(resolve_cpu_program(program), {first, last}, bindings, pool,
              [promise](std::exception_ptr thrown) mutable {
                if (!thrown) return promise.SetAvailable();
                promise.SetError(guarded([&] { std::rethrow_exception(thrown); }));
              });
  });
  if (refusal.failure()) promise.SetError(refusal);
  return future;
}

XLA_FFI_DEFINE_HANDLER(
    kAlone, execute_alone,
    ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attr<std::string_view>("program"));

XLA_FFI_DEFINE_HANDLER(kStage, execute_stage,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .RemainingArgs()
                           .RemainingRets()
                           .Attr<std::string_view>("program")
                           .Attr<std::int64_t>("first")
                           .Attr<std::int64_t>("last"));

// A call that names no launches is a small one, which would take less time than making a Future.
XLA_FFI_Error* execute(XLA_FFI_CallFrame* frame) {
  return frame->attrs.size == 1 ? kAlone(frame) : kStage(frame);
}

}  // namespace

void* cpu_handler() { return reinterpret_cast<void*>(execute); }

}  // namespace jaxgpu
