# Each target sets up what it needs in .venv, except that `sanitize` has an environment of its own.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# CUDA 13 needs driver 580. `make CUDA=cuda12` or `make CUDA=` overrides the choice.
CUDA := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | \
                awk -F. '/^[0-9]+\./ { print ($$1 >= 580 ? "cuda13" : "cuda12"); exit }')

SOURCES := pyproject.toml CMakeLists.txt $(shell find csrc jaxgpu -type f -not -name '*.pyc')
CXX_FILES := $(shell find csrc tests -name '*.cc' -o -name '*.h' -o -name '*.cuh')
INSTALLED := $(VENV)/installed-$(or $(CUDA),cpu)
SANITIZED := build/sanitize

.PHONY: demo test lint sanitize install

demo: install
	$(BIN)/python -m jaxgpu

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

lint: install
	$(BIN)/pip install --quiet --group lint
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
	  $(SANITIZED)/bin/pytest -m cpu --capture=sys --numprocesses auto --maxprocesses 4 $(TESTS)

install: $(INSTALLED)

$(INSTALLED): $(SOURCES) | $(VENV)/created
	$(BIN)/pip install '.[$(CUDA:%=%,)test]'
	touch $@

$(VENV)/created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
	  { echo 'jaxgpu needs Python 3.11 or later. Name one: make PYTHON=python3.12' >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'pip>=25.1'
	touch $@
