# Every target sets up what it needs in $(VENV). docs/development.md describes them.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
export PATH := $(BIN):$(PATH)

C_FILES := $(shell find src tests/core -name '*.[ch]')
SOURCES := $(shell find src python -type f) meson.build meson.options pyproject.toml
# BLAS threads would only fight with the other test processes.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4
PEERS_AT_THEIR_BEST := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE

ALL_PLATFORMS := linux-64 linux-aarch64 win-64
PLATFORMS ?= $(ALL_PLATFORMS)
GLIBC := 2.17
TOOLS := $(abspath $(VENV))/tools
CONDA := micromamba create --quiet --yes --override-channels --channel conda-forge

.PHONY: demo test kernels fuzz lint format docs bench bench-docs bench-builds survey reach honesty portability sanitize dist install clean
.SECONDARY:

demo: install $(VENV)/.demo
	$(BIN)/python examples/demo.py

test: install $(VENV)/.extras $(VENV)/.test
	$(PYTEST) -q $(ARGS)

# `test` runs the last kernel that the CPU has. The others take the tests of what is built for each.
BY_KERNEL := $(patsubst %,tests/test_%.py,crossing accuracy arrays batches rolling subsets tails)
kernels: install $(VENV)/.extras $(VENV)/.test
	set -e; for kernel in $$($(BIN)/python -c 'import lmfast; print(*lmfast.info()["kernels"][:-1])'); \
		do LMFAST_KERNEL=$$kernel $(PYTEST) -q -m "not heavy" $(BY_KERNEL); done

fuzz: install $(VENV)/.extras $(VENV)/.test
	PYTHONPATH=tests OPENBLAS_NUM_THREADS=1 $(BIN)/python -m crossing $(ARGS)

lint: $(VENV)/.extras $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=python $(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)

format: $(VENV)/.lint
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(C_FILES)

docs: install $(VENV)/.extras $(VENV)/.test $(VENV)/.lint $(VENV)/.docs
	$(PYTEST) -q docs/test_manual.py
	$(BIN)/mkdocs build --strict --quiet

bench: install $(VENV)/.extras $(VENV)/.test $(VENV)/.bench
	$(PEERS_AT_THEIR_BEST) $(BIN)/python -m pytest benchmarks -q --benchmark-quiet -k "$(JOB)" $(ARGS)

bench-docs:
	$(MAKE) bench ARGS=--publish=docs

# Run `make dist` first.
bench-builds: install
	rm -rf build/wheel build/with-clang
	$(PIP) --no-deps --target build/wheel dist/*x86_64.whl
	CC=clang $(PIP) --no-deps --target build/with-clang --no-build-isolation .
	$(BIN)/python benchmarks/builds.py build/wheel build/with-clang $(ARGS)

survey: install $(VENV)/.extras $(VENV)/.test $(VENV)/.bench
	PYTHONPATH=benchmarks $(PEERS_AT_THEIR_BEST) $(BIN)/python -m survey $(ARGS)

reach: install $(VENV)/.extras $(VENV)/.test $(VENV)/.bench
	$(BIN)/python benchmarks/reach.py $(ARGS)

honesty: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/python benchmarks/honesty.py $(ARGS)

# $(1) is the build's name, and $(2) its options.
core = $(BIN)/meson setup --reconfigure build/$(1) -Dcore_tests=true -Dwerror=true -Dwarning_level=3 $(2) >/dev/null \
	&& $(BIN)/ninja --quiet -C build/$(1)

portability: $(VENV)/.build
	export CC=gcc && $(call core,gcc) && build/gcc/tests/core/core_tests
	export CC=clang && $(call core,clang) && build/clang/tests/core/core_tests
	qemu-x86_64 -cpu Nehalem build/gcc/tests/core/core_tests baseline
	$(call core,aarch64,--cross-file tests/core/aarch64.ini)
	qemu-aarch64 -L /usr/aarch64-linux-gnu build/aarch64/tests/core/core_tests baseline

sanitize: $(VENV)/.extras $(VENV)/.test
	export CC=gcc && $(call core,threads,-Db_sanitize=thread -Dbuildtype=debugoptimized)
	setarch -R build/threads/tests/core/core_tests
	CC=gcc $(PIP) --no-build-isolation --no-deps --upgrade --target build/sanitized -Cbuild-dir=build/address \
		-Csetup-args=-Db_sanitize=address,undefined -Csetup-args=-Dc_args=-fno-sanitize-recover=all \
		-Csetup-args=-Dbuildtype=debugoptimized .
	PYTHONPATH=$(abspath build/sanitized) ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
		LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		$(PYTEST) -q --capture=sys -m "not heavy" $(ARGS)

# The sdist is made from the last commit, and the wheels from the sdist.
dist: $(VENV)/.dist $(TOOLS)/compilers $(addprefix $(TOOLS)/,linux-64 $(PLATFORMS))
	rm -rf dist
	$(BIN)/python -m build --sdist >/dev/null
	$(BIN)/python wheels/build.py dist/*.tar.gz $(TOOLS) $(PLATFORMS)

$(TOOLS)/compilers:
	$(CONDA) --prefix $@ $(patsubst %,gcc_impl_%=15.2,$(ALL_PLATFORMS)) sysroot_linux-64=$(GLIBC) sysroot_linux-aarch64=$(GLIBC)

# Each platform's Python: its headers for the build, and the rest for .ci/installs.
$(addprefix $(TOOLS)/,$(ALL_PLATFORMS)): $(TOOLS)/%:
	CONDA_OVERRIDE_GLIBC=$(GLIBC) $(CONDA) --prefix $@ --platform $* python=3.11 pip

install: $(VENV)/.installed

$(VENV)/.installed: $(SOURCES) $(VENV)/.build
	$(PIP) --no-build-isolation -Cbuild-dir=$(VENV)/build .
	touch $@

$(VENV)/.extras: pyproject.toml | $(VENV)/.installed
	$(PIP) --no-build-isolation -Cbuild-dir=$(VENV)/build ".[all]"
	touch $@

$(VENV)/.pip:
	$(PYTHON) -m venv $(VENV)
	$(PIP) "pip>=25.1"
	touch $@

# One for each dependency group in pyproject.toml.
$(addprefix $(VENV)/.,build demo test lint bench docs dist): $(VENV)/.%: pyproject.toml $(VENV)/.pip
	$(PIP) --group $*
	touch $@

clean:
	rm -rf $(VENV) build dist site
