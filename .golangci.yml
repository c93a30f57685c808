version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - errorlint
    - gocritic
    - misspell
    - modernize
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  exclusions:
    presets:
      - std-error-handling
    rules:
      # Tests hand responses to helpers that close them, which bodyclose cannot follow.
      - path: _test\.go
        linters: [bodyclose]
      # An example ends the program on an error, whatever it has deferred.
      - path: example_test\.go
        text: exitAfterDefer
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
