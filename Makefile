# Each target does its own set-up. It needs a C compiler, zlib and Python 3.11 or newer, and puts
# all else into .venv and build.
PYTHON ?= python3
CMAKE_FLAGS ?=
FUZZ_SECONDS ?= 10
FUZZ_TARGETS ?=

BIN := .venv/bin
RELEASE := build/release
SANITIZE := build/sanitize
FUZZ := build/fuzz
THREADS := build/threads
COVERAGE := build/coverage
JOBS := $(shell getconf _NPROCESSORS_ONLN)
CONFIGURE := $(BIN)/cmake -S . -G Ninja -DABELE_TESTS=ON --log-level=WARNING $(CMAKE_FLAGS)
CTEST := $(BIN)/ctest --parallel $(JOBS) --output-on-failure --no-tests=error --test-dir
WITH_ABELE = PYTHONPATH="$(CURDIR)/$(RELEASE)/python" $(BIN)/python
# Each worker imports PyTorch, so more than a few cost more than they save.
PYTEST = $(WITH_ABELE) -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal
C_FILES = $(shell find include src cli python examples tests $(wildcard bench) -name '*.[ch]')
# Without MPI, the files that include mpi.h cannot be analysed.
MPI_INCLUDES = $(patsubst -I%,--extra-arg=-isystem%,$(filter -I%,$(shell mpicc -show 2>/dev/null)))
TIDY_FILES = $(filter-out $(if $(MPI_INCLUDES),,$(shell grep -l '<mpi.h>' $(C_FILES))),$(filter %.c,$(C_FILES)))

export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: build demo test test-full test-emulated test-threads coverage fuzz lint format bench clean configure
.NOTPARALLEL:

build: configure
	$(BIN)/cmake --build $(RELEASE) --target abele abele_command abele_python examples/all

demo: build
	$(WITH_ABELE) examples/digits.py build/demo

test: configure .venv/test.installed
	$(BIN)/cmake --build $(RELEASE)
	$(CTEST) $(RELEASE)
	$(CONFIGURE) -B $(SANITIZE) -DABELE_SANITIZE=ON
	$(BIN)/cmake --build $(SANITIZE)
	$(CTEST) $(SANITIZE)
	$(PYTEST)
	ABELE_COMMAND="$(CURDIR)/$(SANITIZE)/abele" $(PYTEST) tests/python/command

# Whole sweeps, installs, downloaded models and long training runs too.
test-full: export ABELE_TEST_FULL = 1
test-full: test test-emulated

test-emulated: .venv/demo.installed
	tests/emulate.sh

# Runs each of FUZZ_TARGETS, by default all of tests/fuzz, for FUZZ_SECONDS. It needs clang.
fuzz: .venv/demo.installed .venv/test.installed
	$(CONFIGURE) -B $(FUZZ) -DCMAKE_C_COMPILER=clang -DABELE_SANITIZE=ON -DABELE_FUZZ=ON -DABELE_MPI=OFF
	$(BIN)/cmake --build $(FUZZ) --target fuzzers
	tests/fuzz/run.sh $(FUZZ) $(FUZZ_SECONDS) $(FUZZ_TARGETS)

THREAD_TESTS := cpu_team cpu_compounds api_threads api_interrupt
test-threads: .venv/demo.installed
	$(CONFIGURE) -B $(THREADS) -DABELE_SANITIZE=thread -DABELE_MPI=OFF
	$(BIN)/cmake --build $(THREADS) --target $(THREAD_TESTS)
	tests/tsan.sh $(addprefix $(THREADS)/tests/c/,$(THREAD_TESTS))

# `make test` judges the tests. Here one that fails only covers less.
coverage: RELEASE = $(COVERAGE)
coverage: .venv/demo.installed .venv/test.installed .venv/coverage.installed
	$(CONFIGURE) -B $(COVERAGE) -DCMAKE_C_COMPILER=gcc -DCMAKE_C_FLAGS=--coverage \
		-DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"
	$(BIN)/cmake --build $(COVERAGE)
	find $(COVERAGE) -name '*.gcda' -delete
	-$(CTEST) $(COVERAGE)
	-$(PYTEST)
	$(BIN)/gcovr -j $(JOBS) --sort uncovered-number --sort-reverse --txt $(COVERAGE)/lines.txt \
		$(COVERAGE)

lint: configure .venv/test.installed .venv/bench.installed .venv/lint.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy $(addprefix python/,abele horovod popart popdist poptorch popxl) examples $(wildcard bench)
	@echo clang-format, clang-tidy
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	@$(BIN)/cmake --build $(RELEASE) --target generated/source_hash.inc
	@echo $(TIDY_FILES) | xargs -n 4 -P $(JOBS) $(BIN)/clang-tidy -p $(RELEASE) --quiet $(MPI_INCLUDES)

format: .venv/lint.installed
	$(BIN)/ruff format
	@$(BIN)/clang-format -i $(C_FILES)

bench: build .venv/test.installed .venv/bench.installed
	$(WITH_ABELE) bench/run.py
	$(WITH_ABELE) bench/overhead.py
	$(WITH_ABELE) bench/memory.py
	! command -v mpirun >/dev/null || $(WITH_ABELE) bench/scaling.py

clean:
	rm -rf build dist

configure: .venv/demo.installed
	$(CONFIGURE) -B $(RELEASE) -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"Abele needs Python 3.11 or newer; name one with make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/%.installed: requirements/%.txt | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --requirement $<
	@touch $@
