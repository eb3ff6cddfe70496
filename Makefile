# Each target sets up what it needs in $(VENV), with only Python 3.15+ and make.
PYTHON ?= python3
VENV ?= .venv
# Which Datasette to install. 'datasette>=1.0a49' picks the newest alpha; give it a VENV of its own.
DATASETTE ?= datasette
PORT ?= 8001
# How many processes run the tests. 0 runs them in pytest's own, as a debugger needs.
TEST_WORKERS ?= auto
# For `make bench`: folders of photographs, none of which is among the demo's.
PHOTOS ?=

BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

.PHONY: demo test lint bench
.DELETE_ON_ERROR:

demo: demo_db/demo.db
	@echo "The demo is at http://127.0.0.1:$(PORT)/ (Ctrl+C stops it)"
	@"$(BIN)/datasette" demo_db --port $(PORT)

# Many tests start Python, which must not compile the package each time, even if it writes no .pyc.
# Each test process has one core, so more BLAS threads would only spin.
test: export OPENBLAS_NUM_THREADS ?= 1
test: $(VENV)/with-test
	"$(BIN)/python" -m compileall -q datasette_colorhist
	"$(BIN)/python" -m pytest --numprocesses $(TEST_WORKERS) --dist worksteal $(PYTEST_ARGS)

lint: $(VENV)/with-lint
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"

bench: $(VENV)/with-bench
	"$(BIN)/python" -m benchmarks.search $(PHOTOS)
	"$(BIN)/python" -m benchmarks.interfaces $(PHOTOS)
	"$(BIN)/python" -m benchmarks.startup $(PHOTOS)

# Built elsewhere, so that a build that was stopped is never taken for a whole one.
demo_db/demo.db: $(VENV)/installed demo_db/build.sh demo_db/credits.csv $(wildcard demo_db/images/*)
	rm -f "$(VENV)/demo.db" "$(VENV)/demo.db.colorhist.json"
	sh demo_db/build.sh "$(VENV)/demo.db"
	mv "$(VENV)/demo.db.colorhist.json" $@.colorhist.json
	mv "$(VENV)/demo.db" $@

$(VENV)/installed: setup.cfg
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("Python 3.15 or later is required: run make PYTHON=python3.15")'
	$(PYTHON) -m venv "$(VENV)"
	"$(BIN)/python" -m pip install --quiet --disable-pip-version-check -e . '$(DATASETTE)'
	touch $@

$(VENV)/with-%: $(VENV)/installed
	"$(BIN)/python" -m pip install --quiet --disable-pip-version-check -e '.[$*]' '$(DATASETTE)'
	touch $@
