// jaxgpu._native: hands the FFI handlers to Python, which registers them with XLA.
#include <nanobind/nanobind.h>

#include "ffi/cuda_handler.h"

namespace nb = nanobind;

NB_MODULE(_native, module) {
  module.def("cuda_handler", [] {
    const jaxgpu::HandlerStages handler = jaxgpu::cuda_handler();
    nb::dict stages;
    stages["initialize"] = nb::capsule(handler.initialize);
    stages["execute"] = nb::capsule(handler.execute);
    return stages;
  });
}
