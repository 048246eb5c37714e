PYTHON ?= python3
BIN := .venv/bin
LAYERS := spec core solver proofs adapters sim service api cli
# One more than the cores, as many tests wait for a process or a lease.
WORKERS ?= $(shell expr $$(nproc 2>/dev/null || sysctl -n hw.ncpu) + 1)
PARALLEL = $(BIN)/pytest -q --numprocesses $(WORKERS) --dist worksteal

# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo demo-service test test-long adversary test-browser test-kube test-service test-install lint clean

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

.venv/installed-serve: .venv/installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[serve]'
	touch $@

demo: .venv/installed
	$(BIN)/apportion plan examples/gpu-rush/cluster.yaml --policy examples/gpu-rush/policy.yaml

demo-service: .venv/installed-serve
	$(BIN)/python demo/service.py

test: lint
	$(PARALLEL) -m 'not long'

test-long: .venv/installed-dev
	APPORTION_LONG=1 $(PARALLEL) -m 'long or search'

# docs/adversary.md has the options that SEARCH can hold.
adversary: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python -m support.adversary $(SEARCH)

# Needs chromium on PATH, or its path in APPORTION_CHROMIUM.
test-browser: .venv/installed-dev
	$(BIN)/pytest -q tests/browser/test_*.py

# Runs a real control plane on loopback. What is missing of it is installed with micromamba.
test-kube: .venv/installed-dev
	bash .ci/kube-binaries
	$(BIN)/pytest -q tests/kube/test_*.py tests/kube/*/test_*.py

# Starts a real PostgreSQL on loopback. Needs initdb on PATH, or Debian's postgresql package.
test-service: .venv/installed-dev
	$(BIN)/pytest -q tests/service_real/test_*.py

test-install:
	PYTHON=$(PYTHON) bash .ci/test-install

# mypy cannot follow the package-dir mapping, so it reads the layers through links.
lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .typing/apportion
	for layer in $(LAYERS); do ln -sfn ../../$$layer .typing/apportion/$$layer; done
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv .typing .kube-bin build dist *.egg-info .*_cache .hypothesis
