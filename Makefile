# Each target installs what it needs in .venv, or under build/ if it has an environment of its own.
# CONTRIBUTING.md describes the targets.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# CMake keeps its object files here from one editable install to the next.
OBJECTS := build/editable
# These dependency groups are installed before the build, so they may choose its version of JAX.
BUILD_GROUPS := editable

# CUDA 13 needs driver 580 and sm_75. `make CUDA=cuda12` or `make CUDA=` overrides the choice.
CUDA := $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader \
                2>/dev/null | awk -F, '/^[0-9]+\./ { \
                  print ($$1 + 0 >= 580 && $$2 + 0 >= 7.5 ? "cuda13" : "cuda12"); exit }')
EXTRAS := [$(CUDA:%=%,)test]

SOURCES := pyproject.toml CMakeLists.txt $(sort $(shell find csrc src -type f -not -name '*.pyc'))
# An editable install reads the Python files and the CUDA headers from the checkout.
COMPILED := $(filter-out src/% csrc/cuda/%,$(SOURCES))
CXX_FILES := $(shell find csrc tests -name '*.cc' -o -name '*.h' -o -name '*.cuh')

# An editable install records the version and the path of each module, so the name of its stamp
# changes with those, and with the options of the build.
INSTALLED := $(VENV)/installed-$(firstword $(shell \
  { echo '$(EXTRAS) $(JAXGPU_WERROR) $(filter-out csrc/cuda/%,$(SOURCES))'; \
    grep '^__version__' src/jaxgpu/__init__.py; } | cksum))
BUILDERS := $(VENV)/builders
LINTERS := $(VENV)/linters
SPHINX := $(VENV)/sphinx
NVRTC13 := build/nvrtc13/installed
SANITIZED := build/sanitize
LIBRARIES := build/libraries
WHEEL := build/wheel
DIST := build/dist

# Slow tests lie together, so an idle worker takes some from a busy one.
PARALLEL := --numprocesses auto --maxprocesses 4 --dist worksteal

# These are the oldest release that pyproject.toml allows, and the latest of each later series.
JAX_VERSIONS := 0.10.2 0.11 0.12
# These tests check the wheel, and the code that depends most on JAX's internals.
JAX_TESTS := $(addprefix tests/,test_package.py test_docs.py accelerate associative exports fusion \
                                runtime scalar loop/test_transformations.py loop/test_meshes.py \
                                meshes/test_batches.py selective/test_meshes.py \
                                selective/test_transformations.py \
                                filter/test_transformations.py signal/test_accelerate.py \
                                properties/test_transformations.py)
# Of those, these check jaxgpu's own kernels and planners, which are the same on every JAX.
KERNEL_TESTS := accelerate/test_costs.py \
                $(addprefix associative/test_,accuracy.py cpu.py kernels.py log_semiring.py solves.py \
                                              tree_kernels.py) \
                $(addprefix fusion/test_,costs.py indices.py random_chains.py semantics.py) \
                $(addprefix runtime/test_,cards.py cpu.py) scalar/test_branchless.py
# These few check the patches to JAX, and the rest of the code that differs between its versions.
PATCH_TESTS := $(addprefix tests/accelerate/test_,compat.py explain.py lowering.py patches.py \
                                                  programs.py transformations.py) \
               tests/fusion/test_lowering.py tests/runtime/test_slices.py \
               tests/signal/test_accelerate.py

require_python = $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, $1))' || \
  { echo '$2 needs Python 3.$1 or later. Name one: make $(MAKECMDGOALS) PYTHON=python3.12' >&2; \
    exit 1; }

.PHONY: demo install tools test test-full test-jax test-newest-jax test-middle-jax \
        test-libraries lint docs sanitize sanitize-gpu dist manylinux

demo: install
	$(BIN)/python -m jaxgpu

install: $(INSTALLED)

tools: $(LINTERS) $(SPHINX) $(NVRTC13)

test: install $(NVRTC13)
	$(BIN)/pytest $(PARALLEL) $(TESTS)

test-full: install $(NVRTC13)
	$(BIN)/pytest $(PARALLEL) -m 'not large' $(TESTS)

# One wheel serves every version, as it must for users.
test-jax: $(WHEEL)/built
	@status=0; summary=; for version in $(JAX_VERSIONS); do \
	  if $(MAKE) test-jax-$$version; then result=passed; else result=FAILED; status=1; fi; \
	  summary="$$summary\nJAX $$version: $$result"; \
	done; printf "$$summary\n"; exit $$status

test-newest-jax: TESTS = --half 0 $(JAX_TESTS) $(KERNEL_TESTS:%=--ignore tests/%)
test-newest-jax: test-jax-$(lastword $(JAX_VERSIONS))

test-middle-jax: TESTS = --half 1 $(PATCH_TESTS)
test-middle-jax: test-jax-$(word 2,$(JAX_VERSIONS))

# pip keeps an installed wheel of the same version unless it is forced.
test-jax-%: $(WHEEL)/built $(NVRTC13)
	@$(call require_python,12,JAX from 0.11 on)
	$(PYTHON) -m venv build/jax-$*
	build/jax-$*/bin/pip install --quiet --force-reinstall --no-deps $(WHEEL)/*.whl
	build/jax-$*/bin/pip install --quiet --upgrade 'jax==$*.*' 'jaxlib==$*.*' \
	  "$$(echo $(WHEEL)/*.whl)$(EXTRAS)"
	build/jax-$*/bin/pytest $(PARALLEL) $(TESTS)

test-libraries:
	$(MAKE) install VENV=$(LIBRARIES)/venv OBJECTS=$(LIBRARIES)/objects \
	  BUILD_GROUPS='$(BUILD_GROUPS) libraries'
	$(LIBRARIES)/venv/bin/pytest --override-ini testpaths=tests/libraries $(PARALLEL) $(TESTS)

lint: $(LINTERS) install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)

# Sphinx does not repeat the warnings of a page that it has cached, so each build starts afresh.
docs: $(SPHINX) install
	rm -rf build/docs
	$(BIN)/sphinx-build -W --keep-going -b html docs build/docs

# Python is not built with the address sanitiser, so the sanitiser's library is loaded first, and
# then the C++ library whose exceptions it intercepts. A report ends the process, so pytest must not
# capture it.
sanitize:
	JAXGPU_SANITIZE=ON SKBUILD_CMAKE_BUILD_TYPE=RelWithDebInfo SKBUILD_INSTALL_STRIP=false \
	  $(MAKE) install VENV=$(SANITIZED)/venv OBJECTS=$(SANITIZED)/objects CUDA=
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	  ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=print_stacktrace=1 \
	  $(SANITIZED)/venv/bin/pytest -m 'cpu and not large' --capture=sys $(PARALLEL) $(TESTS)

sanitize-gpu: $(addprefix sanitize-gpu-,memcheck racecheck initcheck synccheck)

# Each buffer gets an allocation of its own, so that an overrun leaves the allocation.
sanitize-gpu-%: install
	XLA_PYTHON_CLIENT_ALLOCATOR=platform compute-sanitizer --tool $* --error-exitcode 1 \
	  $(BIN)/python -m pytest -m 'not large' $(PARALLEL) tests/gpu/test_families.py

# The wheel is built from the sdist. With no patcher, auditwheel fails where it would otherwise copy
# an outside library in. The git URL installs the last commit, without uncommitted edits.
dist:
	@$(call require_python,12,A wheel for every later Python)
	rm -rf dist
	$(PYTHON) -m venv --clear $(DIST)
	$(DIST)/bin/pip install --quiet 'pip>=25.1'
	$(DIST)/bin/pip install --quiet --group dist
	$(DIST)/bin/python -m build --outdir $(DIST)
	$(DIST)/bin/auditwheel repair --patcher none --wheel-dir $(DIST)/tagged $(DIST)/*.whl
	mkdir dist && mv $(DIST)/tagged/*.whl $(DIST)/*.tar.gz dist
	tools/try-install "$(CURDIR)/$(DIST)/bin/python" "$(CURDIR)"/dist/* "git+file://$(CURDIR)"

# cibuildwheel gets the sdist, since it would copy all of a checkout into its container.
manylinux: dist
	$(DIST)/bin/cibuildwheel --platform linux --output-dir dist/manylinux_2_28 dist/*.tar.gz

# The rules below make stamps, which are empty files that record when something was installed.

$(VENV)/created:
	@$(call require_python,11,jaxgpu)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'pip>=25.1'
	touch $@

$(BUILDERS): pyproject.toml tools/editable-requirements.py | $(VENV)/created
	$(BIN)/python tools/editable-requirements.py > $(VENV)/requirements.txt
	$(BIN)/pip install --quiet --requirement $(VENV)/requirements.txt $(BUILD_GROUPS:%=--group %)
	touch $@

# An isolated build has its tools at a new path each time, so CMake would recompile everything.
$(INSTALLED): $(COMPILED) $(BUILDERS)
	rm -f $(VENV)/installed-*
	$(BIN)/pip install --quiet --no-build-isolation --config-settings build-dir=$(OBJECTS) \
	  --editable '.$(EXTRAS)'
	touch $@

# Each of these waits for the one before, so that two pips never write to one environment under
# `make -j`.
$(LINTERS): pyproject.toml | $(INSTALLED)
	$(BIN)/pip install --quiet --group lint
	touch $@

$(SPHINX): pyproject.toml | $(LINTERS)
	$(BIN)/pip install --quiet --group docs
	touch $@

# NVRTC 13 lies outside every environment, because jaxgpu would prefer it to NVRTC 12 and the tests
# need both.
$(NVRTC13): pyproject.toml | $(VENV)/created
	rm -rf $(@D) && mkdir -p $(@D)
	$(BIN)/pip install --quiet --target $(@D) --group nvrtc13
	touch $@

$(WHEEL)/built: $(SOURCES)
	@$(call require_python,12,JAX from 0.11 on)
	$(PYTHON) -m venv --clear $(WHEEL)
	$(WHEEL)/bin/pip wheel --quiet --no-deps --wheel-dir $(WHEEL) .
	touch $@
