//go:build linux

package node

import (
	"context"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/time/rate"

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/kube/api"
)

// The agent decides how many denials there are, so each place that they go to has a limit.
const (
	podEventBurst, podEventEvery   = 10, 30 * time.Second
	nodeEventBurst, nodeEventEvery = 50, time.Second
	logBurst, logEvery             = 200, 100 * time.Millisecond
	// repeatAfter is how long a pod's event is not sent again.
	repeatAfter = 10 * time.Minute
)

// notices sends one pod's Kubernetes events. It is for one goroutine at a time.
type notices struct {
	pod   api.Meta
	queue chan<- notice
	limit *rate.Limiter
	sent  map[string]time.Time
}

type notice struct {
	pod             api.Meta
	reason, message string
}

func (n *node) noticesFor(pod api.Meta) *notices {
	return &notices{pod, n.notices, rate.NewLimiter(rate.Every(podEventEvery), podEventBurst), map[string]time.Time{}}
}

// warn never blocks. It drops what is a repeat or past the limit.
func (n *notices) warn(reason, message string) {
	if time.Since(n.sent[message]) < repeatAfter || !n.limit.Allow() {
		return
	}
	for old, at := range n.sent {
		if time.Since(at) >= repeatAfter {
			delete(n.sent, old)
		}
	}
	select {
	case n.queue <- notice{n.pod, reason, brief(message)}:
		n.sent[message] = time.Now()
	default:
	}
}

func (n *node) sendNotices(ctx context.Context) {
	for limit := rate.NewLimiter(rate.Every(nodeEventEvery), nodeEventBurst); limit.Wait(ctx) == nil; {
		select {
		case notice := <-n.notices:
			now, pod := time.Now().UTC().Format(time.RFC3339), notice.pod
			_, err := n.Client.Create(ctx, api.Events, pod.Namespace, api.Fields{
				"apiVersion": "v1", "kind": "Event", "metadata": api.Fields{"generateName": pod.Name + "-"},
				"involvedObject": api.Fields{"apiVersion": "v1", "kind": "Pod", "namespace": pod.Namespace, "name": pod.Name, "uid": pod.UID},
				"source":         api.Fields{"component": "egressd", "host": n.Node},
				"type":           "Warning", "reason": notice.reason, "message": notice.message,
				"count": 1, "firstTimestamp": now, "lastTimestamp": now,
			})
			if err != nil {
				n.Log.Warn().Err(err).Str("namespace", pod.Namespace).Str("pod", pod.Name).Msg("cannot record an event")
			}
		case <-ctx.Done():
		}
	}
}

// publishDenials writes a guard's events to the log and to its pod, until the guard ends.
func (n *node) publishDenials(pod api.Meta, log zerolog.Logger, events *event.Subscription) {
	notices, limit, unlogged := n.noticesFor(pod), rate.NewLimiter(rate.Every(logEvery), logBurst), uint64(0)
	search := n.searchList(pod.Namespace)
	for {
		e, err := events.Next(context.Background())
		message := describe(e, search)
		switch {
		case err != nil:
			return
		case e.Lost > 0:
			unlogged += e.Lost
			continue
		case limit.Allow():
			log.Warn().Interface("event", e).Uint64("unlogged", unlogged).Msg(message)
			unlogged = 0
		default:
			unlogged += e.Times()
		}
		switch {
		case e.Quiet:
		case e.Refused():
			notices.warn("EgressDenied", message)
		default:
			notices.warn("EgressAudited", message)
		}
	}
}
