cmake_minimum_required(VERSION 3.26)
project(jaxgpu LANGUAGES CXX)

option(JAXGPU_WERROR "Treat compiler warnings in jaxgpu's own code as errors" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

# The XLA FFI is a header-only library that jaxlib ships.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import importlib.util as u; print(u.find_spec('jaxlib').submodule_search_locations[0])"
  OUTPUT_VARIABLE JAXLIB_DIR
  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

nanobind_add_module(
  _native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
  csrc/module.cc
  csrc/ffi/call.cc
  csrc/ffi/cuda_handler.cc
  csrc/runtime/bindings.cc
  csrc/runtime/driver.cc
  csrc/runtime/error.cc
  csrc/runtime/launcher.cc
  csrc/runtime/module_cache.cc
  csrc/runtime/program.cc)
target_include_directories(_native PRIVATE csrc)
target_include_directories(_native SYSTEM PRIVATE "${JAXLIB_DIR}/include")
target_link_libraries(_native PRIVATE ${CMAKE_DL_LIBS})
target_compile_options(_native PRIVATE -Wall -Wextra -Wshadow -Wconversion
                                       $<$<BOOL:${JAXGPU_WERROR}>:-Werror>)

install(TARGETS _native LIBRARY DESTINATION jaxgpu)
# Kernels ship as source, and NVRTC compiles them on the user's machine.
install(DIRECTORY csrc/core csrc/cuda DESTINATION jaxgpu/_include)
