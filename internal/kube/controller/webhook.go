// Package controller is the part of egressd that a cluster has once: the admission webhooks, the
// writer of each policy's status, and the step that waits for the nodes when it is uninstalled.
package controller

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/egressd/egressd/internal/kube/admission"
	"github.com/egressd/egressd/internal/kube/api"
	"github.com/egressd/egressd/internal/kube/resource"
)

// maxReview is room for an object and its earlier version, each of the API server's greatest size.
const maxReview = 7 << 20

// Webhooks answers the API server's admission reviews.
type Webhooks struct {
	Client  *api.Client
	Cluster resource.Cluster
	Pods    admission.Rules
}

type request struct {
	UID, Operation    string
	Object, OldObject json.RawMessage
	UserInfo          struct {
		Username, UID string
		Groups        []string
		Extra         map[string][]string
	}
}

// Handler serves the paths that the chart registers.
func (w Webhooks) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /prepare-pod", review(w.preparePod))
	mux.Handle("POST /check-pod", review(w.checkPod))
	mux.Handle("POST /check-policy", review(w.checkPolicy))
	mux.HandleFunc("GET /ready", func(http.ResponseWriter, *http.Request) {})
	return mux
}

// review judges a request, and may add fields to the response. An error refuses the request.
type review func(ctx context.Context, r request, response api.Fields) error

func (judge review) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var asked struct{ Request request }
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxReview)).Decode(&asked); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	response := api.Fields{"uid": asked.Request.UID}
	err := judge(r.Context(), asked.Request, response)
	if response["allowed"] = err == nil; err != nil {
		response["status"] = api.Fields{"code": http.StatusForbidden, "message": strings.ReplaceAll(err.Error(), "\n", "; ")}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(api.Fields{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

// specs returns the pod's spec, and the one before if this is an update.
func (r request) specs() (spec, old admission.Object, err error) {
	if spec, err = specOf(r.Object); err == nil && r.Operation != "CREATE" {
		old, err = specOf(r.OldObject)
	}
	return spec, old, err
}

func specOf(data []byte) (admission.Object, error) {
	var pod admission.Object
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&pod); err != nil || pod.Child("spec") == nil {
		return nil, errors.Join(errors.New("the review holds no pod"), err)
	}
	return pod.Child("spec"), nil
}

func (w Webhooks) preparePod(_ context.Context, r request, response api.Fields) error {
	spec, old, err := r.specs()
	if err != nil {
		return err
	}
	if old == nil {
		w.Pods.Prepare(spec)
	} else {
		admission.PrepareEphemeral(spec, old)
	}
	response["patchType"] = "JSONPatch"
	response["patch"], err = json.Marshal([]api.Fields{{"op": "replace", "path": "/spec", "value": spec}})
	return err
}

func (w Webhooks) checkPod(_ context.Context, r request, _ api.Fields) error {
	spec, old, err := r.specs()
	switch {
	case err != nil:
		return err
	case old == nil:
		return w.Pods.Check(spec)
	}
	return admission.CheckUpdate(spec, old)
}

func (w Webhooks) checkPolicy(ctx context.Context, r request, response api.Fields) error {
	var object api.Object
	if err := json.Unmarshal(r.Object, &object); err != nil {
		return err
	}
	policy := w.Cluster.Parse(object)
	if response["warnings"] = policy.Warnings; policy.Err != nil {
		return policy.Err
	}
	for variable, key := range policy.Secrets {
		if err := w.checkMayRead(ctx, r, key); err != nil {
			return fmt.Errorf("%s: secrets.%s: %w", policy, variable, err)
		}
	}
	return nil
}

// checkMayRead keeps a policy's author from having a Secret that they cannot read sent to a host of theirs.
func (w Webhooks) checkMayRead(ctx context.Context, r request, key resource.SecretKey) error {
	user := r.UserInfo
	answer, err := w.Client.Create(ctx, api.AccessReviews, "", api.Fields{
		"apiVersion": api.AccessReviews.GroupVersion().String(), "kind": "SubjectAccessReview",
		"spec": api.Fields{
			"user": user.Username, "uid": user.UID, "groups": user.Groups, "extra": user.Extra,
			"resourceAttributes": api.Fields{"verb": "get", "resource": "secrets", "namespace": key.Namespace, "name": key.Name},
		},
	})
	if err != nil {
		return err
	}
	var status struct{ Allowed bool }
	if json.Unmarshal(answer.Status, &status) != nil || !status.Allowed {
		return fmt.Errorf("%s may not read the Secret %s/%s, and so may not say where it is sent", user.Username, key.Namespace, key.Name)
	}
	return nil
}
