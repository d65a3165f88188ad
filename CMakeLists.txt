cmake_minimum_required(VERSION 3.26)
project(jaxgpu LANGUAGES CXX)

option(JAXGPU_WERROR "Treat compiler warnings in jaxgpu's own code as errors" OFF)
option(JAXGPU_SANITIZE "Build with the address and undefined-behaviour sanitisers" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
                                             ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

# The XLA FFI is a header-only library that jaxlib ships.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import importlib.util as u; print(u.find_spec('jaxlib').submodule_search_locations[0])"
  OUTPUT_VARIABLE JAXLIB_DIR
  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

function(jaxgpu_own_code target)
  target_include_directories(${target} PRIVATE csrc)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -Wconversion
                                           $<$<BOOL:${JAXGPU_WERROR}>:-Werror>)
  # GCC 9 gives false alarms, as when only a discarded branch of `if constexpr` uses a variable.
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 10)
    target_compile_options(${target} PRIVATE -Wno-unused-but-set-parameter
                                             -Wno-unused-but-set-variable -Wno-maybe-uninitialized)
  endif()
  if(JAXGPU_SANITIZE)
    set(sanitisers -fsanitize=address,undefined -fno-sanitize-recover=all)
    target_compile_options(${target} PRIVATE ${sanitisers} -O1 -g1)
    target_link_options(${target} PRIVATE ${sanitisers})
  endif()
endfunction()

# The module keeps no Python state, and XLA's threads call its handlers without the GIL anyway.
# nanobind takes whichever of STABLE_ABI and FREE_THREADED the interpreter supports.
nanobind_add_module(
  _native STABLE_ABI FREE_THREADED NOMINSIZE NB_SUPPRESS_WARNINGS
  csrc/module.cc
  csrc/ffi/call.cc
  csrc/ffi/cpu_handler.cc
  csrc/ffi/cuda_handler.cc
  csrc/runtime/bindings.cc
  csrc/runtime/cpu_launcher.cc
  csrc/runtime/cpu_programs.cc
  csrc/runtime/cuda_launcher.cc
  csrc/runtime/driver.cc
  csrc/runtime/error.cc
  csrc/runtime/instruction_sets.cc
  csrc/runtime/module_cache.cc
  csrc/runtime/program.cc)
jaxgpu_own_code(_native)
target_include_directories(_native SYSTEM PRIVATE "${JAXLIB_DIR}/include")
target_link_libraries(_native PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS _native LIBRARY DESTINATION jaxgpu)

# A family of CPU kernels has one library for each instruction set, which exports only its kernels.
# That keeps code for a wide set from being linked to a narrower one, or loaded where it cannot run.
# csrc/runtime/instruction_sets.cc checks the processor for the same features.
set(baseline_flags "")
set(avx2_flags -mavx2 -mfma -mf16c)
# By default, older versions of GCC split an unaligned vector's load or store in two.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  list(APPEND avx2_flags -mno-avx256-split-unaligned-load -mno-avx256-split-unaligned-store)
endif()
set(avx512_flags ${avx2_flags} -mavx512f -mavx512vl -mavx512dq -mavx512bw)
set(instruction_sets baseline)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" JAXGPU_X86_64)
if(JAXGPU_X86_64)
  list(APPEND instruction_sets avx2 avx512)
endif()
foreach(family fft scan)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/cpu/${family}/*.cc)
  foreach(set IN LISTS instruction_sets)
    set(library ${family}-${set})
    add_library(${library} MODULE ${sources})
    set_target_properties(${library} PROPERTIES PREFIX "" SUFFIX .so CXX_VISIBILITY_PRESET hidden
                                                VISIBILITY_INLINES_HIDDEN ON)
    # With the sanitisers, inlined and unrolled code takes four times as long to build.
    if(NOT JAXGPU_SANITIZE)
      target_compile_definitions(${library} PRIVATE JAXGPU_FORCE_INLINE)
    endif()
    # Kernels see one piece of scratch as several types. -O3 takes longer and is no faster.
    target_compile_options(${library} PRIVATE ${${set}_flags} -O2 -ffp-contract=fast
                                              -fno-math-errno -fno-strict-aliasing -Wno-psabi)
    jaxgpu_own_code(${library})
    install(TARGETS ${library} LIBRARY DESTINATION jaxgpu/_kernels)
  endforeach()
endforeach()

# CUDA kernels ship as source, and NVRTC compiles them on the user's machine. An editable install
# reads them from csrc/ instead.
if(NOT SKBUILD_STATE STREQUAL "editable")
  install(DIRECTORY csrc/core csrc/cuda DESTINATION jaxgpu/_include)
endif()
