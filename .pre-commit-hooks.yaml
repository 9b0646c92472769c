# Both check the whole repository, since a tool reads several files together.
- id: egressd-check
  name: egressd check
  description: Lint egressd policies and coding agents' network settings. Builds egressd with Go.
  language: golang
  entry: egressd check .
  pass_filenames: false
  files: \.(json|toml|ya?ml|txt)$

- id: egressd-check-installed
  name: egressd check
  description: The same, with the egressd that is on PATH.
  language: system
  entry: egressd check .
  pass_filenames: false
  files: \.(json|toml|ya?ml|txt)$
