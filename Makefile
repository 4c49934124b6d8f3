# `make help` lists the targets. Each installs what it lacks; see scripts/need.

PROFILE ?= release
OUT := target/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
CARGO := cargo --locked
VENV := target/venv
PYTHON_TOOLS := maturin ruff mypy pytest numpy opencv-python-headless pillow av
KERNEL := crates/convert/kernel
PLUGIN := gst-plugin-cudaipc

export OUT
.NOTPARALLEL:
.PHONY: build demo test lint bench soak wheel wheel-installed gpu-pack aarch64 header ptx install uninstall deb help
.PHONY: test-rust test-python test-gstreamer test-released test-faults test-tools test-packages
.PHONY: test-deepstream test-aarch64 test-detector windows test-windows

build: ## Build the plugin, the command and the C library into target/release
	@scripts/need build
	$(CARGO) build --profile $(PROFILE) -p $(PLUGIN) -p cudaipc-cli -p cudaipc-capi

demo: build ## Run a producer and a consumer as two processes
	@scripts/need run
	@scripts/demo

test: test-rust test-python test-gstreamer test-deepstream test-released test-faults test-tools test-packages ## Run every test that needs no GPU

test-rust: ## Test every crate, on the installed GStreamer
	@scripts/need build run test command
	@scripts/promtool --version >/dev/null
	$(CARGO) build --workspace
	$(CARGO) test --workspace --no-fail-fast
	@if [ "$$(id -u)" = 0 ] && unshare --mount --pid --net --ipc --fork true; then \
		set -x; $(CARGO) test --workspace --tests -- --ignored namespaces --skip gpu; \
	else echo "Skipped the tests across namespaces and users: they need root and unshare."; fi

test-python: build wheel-installed ## Test the wheel, installed, and the docs
	@scripts/need run test command
	PATH=$(abspath $(OUT)):$$PATH GST_PLUGIN_PATH=$$(scripts/plugin-path) $(VENV)/bin/pytest crates/python/tests crates/convert/tests tests/docs
	@scripts/test-oldest-python
	sh crates/convert/tests/host_kernel/build.sh target/pretend-driver
	LD_LIBRARY_PATH=$$PWD/target/pretend-driver CUDA_VISIBLE_DEVICES=0 $(VENV)/bin/pytest -m gpu \
		crates/python/tests/test_capture.py crates/python/tests/test_gpu_opencv.py \
		crates/python/tests/test_gpu_driver.py

test-gstreamer: build ## Test the plugin on the oldest and newest GStreamer
	scripts/check_symbols.py 1.14 $(OUT)/libgstrscudaipc.so
	@scripts/test-gstreamer

test-deepstream: $(VENV)/ready ## Test DeepStream's metadata and muxers, with NVIDIA's meta libraries
	@scripts/need build run
	PYTHON=$(VENV)/bin/python scripts/test-deepstream

test-released: build wheel-installed ## Test that the last release's peers and programs work with this code
	@scripts/need run test
	scripts/test-released

test-faults: build ## Fail each call once, and run the short soak, with an ordinary user's limits
	@scripts/need build run test
	$(CARGO) build --workspace
	scripts/test-faults

test-tools: build wheel-installed ## Run the benchmark briefly, unoptimised
	@scripts/need run
	$(CARGO) build --workspace
	GST_PLUGIN_PATH=$$(scripts/plugin-path) target/debug/cudaipc-bench --python $(VENV)/bin/python \
		--no-gpu --rounds 1 --time-scale 0.5

test-packages: build wheel-installed ## Test each way to install, and the pipeline sets
	@scripts/need run test
	scripts/test-packages

aarch64: $(VENV)/ready ## Cross-build everything for Jetson into target/aarch64/dist
	@scripts/need build
	PROFILE=$(PROFILE) MATURIN=$(VENV)/bin/maturin scripts/build-aarch64

test-aarch64: aarch64 ## Test that build, and the core's own tests, under qemu-user
	@scripts/need aarch64
	scripts/test-aarch64-dist
	scripts/test-aarch64

test-windows: $(VENV)/ready ## Test the Windows build under Wine
	@scripts/need windows wine
	scripts/windows/test

# PyTorch has a venv of its own, so that the other tests see the same packages afterwards.
test-detector: build wheel ## Test the detector example on a real clip; it downloads PyTorch and a model
	@scripts/need run detector
	python3 -m venv $(VENV)-detector
	$(VENV)-detector/bin/pip install --quiet pytest av torch torchvision transformers timm pillow
	$(VENV)-detector/bin/pip install --quiet --force-reinstall --no-deps scikit-video target/wheels/cudaipc-*.whl
	GST_PLUGIN_PATH=$$(scripts/plugin-path) $(VENV)-detector/bin/pytest -s tests/examples

lint: $(VENV)/ready ## Check formatting, lints and types
	@scripts/need build lint
	cargo fmt --all --check
	$(CARGO) clippy --workspace --all-targets -- -D warnings
	cp Cargo.lock fuzz/
	cd fuzz && cargo fmt --check && RUSTFLAGS="--cfg fuzzing" cargo clippy -- -D warnings
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/mypy scripts meson-pipelines $(KERNEL)
	$(MAKE) ptx ARGS=--check
	grep -rlIE '^#!/.*sh$$' .ci scripts meson-pipelines fuzz/*.sh tests crates/convert | xargs shellcheck --external-sources

bench: wheel-installed
bench: TOOL_ARGS := --python $(VENV)/bin/python
bench soak: build ## Run the benchmark or the soak test, with ARGS
	@scripts/need run
	$(CARGO) build --profile $(PROFILE) -p cudaipc-$@
	GST_PLUGIN_PATH=$$(scripts/plugin-path) $(OUT)/cudaipc-$@ $(TOOL_ARGS) $(ARGS)

wheel: $(VENV)/ready ## Build the Python wheel into target/wheels
	rm -f target/wheels/cudaipc-*.whl
	$(VENV)/bin/maturin build --locked --profile $(PROFILE) --out target/wheels

windows: $(VENV)/ready ## Build a zip and a wheel for Windows into target/windows/dist
	@scripts/need windows
	scripts/windows/pack $(PROFILE)

wheel-installed: wheel
	$(VENV)/bin/pip install --quiet --force-reinstall --no-deps target/wheels/cudaipc-*.whl

gpu-pack: build wheel ## Pack the GPU tests, the wheel, the soak and the benchmark for a host with no Rust
	@scripts/need build run test
	@scripts/pack-gpu

header: ## Generate crates/capi/include/cudaipc.h again
	CUDAIPC_WRITE_HEADER=1 $(CARGO) test -p cudaipc-capi --test header

ptx: $(VENV)/ready ## Compile the converter's kernel again; it needs no GPU
	$(VENV)/bin/pip install --quiet -r $(KERNEL)/requirements.txt
	$(VENV)/bin/python $(KERNEL)/compile.py $(ARGS)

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
