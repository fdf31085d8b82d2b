# Each target installs the programs that it needs and cannot find. See docs/development.md.
export PATH := $(CURDIR)/target/tools/bin:$(PATH):/usr/sbin

.NOTPARALLEL:
.PHONY: help demo demo-local test lint test-crate test-local test-cluster bench figures soak fuzz package image images static debug generate

# The Cargo profile of the images and of target/static. `release` is the build that ships.
OPTIMISE ?= release
$(if $(filter quick release,$(OPTIMISE)),,$(error OPTIMISE is "$(OPTIMISE)"; it must be quick or release))

# These targets run the programs of the image. Without the variable, tests run Cargo's debug build.
test test-cluster bench soak: export SLUICE_PROGRAM_DIRECTORY := $(CURDIR)/target/static

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

demo: images ## Run a flash sale and a canary release in a temporary cluster
	@scripts/with-cluster scripts/demo

demo-local: ## Run the demo with local processes, with no cluster and no root
	@scripts/install-dependencies redis
	cargo build --locked --workspace --bin sluice --bin sluice-sidecar --bin shop
	@scripts/demo-local

test: lint static test-local test-cluster ## Run the linters, and every suite against the build that ships

lint: ## Run the formatter's check, the linters and the type checkers
	@scripts/install-dependencies helm lint prometheus python
	@scripts/lint

test-crate: ## Run one crate's unit tests, as in CRATE=sluice-limiter; it builds no other program
	$(if $(CRATE),,$(error CRATE is not set; use a package name, as in CRATE=sluice-limiter))
	@scripts/install-dependencies redis
	cargo test --locked --package $(CRATE) $(FILTER)

test-local: debug ## Run the tests that need no cluster, against the debug build
	@scripts/install-dependencies redis old-redis helm clients prometheus python
	cargo test --locked --workspace --no-fail-fast -- --test-threads 4

test-cluster: debug images ## Run the cluster suite in a temporary cluster
	@scripts/install-dependencies prometheus
	@scripts/with-cluster cargo test --frozen --workspace --test cluster -- --test-threads 3

bench: images ## Compare the sidecar with nginx, Envoy and others; ONLY=proxy runs one section
	@scripts/install-dependencies redis clients bench
	target/static/bench $(ONLY)

figures: ## Write the last benchmark's table and chart into the manual
	target/static/bench publish

soak: images ## Change keys, policies and connections for 30 minutes, and watch memory and descriptors
	target/static/bench soak

fuzz: ## Run the fuzz targets for ten minutes; DURATION=60 is in seconds
	@scripts/fuzz $(or $(DURATION),600)

image: static ## Build target/images/sluice.tar
	@scripts/install-dependencies image
	@scripts/build-image sluice Dockerfile

package: ## Build the chart's archive in target/chart
	@scripts/install-dependencies helm
	@rm -rf target/chart
	helm package charts/sluice --destination target/chart

generate: ## Write the chart's CRDs and the manual's reference from the Rust types
	cargo run --locked --package sluice-crds --example generate

images: package image
	@scripts/install-dependencies redis helm cluster
	@scripts/build-image sluice-shop examples/shop/Dockerfile

static:
	@scripts/build-static $(OPTIMISE) $(if $(filter bench soak,$(MAKECMDGOALS)),bench)

debug:
	cargo build --locked --workspace --all-targets
