version: "2"

run:
  # Files behind these tags are linted too.
  build-tags: [agents, devcontainers, guest, imports, kubernetes, stress, systemd]
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - asciicheck
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocognit
    - gocritic
    - makezero
    - misspell
    - nilerr
    - nilnesserr
    - nolintlint
    - predeclared
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
    - zerologlint
  settings:
    depguard:
      rules:
        ebpf-stays-in-the-loader:
          files: ["!**/bpf/**", "!**/loader/**", "!**/tests/**", "!$test"]
          deny:
            - { pkg: github.com/cilium/ebpf, desc: go through package loader }
        cgroups-stay-in-cgroup:
          files: ["!**/cgroup/**"]
          deny:
            - { pkg: github.com/containerd/cgroups, desc: go through package cgroup }
    errcheck:
      exclude-functions:
        - golang.org/x/sys/unix.Close
    gocognit:
      min-complexity: 25
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    # Close, Remove and Print may go unchecked.
    presets: [std-error-handling]

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
