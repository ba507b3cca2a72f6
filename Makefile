PYTHON ?= python3
BIN := .venv/bin
# Extra arguments for pytest, such as ARGS="-k ghost". To compare `why` with both real schedulers on more clusters:
#   DIFFERENTIAL_CASES=5000 DIFFERENTIAL_SEED=7 make test ARGS="-k differential"
ARGS ?=
# The older engines that `make compat` tests.
OLDER ?= nomad-1.3.14 nomad-1.7.7 nomad-1.9.7 kubernetes-1.29.4 kubernetes-1.31.4
# The tests start `muster` hundreds of times, and each start would compile it anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-live test test-slow test-fast test-browser test-libvirt test-systemd test-alerts test-shells test-install dist bench accuracy accuracy-random accuracy-kubernetes accuracy-nomad accuracy-spare campaign campaign-real compat fuzz lint docs engines

demo: .venv/product
	$(BIN)/muster demo

demo-live: engines
	tests/labs/isolate $(BIN)/python -m tests.stories.set_lifecycle

# The engines' tests often wait, but with more workers than this they starve each other on two cores.
test: engines
	tests/labs/isolate $(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder \
		-m "not slow and not browser and not libvirt and not systemd and not install" $(ARGS)

# Operations killed at each step, a restart of the API server, a Nomad election, and most stories of sets.
test-slow: engines
	tests/labs/isolate $(BIN)/pytest -n 4 -m "slow and not libvirt" $(ARGS)

test-fast: .venv/tools
	$(BIN)/pytest -n 2 -m "not nomad and not kubernetes and not browser and not libvirt and not systemd and not install" $(ARGS)

# These five need Chromium, libvirt's headers, systemd-analyze, promtool, and zsh and fish.
test-browser: engines
	tests/labs/isolate $(BIN)/pytest -m browser tests/browser $(ARGS)

test-libvirt: .venv/libvirt engines
	tests/labs/isolate $(BIN)/pytest -m libvirt tests/providers/libvirt tests/stories $(ARGS)

test-systemd: .venv/tools
	$(BIN)/pytest -m systemd tests/serve $(ARGS)

test-alerts: .venv/tools
	$(BIN)/pytest tests/serve/web/promtool.py $(ARGS)

test-shells: .venv/tools
	$(BIN)/pytest tests/cli/other_shells.py $(ARGS)

# Tries the packages in empty environments, once with the oldest libraries allowed, and the Dockerfile's steps.
test-install: .venv/tools
	$(BIN)/pytest -n 2 --dist loadgroup tests/test_install.py tests/test_dockerfile.py $(ARGS)

dist: .venv/tools
	$(BIN)/python -m build

# It needs jq, 8 GB of memory and 7 GB of disk. ARGS picks lines, as in ARGS="check --engine nomad".
bench: engines
	tests/labs/isolate $(BIN)/python -m benchmarks $(ARGS)

# Forecasts against what the real engines then do. docs/measurements.md has the figures.
accuracy: accuracy-random accuracy-kubernetes accuracy-nomad accuracy-spare

accuracy-random: engines
	ACCURACY_CASES=$${ACCURACY_CASES:-100} tests/labs/isolate $(BIN)/pytest -s -k test_drains $(ARGS)

accuracy-kubernetes: engines
	ACCURACY_CASES=$${ACCURACY_CASES:-200} tests/labs/isolate $(BIN)/pytest -s tests/engines/kubernetes/differential/production --ignore-glob "*/test_spare.py" $(ARGS)

accuracy-nomad: engines
	ACCURACY_CASES=$${ACCURACY_CASES:-100} tests/labs/isolate $(BIN)/pytest -s tests/engines/nomad/differential/production --ignore-glob "*/test_spare.py" $(ARGS)

accuracy-spare: engines
	ACCURACY_CASES=$${ACCURACY_CASES:-30} tests/labs/isolate $(BIN)/pytest -s tests/engines/*/differential/production/test_spare.py $(ARGS)

# RUNS is for each engine, and SEED is the first. RUNS=1 also prints that seed's scenario and log.
SEED ?= 0
ENGINES ?= kubernetes nomad
CAMPAIGN = $(BIN)/python -m tests.campaign --engines $(ENGINES) --seed $(SEED)

campaign: .venv/tools
	PYTHONHASHSEED=0 $(CAMPAIGN) --runs $(or $(RUNS),10000) --jobs $(or $(JOBS),2)

campaign-real: engines
	tests/labs/isolate $(CAMPAIGN) --real --runs $(or $(RUNS),50) --jobs $(or $(JOBS),5)

compat: $(addprefix compat-,$(OLDER))

# Kills, outages, saved snapshots and Consul are slow, and are left to the newest engines.
COMPAT = tests/labs/isolate $(BIN)/pytest -n 2 --dist loadfile tests/operations/journal $(ARGS) \
	-k "not (test_killed.py or test_election.py or test_restart.py or test_consul.py or saved or saves)"

compat-nomad-%: .venv/tools
	LAB_NOMAD_VERSION=$* $(BIN)/python -m tests.labs.programs
	LAB_NOMAD_VERSION=$* $(COMPAT) -m nomad tests/engines/nomad/differential tests/engines/nomad/live tests/serve/test_deploy.py

compat-kubernetes-%: .venv/tools
	LAB_KUBERNETES_VERSION=$* $(BIN)/python -m tests.labs.programs
	LAB_KUBERNETES_VERSION=$* $(COMPAT) -m kubernetes tests/engines/kubernetes/differential tests/engines/kubernetes/live

# ARGS names the targets, and FUZZ_SECONDS is the time for each.
fuzz: .venv/fuzz
	$(BIN)/python -m tests.fuzz $(ARGS)

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes what is derived from the code. tests/manual runs the manual's sessions and follows its links.
docs: .venv/product
	$(BIN)/muster explain --markdown > docs/findings.md
	$(BIN)/python -m tests.manual.reference > docs/commands.md
	$(BIN)/python -m tests.manual.read_only_role > deploy/kubernetes/read-only.yaml

engines: .venv/tools
	$(BIN)/python -m tests.labs.programs

.venv/product: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/tools: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch .venv/product $@

.venv/fuzz: .venv/tools
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[fuzz]'
	touch $@

.venv/libvirt: .venv/tools
	@pkg-config --exists libvirt || { echo "Install libvirt's headers first. On Debian: apt-get install libvirt-dev pkg-config gcc"; exit 1; }
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[libvirt]'
	touch $@
