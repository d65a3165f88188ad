# Each target sets up what it needs: in .venv, or in build/ if it needs environments of its own.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# CUDA 13 needs driver 580 and sm_75. `make CUDA=cuda12` or `make CUDA=` overrides the choice.
CUDA := $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader \
                2>/dev/null | awk -F, '/^[0-9]+\./ { \
                  print ($$1 + 0 >= 580 && $$2 + 0 >= 7.5 ? "cuda13" : "cuda12"); exit }')

SOURCES := pyproject.toml CMakeLists.txt $(shell find csrc src -type f -not -name '*.pyc')
CXX_FILES := $(shell find csrc tests -name '*.cc' -o -name '*.h' -o -name '*.cuh')
INSTALLED := $(VENV)/installed-$(or $(CUDA),cpu)
LINTERS := $(VENV)/linters
NVRTC13 := build/nvrtc13/installed
SANITIZED := build/sanitize
EXTRAS := [$(CUDA:%=%,)test]
# Slow tests lie together, so an idle worker takes some from a busy one.
PARALLEL := --numprocesses auto --maxprocesses 4 --dist worksteal

# The oldest release that pyproject.toml allows, and the latest of each later series.
JAX_VERSIONS := 0.10.2 0.11 0.12
WHEEL := build/wheel
DIST := build/dist

require_python = $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, $1))' || \
  { echo '$2 needs Python 3.$1 or later. Name one: make $(MAKECMDGOALS) PYTHON=python3.12' >&2; \
    exit 1; }

.PHONY: demo test test-jax lint sanitize sanitize-gpu dist install tools

demo: install
	$(BIN)/python -m jaxgpu

test: install $(NVRTC13)
	$(BIN)/pytest $(PARALLEL) $(TESTS)

# One wheel serves every version, as it must for users.
test-jax:
	@$(call require_python,12,JAX from 0.11 on)
	$(MAKE) $(WHEEL)/built
	@status=0; summary=; for version in $(JAX_VERSIONS); do \
	  if $(MAKE) test-jax-$$version; then result=passed; else result=FAILED; status=1; fi; \
	  summary="$$summary\nJAX $$version: $$result"; \
	done; printf "$$summary\n"; exit $$status

# pip keeps an installed wheel of the same version unless it is forced.
test-jax-%: $(WHEEL)/built $(NVRTC13)
	$(PYTHON) -m venv build/jax-$*
	build/jax-$*/bin/pip install --quiet --force-reinstall --no-deps $(WHEEL)/*.whl
	build/jax-$*/bin/pip install --quiet --upgrade 'jax==$*.*' 'jaxlib==$*.*' \
	  "$$(echo $(WHEEL)/*.whl)$(EXTRAS)"
	build/jax-$*/bin/pytest $(PARALLEL) $(TESTS)

$(WHEEL)/built: $(SOURCES)
	@$(call require_python,12,A wheel for every JAX)
	$(PYTHON) -m venv --clear $(WHEEL)
	$(WHEEL)/bin/pip wheel --no-deps --wheel-dir $(WHEEL) .
	touch $@

lint: install $(LINTERS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)

# Python is not built with the address sanitiser, so that is loaded first, and then the C++ library
# whose exceptions it intercepts. A report ends the process, so pytest must not hold it back.
sanitize:
	JAXGPU_SANITIZE=ON SKBUILD_CMAKE_BUILD_TYPE=RelWithDebInfo SKBUILD_INSTALL_STRIP=false \
	  $(MAKE) install VENV=$(SANITIZED) CUDA=
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	  ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=print_stacktrace=1 \
	  $(SANITIZED)/bin/pytest -m cpu --capture=sys $(PARALLEL) $(TESTS)

sanitize-gpu: $(addprefix sanitize-gpu-,memcheck racecheck initcheck synccheck)

# Each buffer gets an allocation of its own, so that an overrun leaves it.
sanitize-gpu-%: install
	XLA_PYTHON_CLIENT_ALLOCATOR=platform compute-sanitizer --tool $* --error-exitcode 1 \
	  $(BIN)/python -m pytest $(PARALLEL) tests/gpu/test_families.py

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

install: $(INSTALLED)

tools: $(LINTERS) $(NVRTC13)

$(INSTALLED): $(SOURCES) | $(VENV)/created
	$(BIN)/pip install '.$(EXTRAS)'
	touch $@

# After the package, so that under `make -j` two pips never write to one environment.
$(LINTERS): pyproject.toml | $(INSTALLED)
	$(BIN)/pip install --quiet --group lint
	touch $@

# Apart from every environment: jaxgpu would prefer it, and the tests need both versions.
$(NVRTC13): pyproject.toml | $(VENV)/created
	rm -rf $(@D) && mkdir -p $(@D)
	$(BIN)/pip install --quiet --target $(@D) --group nvrtc13
	touch $@

$(VENV)/created:
	@$(call require_python,11,jaxgpu)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'pip>=25.1'
	touch $@
