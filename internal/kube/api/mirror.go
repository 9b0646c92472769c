package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/google/renameio/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// copyAfter is how long the API server has to answer before a mirror starts from its copy on disk.
const copyAfter = 2 * time.Second

// ErrNotListed is the error of a mirror that has heard neither from the API server nor from its copy.
var ErrNotListed = errors.New("the API server has not answered yet")

// Query selects the objects of a mirror.
type Query struct {
	Resource       Resource
	Namespace      string
	Labels, Fields string // selectors
	MetadataOnly   bool
}

// Mirror follows a set of objects. While the API server is away it keeps what it last knew.
type Mirror struct {
	file    string
	changed func()

	mu      sync.Mutex
	objects map[string]Object // by UID
	err     error
}

// Watch mirrors q until ctx ends, and calls changed, which must not block, after each change.
// Unless file is "", a copy is kept there, from which the next process can start with no API server.
func (c *Client) Watch(ctx context.Context, q Query, file string, changed func()) *Mirror {
	m := &Mirror{file: file, changed: changed, err: ErrNotListed}
	retry := wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 1, Cap: 5 * time.Second, Steps: math.MaxInt32}
	options := cache.ReflectorOptions{Name: q.Resource.Resource, TypeDescription: q.Resource.Resource, Backoff: &retry}
	go cache.NewReflectorWithOptions(c.source(q, m.noteFailure), nil, store{m}, options).RunWithContext(ctx)
	time.AfterFunc(copyAfter, m.restore)
	return m
}

func (c *Client) source(q Query, failed func(error)) *cache.ListWatch {
	whole, partial := c.whole.Resource(q.Resource).Namespace(q.Namespace), c.metadata.Resource(q.Resource).Namespace(q.Namespace)
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (list runtime.Object, err error) {
			o.LabelSelector, o.FieldSelector = q.Labels, q.Fields
			defer func() { failed(err) }()
			if q.MetadataOnly {
				return partial.List(ctx, o)
			}
			return whole.List(ctx, o)
		},
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			o.LabelSelector, o.FieldSelector = q.Labels, q.Fields
			if q.MetadataOnly {
				return partial.Watch(ctx, o)
			}
			return whole.Watch(ctx, o)
		},
	}
}

// List returns the objects in order of name, or why they are not known.
func (m *Mirror) List() ([]Object, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.SortedFunc(maps.Values(m.objects), func(a, b Object) int { return cmp.Compare(a.Name, b.Name) }), m.err
}

// Find returns the first object that matches, or a zero one.
func (m *Mirror) Find(matches func(Object) bool) (Object, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, object := range m.objects {
		if matches(object) {
			return object, m.err
		}
	}
	return Object{}, m.err
}

// noteFailure tells the readers of a mirror that was never listed that it lacks a permission.
// A mirror that was listed keeps its objects, since a restarting API server also says "forbidden".
func (m *Mirror) noteFailure(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.err != nil && apierrors.IsForbidden(err) {
		m.err = err
		m.changed()
	}
}

func (m *Mirror) restore() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !errors.Is(m.err, ErrNotListed) {
		return
	}
	var objects map[string]Object
	if data, err := os.ReadFile(m.file); err == nil && json.Unmarshal(data, &objects) == nil && objects != nil {
		m.objects, m.err = objects, nil
		m.changed()
	}
}

// save is called with the lock held. A copy that cannot be brought up to date is removed, as it
// could bring back a rule that has been withdrawn.
func (m *Mirror) save() {
	m.changed()
	if m.file == "" {
		return
	}
	data, _ := json.Marshal(m.objects) // they were read from JSON
	if renameio.WriteFile(m.file, data, 0o600, renameio.WithTempDir(filepath.Dir(m.file))) != nil {
		os.Remove(m.file)
	}
}

// store is the side of a mirror that the reflector writes to.
type store struct{ *Mirror }

func (s store) Add(item any) error { return s.Update(item) }

func (s store) Resync() error { return nil }

func (s store) Update(item any) error {
	object, err := convert(item)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && !reflect.DeepEqual(s.objects[object.UID], object) {
		s.objects[object.UID] = object
		s.save()
	}
	return err
}

func (s store) Delete(item any) error {
	object, err := convert(item)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.objects, object.UID)
	s.save()
	return err
}

func (s store) Replace(items []any, _ string) error {
	objects := map[string]Object{}
	for _, item := range items {
		object, err := convert(item)
		if err != nil {
			return err
		}
		objects[object.UID] = object
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.objects, s.err = objects, nil
	s.save()
	return nil
}

// Signal wakes one loop, however many changes came while it was busy.
type Signal chan struct{}

// NewSignal returns a signal that has not been raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait returns when the signal is raised or the time is up, and reports false if ctx has ended.
func (s Signal) Wait(ctx context.Context, longest time.Duration) bool {
	select {
	case <-s:
	case <-time.After(longest):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
