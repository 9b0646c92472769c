- id: egressd-check
  name: egressd check
  description: Lint egressd policies and coding agents' network settings.
  language: golang
  entry: egressd check
  # The whole repository is checked, since a tool reads several files together.
  args: [.]
  pass_filenames: false
  files: \.(json|toml|ya?ml|txt)$
