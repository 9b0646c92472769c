# `make package` sets the variables.
name: egressd
arch: ${ARCH}
version: ${PACKAGE_VERSION}
version_schema: none
section: net
priority: optional
maintainer: The egressd authors
description: |-
  Egress guard for AI coding agents
  Decides in the kernel which hosts the processes of a cgroup may reach, by
  name, address and port. Needs Linux 6.1 or later and cgroup v2.
recommends:
  - sudo
contents:
  - src: ${STAGE}/usr
    dst: /usr
    type: tree
    expand: true
  # Debian's zsh does not look in site-functions.
  - src: ../site-functions/_egressd
    dst: /usr/share/zsh/vendor-completions/_egressd
    type: symlink
    packager: deb
  - dst: /etc/egressd
    type: dir
  - src: packaging/policy.toml
    dst: /etc/egressd/policy.toml
    type: config|noreplace
    file_info:
      mode: 0644
  # Not a configuration file, so that the grant goes when the package does.
  - src: packaging/sudoers
    dst: /etc/sudoers.d/egressd
    file_info:
      mode: 0440
scripts:
  postinstall: packaging/scripts/postinstall
  preremove: packaging/scripts/preremove
  postremove: packaging/scripts/postremove
