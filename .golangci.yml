version: "2"

run:
  timeout: 10m
  allow-parallel-runners: true
  build-tags: [bench, chaos, deploy, interop]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - misspell
    - nolintlint
    - reassign
    - unconvert
    - usestdlibvars
  settings:
    errcheck:
      # A deadline can only fail on a closed connection, which the next read or write reports.
      exclude-functions:
        - (net.Conn).SetDeadline
        - (net.Conn).SetReadDeadline
        - (net.Conn).SetWriteDeadline
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      # Imports point one way: app → proxy → dlq → store, upstream → wire.
      # The sidecar and the broker meet only through the Kafka protocol.
      rules:
        product:
          files: ["!$test", "!**/test/**", "!**/examples/**"]
          deny:
            - { pkg: github.com/twmb/franz-go/pkg/kfake, desc: fakes belong in tests }
            - { pkg: github.com/IBM/sarama, desc: Sarama is the independent client of tests and examples }
            - { pkg: github.com/weirmq/weir/test, desc: the harness belongs in tests }
        examples:
          files: ["**/examples/**", "!$test"]
          deny:
            - { pkg: github.com/twmb/franz-go/pkg/kfake, desc: fakes belong in tests }
            - { pkg: github.com/weirmq/weir, desc: an example is an ordinary Kafka service that knows nothing of Weir }
        wiring:
          files: ["!$test", "!**/internal/app/**", "!**/internal/cli/**", "!**/cmd/**", "!**/test/**"]
          deny:
            - { pkg: github.com/weirmq/weir/internal/app, desc: only the commands use the wiring }
            - { pkg: github.com/weirmq/weir/internal/cli, desc: only main uses the commands }
        sidecar:
          files:
            - "${base-path}/proxy/**"
            - "${base-path}/dlq/**"
            - "${base-path}/policy/**"
            - "${base-path}/idempotency/**"
            - "${base-path}/config/**"
            - "${base-path}/internal/admin/**"
            - "${base-path}/internal/store/**"
            - "${base-path}/internal/upstream/**"
          deny:
            - { pkg: github.com/weirmq/weir/broker, desc: the sidecar reaches brokers only through the Kafka protocol }
        broker:
          files: ["${base-path}/broker/**"]
          deny:
            - { pkg: github.com/weirmq/weir/proxy, desc: the broker knows nothing of the sidecar }
            - { pkg: github.com/weirmq/weir/dlq, desc: the broker knows nothing of the sidecar }
            - { pkg: github.com/weirmq/weir/policy, desc: the broker knows nothing of the sidecar }
            - { pkg: github.com/weirmq/weir/idempotency, desc: the broker knows nothing of the sidecar }
            - { pkg: github.com/weirmq/weir/internal/store, desc: the broker knows nothing of the sidecar }
            - { pkg: github.com/weirmq/weir/internal/upstream, desc: the broker knows nothing of the sidecar }
        below-proxy:
          files:
            - "${base-path}/dlq/**"
            - "${base-path}/policy/**"
            - "${base-path}/idempotency/**"
            - "${base-path}/config/**"
            - "!$test"
          deny:
            - { pkg: github.com/weirmq/weir/proxy, desc: "imports point one way: proxy → dlq" }
        below-dlq:
          files: ["${base-path}/internal/store/**", "${base-path}/internal/upstream/**", "!$test"]
          deny:
            - { pkg: github.com/weirmq/weir/proxy, desc: "imports point one way: proxy → dlq → store, upstream" }
            - { pkg: github.com/weirmq/weir/dlq, desc: "imports point one way: dlq → store, upstream" }
        wire:
          files: ["${base-path}/internal/wire/**", "!$test"]
          deny:
            - { pkg: github.com/weirmq/weir, desc: wire is the bottom layer }
        decisions:
          files: ["${base-path}/policy/**", "${base-path}/idempotency/**", "!$test"]
          deny:
            - { pkg: net$, desc: decisions have no sockets }
            - { pkg: net/http, desc: decisions have no sockets }
            - { pkg: github.com/weirmq/weir/internal/upstream, desc: decisions have no sockets }
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
