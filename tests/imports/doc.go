// Package imports holds import and check to the agents' own packages. make test-imports installs
// them, and runs its tests.
package imports
