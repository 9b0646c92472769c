package relay

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/egressd/egressd/internal/gateway/inspect"
	"github.com/egressd/egressd/internal/gateway/relay/h2"
)

const (
	// maxAttempts is how often a request is sent that no server has acted on, or that is safe to repeat.
	maxAttempts = 4
	// uploadGrace is how long an upload may outlast a response that turns it down. The server may have
	// had its last byte already, and then the connection can be used again.
	uploadGrace = 50 * time.Millisecond
)

// errUnanswered says that a connection which had been idle failed before the first byte of a response.
var errUnanswered = errors.New("the server closed the connection")

// call is one request to a server and its response, in the protocol that the server chose.
type call interface {
	sendHead(r *streamRequest) error
	// sendBody may run beside the reading of the response. Its error is errUndeliverable if the
	// server has stopped taking the body.
	sendBody(body io.Reader) error
	readHead() (h2.Response, error)
	body() io.Reader
	trailers() []h2.Field
	// over is closed if the server says that it takes no more of the body.
	over() <-chan struct{}
	// abort makes the other methods return. Any goroutine may call it.
	abort()
	// finish frees the call. If it is complete, its connection can carry another.
	finish(complete bool)
}

// forward sends a request that has passed, and delivers the response.
func (m *multiplexer) forward(r *streamRequest) (err error) {
	for range maxAttempts {
		var c call
		if c, err = m.newCall(r.client.Context()); err != nil {
			return err
		}
		err = r.carry(c)
		isRepeatable := r.Method == http.MethodGet || r.Method == http.MethodHead
		if r.uploading || !errors.Is(err, h2.ErrRefused) && (!isRepeatable || !errors.Is(err, errUnanswered)) {
			break
		}
	}
	return err
}

func (r *streamRequest) carry(c call) (err error) {
	uploaded := true
	r.client.OnCut(c.abort)
	defer func() { c.finish(r.client.OnCut(nil) && uploaded && err == nil) }()
	if err := c.sendHead(r); err != nil {
		return err
	}
	if r.sent.Store(true); !r.HasBody {
		return r.download(c)
	}
	r.uploading = true
	outcome := make(chan error, 1)
	go func() { outcome <- r.upload(c) }()
	if err = r.download(c); err == nil {
		var graceOver <-chan time.Time
		if r.status >= http.StatusMultipleChoices {
			graceOver = time.After(uploadGrace)
		}
		select {
		case uploadErr := <-outcome:
			uploaded = uploadErr == nil
			return nil
		case <-graceOver:
		case <-c.over():
		}
	}
	r.client.StopReading()
	c.abort()
	<-outcome //nolint:errcheck // it was stopped
	uploaded = false
	return err
}

func (r *streamRequest) upload(c call) error {
	r.clearance.memory.Hold(uploadCost)
	defer r.clearance.memory.Hold(-uploadCost)
	var body io.Reader = r.client
	if r.clearance.Body != nil {
		body = r.clearance.Body
	}
	err := c.sendBody(body)
	if err != nil && !errors.Is(err, errUndeliverable) { // a server that has stopped reading may still say why
		c.abort()
	}
	return err
}

// download passes the response through the request's clearance.
func (r *streamRequest) download(c call) error {
	response, err := c.readHead()
	if err != nil {
		return err
	}
	r.status = response.Status
	hasBody := !response.Ended && r.kind != headOnly && response.Status != http.StatusNoContent && response.Status != http.StatusNotModified &&
		!slices.ContainsFunc(response.Fields, func(f h2.Field) bool { return f.Value == "0" && strings.EqualFold(f.Name, "content-length") })
	var coding inspect.Coding
	if hasBody && r.clearance.readsBody() {
		for _, field := range response.Fields {
			if err := coding.Note(field.Name, field.Value); err != nil {
				r.reply(http.StatusBadGateway, withheld(r.Request, err))
				return err
			}
		}
	}
	head := append(make([]h2.Field, 0, 1+len(response.Fields)), statusField(response.Status))
	if err := r.client.WriteHead(r.clearance.appendFields(head, response.Fields, coding), response.Ended); err != nil || response.Ended {
		return err
	}
	if hasBody {
		err = r.clearance.copyBody(r.client, c.body(), response.Status, coding)
	}
	if err == nil { // a decoder may stop short of the end
		_, err = io.Copy(io.Discard, c.body())
	}
	if err != nil {
		return err
	}
	return r.client.End(r.clearance.appendFields(nil, c.trailers(), ""))
}

// appendFields appends a response's fields as a client of HTTP/2 is to get them. The body will have
// lost its coding.
func (c *Clearance) appendFields(to, from []h2.Field, coding inspect.Coding) []h2.Field {
	for _, field := range from {
		switch name := strings.ToLower(c.Secrets.Conceal(field.Name)); {
		case h2.IsHopByHop(name), c.DropCookies && name == "set-cookie":
		case coding != "" && (name == "content-encoding" || name == "content-length"):
		default:
			to = append(to, h2.Field{Name: name, Value: c.Secrets.Conceal(field.Value), Sensitive: field.Sensitive})
		}
	}
	return to
}
