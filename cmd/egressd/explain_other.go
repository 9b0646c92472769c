//go:build !linux

package main

import (
	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/advice/explain"
)

// liveExplainer never answers: guards run only on Linux.
type liveExplainer struct{}

func (liveExplainer) add(*cobra.Command) {}

func (liveExplainer) explain(*cobra.Command, []string) (_ []explain.Explanation, answered bool, _ error) {
	return nil, false, nil
}

func (liveExplainer) addProject(*cobra.Command, *policyFlags) {}
