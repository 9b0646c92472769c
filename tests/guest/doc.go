// Package guest tests the machine-wide hooks through the real binary. No namespace contains those
// hooks, so it runs only in a QEMU guest: use `make test-guests`.
package guest
