PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
READY := .venv/.ready
TORCH := torch==2.13.0
DATA ?= data
# A tiny Spark job mostly waits, so two files at a time keep two cores busy.
PYTEST := $(BIN)/pytest -n 2 --dist loadfile
export PATH := $(CURDIR)/$(BIN):$(PATH)

# On Linux, PyPI's torch brings gigabytes of CUDA. Without a GPU, take the CPU build instead:
# from pip's own sources if they mirror it, or else from PyTorch's index.
install_torch = if [ "$$(uname)" != Linux ] || nvidia-smi >/dev/null 2>&1; then \
	  $(1) install -q $(TORCH); \
	else \
	  $(1) install -q $(TORCH)+cpu 2>/dev/null || \
	  $(1) install -q $(TORCH)+cpu --extra-index-url https://download.pytorch.org/whl/cpu; \
	fi

.PHONY: install demo test test-slow test-wheel test-airflow benchmark lint java

install: java $(READY)

demo: install
	$(BIN)/recsys demo

test: install
	$(PYTEST) -m "not slow and not airflow"

test-slow: install
	$(PYTEST) -m slow

# The demo from a wheel, outside the checkout, without Petastorm, on the newest of everything.
# The wheel is built from the git URL, as `pip install git+...` does it, so it has only the files
# that git does not ignore.
test-wheel: java
	set -e; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; \
	$(PYTHON) -m venv "$$folder/venv"; PATH="$$folder/venv/bin:$$PATH"; $(call install_torch,pip); \
	git init -q --bare "$$folder/source"; \
	source="git --git-dir=$$folder/source --work-tree=. -c user.name=test -c user.email=test@localhost"; \
	$$source add -A; $$source commit -q -m "What git does not ignore"; \
	cd "$$folder"; pip wheel -q --no-deps "git+file://$$folder/source"; \
	pip install -q crossloop-*.whl; \
	pip list 2>/dev/null | grep -E '^(numpy|pyarrow|pyspark) '; recsys demo

test-airflow: install .venv-airflow/bin/airflow
	$(BIN)/pytest -m airflow

.venv-airflow/bin/airflow:
	$(PYTHON) -m venv .venv-airflow
	.venv-airflow/bin/pip install -q "apache-airflow==3.3.*"

# Crossloop and each peer in turn. DATA holds ml-100k/ and ml-1m/.
benchmark: install .venv-peers/raters/.ready .venv-peers/rankers/.ready
	$(BIN)/python benchmarks/raters.py "$(DATA)" --peers .venv-peers/raters/bin/python --models rlt myfm myfm-times
	$(BIN)/python benchmarks/raters.py "$(DATA)" --peers .venv-peers/raters/bin/python --data ml-1m --folds 1 --speed
	$(BIN)/python benchmarks/raters.py "$(DATA)" --later --models rlt rlt-off
	$(BIN)/python benchmarks/raters.py "$(DATA)" --later --models rlt rlt-off --data ml-1m
	$(BIN)/python benchmarks/listwise_speed.py "$(DATA)" --peers .venv-peers/rankers/bin/python
	$(BIN)/python benchmarks/jaccard.py "$(DATA)"
	$(BIN)/python benchmarks/file_to_lists.py "$(DATA)"

.venv-peers/%/.ready: benchmarks/peers/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -r $<
	touch $@

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version >/dev/null 2>&1 || { \
	  echo "Spark needs Java 17 or 21. Install it, then run make again:"; \
	  echo "  Debian, Ubuntu:  sudo apt install openjdk-17-jre-headless"; \
	  echo "  macOS:           brew install openjdk@17"; \
	  echo "  conda:           conda env create -f environment.yml"; exit 1; }

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info[:2] not in [(3, 11), (3, 12)])' || { \
	  echo "Petastorm's stack needs Python 3.11 or 3.12. Run: make PYTHON=/path/to/python3.11"; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(call install_torch,$(BIN)/pip)
	$(BIN)/pip install -q -e ".[petastorm,postgres,s3,dev]"
	touch $@
