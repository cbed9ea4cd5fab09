# Each target installs what it needs first, with sudo where that takes root.

.PHONY: demo test test-full test-quick test-install lint kit package doc
.PHONY: bench bench-check bench-load bench-subnet fuzz-prove fuzz-self
.NOTPARALLEL:

# Tests over other people's files run when HCASIM_CORPUS names a folder of them.
CORPUS_TESTS = $(if $(HCASIM_CORPUS),cargo test --workspace --locked --test '*_corpus')

# Two guests, a switch, and RDMA traffic between them.
demo:
	scripts/set-up build guests
	mkdir -p target
	cargo run --release --locked -- demo --profile connectx6 --pcap target/demo.pcap

# The linters and all quick tests, then real guests, whose first test builds the kit.
test: lint test-quick
	scripts/set-up guests
	cargo test --workspace --locked --test guests

# Also the slow tests, which are marked #[ignore].
test-full: lint doc
	scripts/set-up guests browser
	cargo test --workspace --locked -- --include-ignored
	$(if $(CORPUS_TESTS),$(CORPUS_TESTS) -- --include-ignored)
	cargo test --workspace --locked --test guests -- --include-ignored $(if $(HCASIM_CORPUS),,--skip corpus::)
	cargo test --workspace --locked --test planted -- --skip proof::

# No QEMU and no kit.
test-quick:
	scripts/set-up build tests
	cargo test --workspace --locked
	$(CORPUS_TESTS)

lint:
	scripts/set-up build tests python
	scripts/lint

# The crates' documentation, in target/doc. A warning fails it.
doc:
	scripts/set-up build
	RUSTDOCFLAGS="-D warnings" cargo doc --workspace --no-deps --locked

kit:
	scripts/set-up build guests
	cargo run --locked -- kit build

# target/hcasim_VERSION_ARCHITECTURE.deb
package:
	scripts/set-up build package
	scripts/package

# Each way to install, as an ordinary user with an empty cache. See CONTRIBUTING.md.
test-install:
	scripts/set-up build guests host-tools package
	scripts/test-install

# A ring of up to ten guests.
bench-load:
	scripts/set-up build guests
	cargo build --release --locked
	scripts/bench-guests target/release/hcasim 1 8 10

# Plants faults in a copy of each driver, for the fuzzer to find within ten minutes. It must also
# find a deadlock in the stock mlx4, and export it.
fuzz-prove:
	scripts/set-up build guests
	cargo test --workspace --locked --test planted -- --nocapture --test-threads=1 proof::

# Speed beside memcpy and Soft-RoCE. It takes minutes, and wants an idle machine.
bench:
	scripts/set-up build guests valgrind
	cargo run --release --locked -- bench

# `hcasim check` on large fat trees, beside ibdmchk. It takes up to a quarter of an hour.
bench-check:
	scripts/set-up build host-tools
	cargo bench --locked --bench check

# The subnet managers on large fat trees, beside ibsim. It takes minutes.
bench-subnet:
	scripts/set-up build host-tools ibsim
	cargo bench --locked --bench subnet

# Fuzzes hcasim itself: each of TARGETS, or all six, for SECONDS.
SECONDS = 600
fuzz-self:
	scripts/set-up build cargo-fuzz
	scripts/fuzz-self '$(SECONDS)' $(TARGETS)
