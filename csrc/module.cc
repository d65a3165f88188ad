// The extension module jaxgpu._native hands the FFI handlers to Python, which registers them with
// XLA.
#include <nanobind/nanobind.h>

#include "ffi/cpu_handler.h"
#include "ffi/cuda_handler.h"
#include "runtime/instruction_sets.h"

namespace nb = nanobind;

NB_MODULE(_native, module) {
  module.def("cuda_handler", [] {
    const jaxgpu::HandlerPhases handler = jaxgpu::cuda_handler();
    nb::dict phases;
    phases["initialize"] = nb::capsule(handler.initialize);
    phases["execute"] = nb::capsule(handler.execute);
    return phases;
  });
  module.def("cpu_handler", [] { return nb::capsule(jaxgpu::cpu_handler()); });
  module.def("instruction_sets", [] {
    nb::list names;
    for (const std::string& name : jaxgpu::instruction_sets()) names.append(name.c_str());
    return names;
  });
}
