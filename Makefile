PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

.PHONY: run install test test-quick smoke lint bench gpu-check results results-cifar published

run: $(READY)
	$(BIN)/uqbench experiment=quickstart dataset=noisy_moons

install: $(READY)

$(READY): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

test: $(READY)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# The most telling tests, in under a minute. Workers would only import everything again.
test-quick: $(READY)
	$(BIN)/pytest -m quick

# In a fresh folder, or finished runs would be skipped.
smoke: $(READY)
	folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT && \
	WANDB_MODE=offline $(BIN)/uqbench -m 'method=glob(*)' trainer=smoke "output_dir='$$folder'" && \
	WANDB_MODE=offline $(BIN)/uqbench -m method=boosting,logistic dataset=two_moons "output_dir='$$folder'" && \
	WANDB_MODE=offline $(BIN)/uqbench -m 'method=glob(*)' dataset=sine trainer=smoke figures=false "output_dir='$$folder'"

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# All benchmarks, or some: make bench ONLY="sweeps scoring"
bench: $(READY)
	$(BIN)/python -m scripts.bench $(ONLY)

# On a real GPU: make gpu-check, or make gpu-check DEVICE=mps
gpu-check: $(READY)
	$(BIN)/python -m scripts.gpu_check $(DEVICE)

results: $(READY)
	$(BIN)/python -m scripts.results

# About three hours on two cores, and less with bfloat16. It goes on from conf/suite/cifar10.csv.
results-cifar: $(READY)
	$(BIN)/python -m scripts.cifar

published: $(READY)
	$(BIN)/python -m scripts.published
