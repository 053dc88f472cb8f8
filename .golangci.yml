version: "2"

run:
  timeout: 20m # CI runs it in the time that the tests leave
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
    govet:
      enable: [hostport, waitgroup] # with these it has all of go vet's analyzers
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      # Imports point down this order, and only down. A folder may import what its line allows, and nothing else of Weir:
      # cmd → dev → proxy, broker → dlq → idempotency → policy, config → internal.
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
        in-no-layer:
          files:
            - "!$test"
            - "!${base-path}/cmd/**"
            - "!${base-path}/dev/**"
            - "!${base-path}/proxy/**"
            - "!${base-path}/broker/**"
            - "!${base-path}/dlq/**"
            - "!${base-path}/idempotency/**"
            - "!${base-path}/policy/**"
            - "!${base-path}/config/**"
            - "!${base-path}/internal/**"
            - "!${base-path}/test/**"
          deny: &weir
            - { pkg: github.com/weirmq/weir, desc: "imports point down the layout in docs/change/architecture.md" }
        internal:
          files: ["${base-path}/internal/**", "!$test"]
          list-mode: lax
          deny: *weir
          allow: [github.com/weirmq/weir/internal]
        policy:
          files: ["${base-path}/policy/**", "${base-path}/config/**", "!$test"]
          list-mode: lax
          deny: *weir
          allow:
            - github.com/weirmq/weir/internal
            - github.com/weirmq/weir/policy
            - github.com/weirmq/weir/config
        idempotency:
          files: ["${base-path}/idempotency/**", "!$test"]
          list-mode: lax
          deny: *weir
          allow:
            - github.com/weirmq/weir/internal
            - github.com/weirmq/weir/policy
            - github.com/weirmq/weir/config
            - github.com/weirmq/weir/idempotency
        dlq:
          files: ["${base-path}/dlq/**", "!$test"]
          list-mode: lax
          deny: *weir
          allow:
            - github.com/weirmq/weir/internal
            - github.com/weirmq/weir/policy
            - github.com/weirmq/weir/config
            - github.com/weirmq/weir/idempotency
            - github.com/weirmq/weir/dlq
        proxy:
          files: ["${base-path}/proxy/**", "!$test"]
          list-mode: lax
          deny: *weir
          allow:
            - github.com/weirmq/weir/internal
            - github.com/weirmq/weir/policy
            - github.com/weirmq/weir/config
            - github.com/weirmq/weir/idempotency
            - github.com/weirmq/weir/dlq
            - github.com/weirmq/weir/proxy
        broker: # it meets the sidecar only through the Kafka protocol
          files: ["${base-path}/broker/**", "!$test"]
          list-mode: lax
          deny: *weir
          allow: [github.com/weirmq/weir/internal, github.com/weirmq/weir/broker]
        dev:
          files: ["${base-path}/dev/**", "!$test"]
          list-mode: lax
          deny: *weir
          allow:
            - github.com/weirmq/weir/internal
            - github.com/weirmq/weir/policy
            - github.com/weirmq/weir/config
            - github.com/weirmq/weir/idempotency
            - github.com/weirmq/weir/dlq
            - github.com/weirmq/weir/proxy
            - github.com/weirmq/weir/broker
            - github.com/weirmq/weir/dev
        decisions:
          files: ["${base-path}/policy/*.go", "${base-path}/idempotency/**", "!$test"]
          deny:
            - { pkg: net$, desc: decisions have no sockets }
            - { pkg: net/http, desc: decisions have no sockets }
            - { pkg: github.com/weirmq/weir/internal/kafka/upstream, desc: decisions have no sockets }
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
