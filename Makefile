PYTHON ?= $(shell command -v python3.11 || echo python3)
DOCKER ?= docker
REGISTRY ?= localhost
TAG ?= $(shell sed -n 's/^appVersion: //p' charts/gymfleet/Chart.yaml)
KIND ?= kind
BUILD_ARGS := $(if $(PLATFORM),--platform '$(PLATFORM)') $(if $(BASE),--build-arg BASE='$(BASE)') $(if $(filter-out undefined,$(origin EXTRAS)),--build-arg EXTRAS='$(EXTRAS)')
BUILD_ARGS += $(if $(TORCH),--build-arg TORCH='$(TORCH)') $(if $(HF_ENDPOINT),--build-arg HF_ENDPOINT='$(HF_ENDPOINT)')

# Every simulator and Ray process starts a new Python, which without bytecode takes twice as long.
unexport PYTHONDONTWRITEBYTECODE

BIN := .venv/bin
REQUIRE_3_11 := -c 'import sys; sys.version_info[:2] == (3, 11) or sys.exit("The tests need Python 3.11, the last with pybullet wheels. Install it, or pass PYTHON=/path/to/python3.11, and remove a .venv of another version.")'
# Where pybullet has no wheel it compiles for over ten minutes, so the demo then does without it.
HAS_PYBULLET_WHEEL := $(BIN)/python -c 'import platform, sys; sys.exit((sys.version_info[:2], platform.machine()) != ((3, 11), "x86_64"))'
PIP := $(BIN)/pip install --quiet --disable-pip-version-check
SIDE_BY_SIDE := $(BIN)/pytest --dist=loadgroup --no-loadscope-reorder --max-worker-restart=0 --durations=10
# The cluster tier is the longest group, so it starts first. The short groups of the unit tier fill the end.
TIERS := tests/cluster tests/local tests/unit
IMAGES := $(REGISTRY)/gymfleet-operator:$(TAG) $(REGISTRY)/gymfleet-worker:$(TAG)

.PHONY: demo setup images unity-image push kind-load bench docs lint test test-long test-fast test-unit test-local test-cluster test-images generate constraints
.NOTPARALLEL:

demo: setup
	if $(HAS_PYBULLET_WHEEL); then $(BIN)/gymfleet run examples/panda-reach.yaml; \
	else $(BIN)/gymfleet run examples/cartpole-fleet.yaml --episodes 200; fi

setup: .venv/.installed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("This needs Python 3.11 or later. Pass PYTHON=/path/to/python3.11.")'
	$(PYTHON) -m venv .venv

$(BIN)/pytest: | $(BIN)/pip
	@$(BIN)/python $(REQUIRE_3_11)
	$(PIP) -c constraints.txt pytest psutil

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) -c constraints.txt -e ".[pygame$$($(HAS_PYBULLET_WHEEL) && echo ,pybullet)]"
	touch $@

.venv/.installed-dev: .venv/.installed scripts/install_garage.py
	@$(BIN)/python $(REQUIRE_3_11)
	$(PIP) torch==2.13.0
	$(PIP) -c constraints.txt -e '.[pybullet,pygame,metaworld,pusht,aloha,atari,sb3,rllib,onnx,operator,dev]'
	$(BIN)/python scripts/install_garage.py --quiet
	$(PIP) --no-deps openpi-client==0.1.2  # it pins numpy below 2, and its client runs without that
	$(PIP) --no-deps --upgrade --target .venv/newest-gymnasium gymnasium==1.4.0
	touch $@

images:
	$(DOCKER) build $(BUILD_ARGS) --target operator -t $(word 1,$(IMAGES)) .
	$(DOCKER) build $(BUILD_ARGS) --target worker -t $(word 2,$(IMAGES)) .

unity-image:
	$(DOCKER) build $(BUILD_ARGS) --target unity -t $(REGISTRY)/gymfleet-unity:$(TAG) .

push:
	@test '$(REGISTRY)' != localhost || { echo 'Say where to: make push REGISTRY=registry.example/team' >&2; exit 2; }
	$(DOCKER) push $(word 1,$(IMAGES))
	$(DOCKER) push $(word 2,$(IMAGES))
	@echo 'Now: helm install gymfleet charts/gymfleet' \
	  '--set-string operator.image.repository=$(REGISTRY)/gymfleet-operator,operator.image.tag=$(TAG)' \
	  '--set-string worker.image.repository=$(REGISTRY)/gymfleet-worker,worker.image.tag=$(TAG)'

kind-load:
	kind load docker-image --name '$(KIND)' $(IMAGES)

# Tests often wait, so it takes three processes to keep two cores busy.
test: lint
	$(SIDE_BY_SIDE) --numprocesses=3 $(TIERS) -m 'not long'

test-long: .venv/.installed-dev
	$(SIDE_BY_SIDE) --numprocesses=2 $(TIERS) -m long

test-fast: lint
	$(SIDE_BY_SIDE) --numprocesses=2 tests/local tests/unit -m 'not slow'

test-unit test-local test-cluster: .venv/.installed-dev
	$(BIN)/pytest tests/$(@:test-%=%)

test-images: $(BIN)/pytest
	PYTHONPATH=src $(BIN)/python -m tests.cluster.harness.prepare

bench: .venv/.installed-dev
	$(PIP) -c constraints.txt envpool==1.2.5
	$(BIN)/python -m benchmarks $(ONLY)

# From scratch, because a page that has not changed would not have its links checked again.
docs: .venv/.installed-dev
	rm -rf build/docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/docs
	@echo 'Open build/docs/index.html'

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

generate: setup
	$(BIN)/python -m gymfleet.simulator.benchmarks > src/gymfleet/spec/benchmarks.json
	$(BIN)/python -m gymfleet.spec.crd > crds/rolloutjobs.yaml
	cp crds/rolloutjobs.yaml charts/gymfleet/files/
	$(BIN)/python -m gymfleet.spec.reference > docs/reference.md

# torch's build, and so its dependencies, is the machine's choice. LeRobot needs Python 3.12, and pins the other two.
constraints: .venv/.installed-dev
	printf '%s\n' torch lerobot transformers huggingface-hub > .venv/unpinned.txt
	$(BIN)/uv pip compile --quiet pyproject.toml --excludes .venv/unpinned.txt --all-extras --python-version 3.11 --no-header --no-annotate -o constraints.txt
