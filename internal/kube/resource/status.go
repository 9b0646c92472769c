package resource

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/egressd/egressd/internal/kube/api"
	"github.com/egressd/egressd/internal/printable"
)

// maxListedNodes keeps a status small, since every node that uses the policy is sent each change.
const maxListedNodes = 20

// Report is the spec of a NodeReport, in which a node's daemon says what it enforces. Nodes do not
// write a policy's status themselves: each write would be sent to all the others.
type Report struct {
	Node     string         `json:"node"`
	Policies map[string]Use `json:"policies,omitempty"` // by UID
	// Lifted says that the node has removed its guards, because egressd is being uninstalled.
	Lifted bool `json:"lifted,omitempty"`
}

// Use is what one node does with one policy.
type Use struct {
	Generation int64 `json:"generation"`
	Pods       int   `json:"pods"`
	// Problem says why a pod lacks the policy or one of its secrets.
	Problem string `json:"problem,omitempty"`
	// Overruled says which of its settings a ClusterEgressPolicy shuts out.
	Overruled string `json:"overruled,omitempty"`
}

// Reports returns each node's report, in order of name. During an upgrade a node has two, of which
// the newer counts.
func Reports(objects []api.Object) []Report {
	byNode := map[string]Report{}
	for _, object := range slices.SortedFunc(slices.Values(objects), func(a, b api.Object) int { return cmp.Compare(a.Created, b.Created) }) {
		var report Report
		if json.Unmarshal(object.Spec, &report) == nil {
			byNode[report.Node] = report
		}
	}
	return slices.SortedFunc(maps.Values(byNode), func(a, b Report) int { return cmp.Compare(a.Node, b.Node) })
}

// Status says where the current generation of a policy is in force.
type Status struct {
	Pods       int                `json:"pods"`
	NodeCount  int                `json:"nodeCount"`
	Nodes      []string           `json:"nodes,omitempty"` // the first few
	Conditions []metav1.Condition `json:"conditions"`
}

// StatusOf sums the nodes' reports. The condition keeps its time from old unless it has changed.
func StatusOf(policy api.Meta, old Status, reports []Report) Status {
	status := Status{Conditions: slices.Clone(old.Conditions)}
	var behind, problem, overruled string
	for _, report := range reports {
		switch use, used := report.Policies[policy.UID]; {
		case !used:
		case use.Generation != policy.Generation:
			behind = cmp.Or(behind, report.Node)
		case use.Problem != "":
			problem = cmp.Or(problem, report.Node+": "+use.Problem)
		default:
			status.Pods += use.Pods
			if status.NodeCount++; status.NodeCount <= maxListedNodes {
				status.Nodes = append(status.Nodes, report.Node)
			}
			overruled = cmp.Or(overruled, use.Overruled)
		}
	}
	c := metav1.Condition{Type: "InForce", Status: metav1.ConditionFalse, ObservedGeneration: policy.Generation}
	switch {
	case problem != "":
		c.Reason, c.Message = "Problem", problem
	case behind != "":
		c.Reason, c.Message = "Updating", behind+" still has an earlier generation"
	case status.Pods == 0:
		c.Reason, c.Message = "NoPods", "it selects no running pod in a namespace labelled "+GuardLabel+"=on"
	case overruled != "":
		c.Status, c.Reason, c.Message = metav1.ConditionTrue, "Overruled", overruled
	default:
		c.Status, c.Reason = metav1.ConditionTrue, "Enforced"
		c.Message = fmt.Sprintf("%s on %s", printable.Plural(uint64(status.Pods), "pod"), printable.Plural(uint64(status.NodeCount), "node"))
	}
	meta.SetStatusCondition(&status.Conditions, c)
	return status
}
