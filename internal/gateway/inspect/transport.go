package inspect

import (
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/egressd/egressd/policy"
)

// transport carries the daemon's own questions to a service.
type transport struct {
	vault func() *Vault
	base  *http.Transport
}

// NewTransport returns a client's transport that puts the real values in place of placeholders, as
// for the agent's requests. It goes through the corporate proxy if there is one.
func NewTransport(vault func() *Vault, current func() *policy.Policy) http.RoundTripper {
	return transport{vault, &http.Transport{
		IdleConnTimeout: 30 * time.Second, TLSHandshakeTimeout: 30 * time.Second,
		Proxy: func(*http.Request) (*url.URL, error) {
			if proxy := current().Proxy; proxy != nil {
				return url.Parse("http://" + proxy.String())
			}
			return nil, nil
		},
	}}
}

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	secrets, err := t.vault().For(request.URL.Hostname(), policy.HTTPSPort)
	if err != nil || request.URL.Scheme != "https" || request.URL.Port() != "" {
		return nil, errors.Join(errors.New("the question cannot be sent safely"), err)
	}
	request = request.Clone(request.Context())
	for name, values := range request.Header {
		for i, value := range values {
			values[i] = secrets.Reveal(name, value)
		}
	}
	response, err := t.base.RoundTrip(request)
	if err != nil { // it may quote the response
		return nil, errors.New(secrets.Conceal(err.Error()))
	}
	return response, nil
}
