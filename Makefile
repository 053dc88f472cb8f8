# `make build`, `make run` and `make test` need Go alone. The other targets
# install the tools they need into .tools/, which git ignores.

GOLANGCI_VERSION   := v2.12.2
TYPESCRIPT_VERSION := 7.1.2

TOOLS    := $(CURDIR)/.tools
GOLANGCI ?= $(TOOLS)/golangci-lint-$(GOLANGCI_VERSION)/golangci-lint
TSC      := $(TOOLS)/typescript-$(TYPESCRIPT_VERSION)/node_modules/.bin/tsc
TSCONFIG := $(shell find proxy -name tsconfig.json -o -name jsconfig.json 2>/dev/null)

# The race detector needs a C compiler and doubles the time, so only CI uses it unasked: `make test RACE=-race`.
ifeq ($(CI),true)
RACE ?= -race
endif

# RUN narrows test, fuzz, bench and interop to the names that match it.
RUN   ?= .
SEEDS ?= 10000
# TIME is how long chaos goes on, and SEED picks its faults.
TIME  ?= 1m
SEED  ?= 1
# RATE is the records a second that its producers offer.
RATE  ?= 20000
# NET is namespaces or relays. auto takes namespaces where they can be made.
NET   ?= auto
# Property tests draw from this seed, so that a run is repeatable. 0 picks another each time.
export RAPID_SEED ?= 1
# FUZZTIME is how long each fuzz target runs.
FUZZTIME ?= 10s

# A simulation has one goroutine, so the race detector would only make it ten times slower. A whole run has them apart.
SIMULATED = $(sort $(dir $(shell grep -rl --include '*_test.go' '^func TestSim' ./*/)))
ifeq ($(RACE)$(RUN),-race.)
SKIP := -skip '^TestSim'
endif

.PHONY: docs manifests dist deploy-check deploy-tools build run test lint typecheck schemas demo bench bench-tools defaults interop interop-tools sim chaos fuzz clean

build:
	CGO_ENABLED=0 go build -trimpath -o bin/weir ./cmd/weir

run: build
	bin/weir dev

# End-to-end tests mostly wait, so they start first, and more of them run at once than there are cores.
# The race detector would sleep for a second at the end of each package.
test:
	$(if $(RACE),CGO_ENABLED=1 GORACE=atexit_sleep_ms=0) go test $(RACE) $(SKIP) -timeout 15m -parallel 6 -run '$(RUN)' ./test/e2e ./...
ifdef SKIP
	go test -run '^TestSim' $(SIMULATED)
endif

lint: $(GOLANGCI)
	@unformatted=$$(gofmt -l $$(git ls-files -co --exclude-standard '*.go')); \
	if [ -n "$$unformatted" ]; then echo "run gofmt -w on:"; echo "$$unformatted"; exit 1; fi
	$(GOLANGCI) run ./...

typecheck: $(TSC)
	go vet -tags bench,chaos,deploy,interop ./...
	@for project in $(TSCONFIG); do echo "tsc -p $$project"; $(TSC) --noEmit -p $$project || exit 1; done

demo: build
	CGO_ENABLED=0 go build -trimpath -o bin/ ./examples/checkout ./examples/demo
	@bin/demo

# Without cgo, so that it measures the binary that is released.
bench:
	if command -v javac >/dev/null && command -v mvn >/dev/null; then $(MAKE) bench-tools; fi
	CGO_ENABLED=0 go test -C test/bench -tags bench -count 1 -timeout 60m -run '$(RUN)'

# Installs the peers that bench compares Weir with: Apache Kafka and Kroxylicious.
bench-tools:
	test/interop/install.sh kafka
	rm -rf $(TOOLS)/kroxylicious
	mvn --batch-mode --quiet -f test/bench/kroxylicious/pom.xml \
		org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies -DoutputDirectory=$(TOOLS)/kroxylicious
	javac -proc:none -cp '$(TOOLS)/kroxylicious/*' -d $(TOOLS)/kroxylicious test/bench/kroxylicious/Launch.java

interop: interop-tools
	go test -tags interop -count 1 -timeout 15m -parallel 4 -run '$(RUN)' ./test/interop

defaults: interop-tools
	WEIR_TEST_DEFAULTS=all go test -tags interop -count 1 -v -run '^TestDefaults' ./test/interop

interop-tools:
	test/interop/install.sh

sim:
	WEIR_SIM_SEEDS=$(SEEDS) go test -count 1 -timeout 0 -run '^TestSim' ./...

chaos:
	WEIR_CHAOS_TIME=$(TIME) WEIR_CHAOS_SEED=$(SEED) WEIR_CHAOS_RATE=$(RATE) WEIR_CHAOS_NET=$(NET) go test -tags chaos -count 1 -timeout 0 -v ./test/chaos

# Go fuzzes one target at a time. A failure leaves its input in the package's testdata/fuzz, and the rest still run.
# Go 1.26 sometimes reports the end of FUZZTIME as a failure (go.dev/issue/75804). That one counts only if it has left an input that fails.
fuzz:
	@failed=; for target in $$(grep -rHo --include '*_test.go' '^func Fuzz[A-Za-z0-9_]*' */ | sed 's|/[^/]*:func |:|' | grep -E '$(RUN)' | sort); do \
		echo "== $$target"; \
		name="^$${target#*:}\$$" package="./$${target%:*}"; \
		output=$$(go test -run '^$$' -fuzz "$$name" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x "$$package" 2>&1) || \
			{ printf '%s\n' "$$output" | grep -qx ' *context deadline exceeded' && go test -run "$$name" "$$package"; } || failed="$$failed $$target"; \
		printf '%s\n' "$$output"; \
	done; \
	if [ -n "$$failed" ]; then echo "failed:$$failed"; exit 1; fi

# The JSON Schemas come from the loaders' tables of keys; a test fails when they are out of date.
schemas:
	for kind in policy proxy; do go run ./cmd/weir policy schema $$kind >deploy/schemas/$$kind.schema.json || exit; done

# docs/look-up/cli.md comes from the commands; a test fails when it is out of date.
docs:
	WEIR_WRITE_DOCS=1 go test -count 1 -run ReferenceIsCurrent ./cmd/weir/internal/cli

# deploy/kubernetes comes from the chart and from `weir inject`; deploy-check fails when it is out of date.
manifests: build deploy-tools
	PATH="$(CURDIR)/bin:$(TOOLS)/deploy/bin:$$PATH" deploy/kubernetes/generate.sh

# VERSION, PLATFORMS and DIST override what is built, and where.
dist:
	deploy/package/dist.sh

deploy-check: deploy-tools
	PATH="$(TOOLS)/deploy/bin:$$PATH" go test -tags deploy -count 1 -timeout 15m -parallel 6 -run '$(RUN)' ./test/deploy

deploy-tools:
	test/deploy/install.sh

clean:
	rm -rf bin dist .tools

# conda-forge's build saves two minutes of compiling.
$(TOOLS)/golangci-lint-v%/golangci-lint:
	if command -v micromamba >/dev/null && micromamba create -q -y -p $(@D)/conda -c conda-forge golangci-lint=$*; \
	then ln -sf conda/bin/golangci-lint $@; \
	else GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$*; fi

$(TSC):
	npm install --silent --no-audit --no-fund --prefix $(TOOLS)/typescript-$(TYPESCRIPT_VERSION) typescript@$(TYPESCRIPT_VERSION)
