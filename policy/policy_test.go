package policy

import (
	"fmt"
	"reflect"
	"testing"
)

func TestWithAllowedIsOneMoreLayer(t *testing.T) {
	const base = "allow=a.test:1 allow=a.test:2 allow=a.test:3 deny=b.test allow=192.0.2.0/24:1"
	for _, layers := range []string{base, base + " managed=only"} {
		p := policyOf(t, layers)
		var added []*Policy
		extras := []string{"allow=a.test:4 allow=b.test allow=192.0.2.0/24:2", "allow=a.test:5 allow=c.test allow=198.51.0.0/16", ""}
		for _, extra := range extras {
			wider, err := p.WithAllowed(layerOf(t, extra).Rules[AllowList])
			if err != nil {
				t.Fatal(err)
			}
			added = append(added, wider)
		}
		view := func(p *Policy) []any {
			return []any{p.Hash(), p.NameSpans("a.test"), p.NameSpans("b.test"), p.NameSpans("c.test"), p.Ranges(), p.ExactNames(), p.Warnings()}
		}
		for i, extra := range extras {
			if got, want := view(added[i]), view(policyOf(t, layers+"|"+extra)); !reflect.DeepEqual(got, want) {
				t.Errorf("%s with %s is\n%v, want\n%v", layers, extra, got, want)
			}
		}
	}
}

func longList(b *testing.B) (layer Layer) {
	for i := range 100_000 {
		if err := layer.Add(AllowList, fmt.Sprintf("host-%d.zone-%d.example.com", i, i%100), Source{}); err != nil {
			b.Fatal(err)
		}
	}
	return layer
}

func BenchmarkLongList(b *testing.B) {
	layer, extra := longList(b), layerOf(b, "allow=a.test").Rules[AllowList]
	p, _ := New(layer)
	for name, work := range map[string]func(){
		"parse": func() { longList(b) }, "new": func() { _, _ = New(layer) }, "add": func() { _, _ = p.WithAllowed(extra) },
		"hash": func() { p.Hash() }, "warnings": func() { p.Warnings() },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				work()
			}
		})
	}
}

func BenchmarkDecideRequest(b *testing.B) {
	p := inspectingPolicy(b, "inspect=on, preset=dev, repo=acme/app, allow=a.test, secret=KEY=a.test")
	for _, text := range []string{"GET https://a.test/v1/things", "POST https://api.github.com/repos/acme/app/issues"} {
		target := requestOf(b, text)
		b.Run(target.Host, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				p.Decide(target)
			}
		})
	}
}
