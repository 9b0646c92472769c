- id: egressd-check
  name: egressd check
  description: Lint egressd policies and coding agents' network settings.
  # "golang" would build every package, and those of the guard need Linux.
  language: system
  # The whole repository is checked, since a tool reads several files together.
  entry: egressd check .
  pass_filenames: false
  files: \.(json|toml|ya?ml|txt)$
