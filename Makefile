# `make help` lists the targets. Each installs what it lacks; see scripts/need.

PROFILE ?= release
OUT := target/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
CARGO := cargo --locked
VENV := target/venv
PYTHON_TOOLS := maturin ruff mypy pytest numpy opencv-python-headless
PLUGIN := gst-plugin-cudaipc

export OUT
.NOTPARALLEL:
.PHONY: build demo test lint bench soak wheel gpu-pack header install uninstall deb help
.PHONY: test-rust test-python test-gstreamer test-tools test-packages test-aarch64

build: ## Build the plugin, the command and the C library into target/release
	@scripts/need build
	$(CARGO) build --profile $(PROFILE) -p $(PLUGIN) -p cudaipc-cli -p cudaipc-capi

demo: build ## Run a producer and a consumer as two processes
	@scripts/need run
	@scripts/demo

test: test-rust test-python test-gstreamer test-tools test-packages ## Run every test that needs no GPU

test-rust: ## Test every crate, on the installed GStreamer
	@scripts/need build run test
	$(CARGO) build --workspace
	$(CARGO) test --workspace --no-fail-fast
	@if [ "$$(id -u)" = 0 ] && unshare --mount --pid --net --ipc --fork true; then \
		set -x; $(CARGO) test --workspace --tests -- --ignored namespaces --skip gpu; \
	else echo "Skipped the tests across namespaces and users: they need root and unshare."; fi

test-python: build wheel ## Test the wheel, installed, and the docs
	@scripts/need run
	$(VENV)/bin/pip install --quiet --force-reinstall --no-deps target/wheels/cudaipc-*.whl
	GST_PLUGIN_PATH=$$(scripts/plugin-path) $(VENV)/bin/pytest crates/python/tests tests/docs

test-gstreamer: build ## Test the plugin on the oldest and newest GStreamer
	scripts/check_symbols.py 1.16 $(OUT)/libgstrscudaipc.so
	@scripts/test-gstreamer

test-tools: ## Run the soak and the benchmark briefly
	$(MAKE) soak ARGS=--short
	$(MAKE) bench ARGS="--no-gpu --rounds 1"

test-packages: build ## Test each way to install, and the pipeline sets
	@scripts/need run test
	scripts/test-packages

test-aarch64: ## Test the core on aarch64, under qemu-user
	@scripts/need aarch64
	scripts/test-aarch64

lint: $(VENV)/ready ## Check formatting, lints and types
	@scripts/need build lint
	cargo fmt --all --check
	$(CARGO) clippy --workspace --all-targets -- -D warnings
	cp Cargo.lock fuzz/
	cd fuzz && cargo fmt --check && RUSTFLAGS="--cfg fuzzing" cargo clippy -- -D warnings
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/mypy scripts meson-pipelines
	grep -rlIE '^#!/.*sh$$' .ci scripts meson-pipelines fuzz/*.sh tests | xargs shellcheck --external-sources

bench soak: build ## Run the benchmark or the soak test, with ARGS
	@scripts/need run
	$(CARGO) build --profile $(PROFILE) -p cudaipc-$@
	GST_PLUGIN_PATH=$$(scripts/plugin-path) $(OUT)/cudaipc-$@ $(ARGS)

wheel: $(VENV)/ready ## Build the Python wheel into target/wheels
	rm -f target/wheels/cudaipc-*.whl
	$(VENV)/bin/maturin build --locked --profile $(PROFILE) --out target/wheels

gpu-pack: ## Pack the GPU tests, the soak and the benchmark for a host with no Rust
	@scripts/need build run test
	@scripts/pack-gpu

header: ## Generate crates/capi/include/cudaipc.h again
	CUDAIPC_WRITE_HEADER=1 $(CARGO) test -p cudaipc-capi --test header

# Under sudo there is often no cargo, and `make build` has already been run.
install: $(if $(shell command -v cargo),build) ## Install for this user, or under PREFIX
	@scripts/install install

uninstall: ## Undo `make install`, given the same PREFIX
	@scripts/install uninstall

deb: build ## Build a Debian package into target/debian
	@scripts/need deb
	@scripts/deb

$(VENV)/ready: Makefile
	@scripts/need python
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet $(PYTHON_TOOLS)
	@touch $@

help: ## List these targets
	@sed -n 's/^\([a-z0-9 -]*\):.*## /\1\t/p' Makefile | expand -t 18
