// Package api is egressd's client of the Kubernetes API server. It uses no typed client, since
// those would triple the size of the program for the few fields that egressd reads.
package api

import (
	"context"
	"encoding/json"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
)

// Resource is a kind of object, as its URL names it.
type Resource = schema.GroupVersionResource

// Group holds egressd's own resources.
var Group = schema.GroupVersion{Group: "egressd.io", Version: "v1alpha1"}

// The resources that egressd uses.
var (
	Policies        = Group.WithResource("egresspolicies")
	ClusterPolicies = Group.WithResource("clusteregresspolicies")
	NodeReports     = Group.WithResource("nodereports")
	Pods            = Resource{Version: "v1", Resource: "pods"}
	Namespaces      = Resource{Version: "v1", Resource: "namespaces"}
	Secrets         = Resource{Version: "v1", Resource: "secrets"}
	Events          = Resource{Version: "v1", Resource: "events"}
	Jobs            = Resource{Group: "batch", Version: "v1", Resource: "jobs"}
	AccessReviews   = Resource{Group: "authorization.k8s.io", Version: "v1", Resource: "subjectaccessreviews"}
)

// Object is what egressd reads of any resource.
type Object struct {
	Meta   `json:"metadata"`
	Spec   json.RawMessage   `json:"spec,omitempty"`
	Status json.RawMessage   `json:"status,omitempty"`
	Data   map[string][]byte `json:"data,omitempty"` // of a Secret
}

// Meta leaves out the resource version, so that objects are equal unless something that matters changed.
type Meta struct {
	Namespace  string            `json:"namespace,omitempty"`
	Name       string            `json:"name"`
	UID        string            `json:"uid"`
	Generation int64             `json:"generation,omitempty"`
	Created    string            `json:"creationTimestamp,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
}

// Fields is a JSON object to be sent.
type Fields = map[string]any

// Client acts as the service account of the pod that it runs in.
type Client struct {
	whole    dynamic.Interface
	metadata metadata.Interface
}

// InCluster reaches the API server by its address, so it needs no lookup.
func InCluster() (*Client, error) {
	config, err := rest.InClusterConfig()
	if err != nil {
		return nil, err
	}
	config.UserAgent, config.QPS, config.Burst = "egressd", 50, 100
	whole, wholeErr := dynamic.NewForConfig(config)
	partial, partialErr := metadata.NewForConfig(config)
	return &Client{whole, partial}, errors.Join(wholeErr, partialErr)
}

// Create makes an object, and returns it as the server did.
func (c *Client) Create(ctx context.Context, resource Resource, namespace string, object Fields) (Object, error) {
	made, err := c.whole.Resource(resource).Namespace(namespace).Create(ctx, &unstructured.Unstructured{Object: object}, metav1.CreateOptions{})
	if err != nil {
		return Object{}, err
	}
	return convert(made)
}

// Apply makes an object, or replaces the fields that egressd set in it before.
func (c *Client) Apply(ctx context.Context, resource Resource, namespace, name string, object Fields) error {
	_, err := c.whole.Resource(resource).Namespace(namespace).Apply(ctx, name, &unstructured.Unstructured{Object: object},
		metav1.ApplyOptions{FieldManager: "egressd", Force: true})
	return err
}

// SetStatus replaces an object's status.
func (c *Client) SetStatus(ctx context.Context, resource Resource, of Meta, status any) error {
	patch, err := json.Marshal([]Fields{{"op": "add", "path": "/status", "value": status}})
	if err == nil {
		_, err = c.whole.Resource(resource).Namespace(of.Namespace).Patch(ctx, of.Name, types.JSONPatchType, patch, metav1.PatchOptions{}, "status")
	}
	return err
}

func convert(from any) (object Object, err error) {
	data, err := json.Marshal(from)
	if err == nil {
		err = json.Unmarshal(data, &object)
	}
	return object, err
}
