package tests

import (
	"context"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/egressd/egressd/tests/lab"
)

// The downloads outnumber what the relay's memory admits, and hold their places for longer than a
// connection may stall.
func TestCrowdOfDownloadsCutsNoOtherRequest(t *testing.T) {
	const (
		size     = 200_000
		download = `
const get = () => new Promise((resolve, reject) => require("https").get("https://packages.test/package", response => {
  let size = 0
  response.on("data", part => size += part.length).on("end", () => resolve(size)).on("error", reject)
}).on("error", reject))
Promise.all(Array.from({length: 500}, get)).then(all => console.log(all.filter(size => size == 200000).length, "whole"))`
	)
	l := lab.New(t)
	l.World.Site("model.test")
	l.World.Site("packages.test")
	serving, serve := context.WithCancel(t.Context())
	crowded, crowd := context.WithCancel(t.Context())
	l.World.Web.HandleFunc("/package", func(w http.ResponseWriter, _ *http.Request) {
		crowd()
		<-serving.Done()
		_, _ = io.Copy(w, lab.Pattern(size))
	})
	l.World.Web.HandleFunc("/think", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "thinking\n")
		_ = http.NewResponseController(w).Flush()
		<-serving.Done()
		_, _ = io.WriteString(w, "done\n")
	})
	l.World.Web.HandleFunc("/large", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, lab.Pattern(30_000_000)) })
	agent := trusting(l.Attach("inspect = true\n" + allow("model.test", "packages.test")))

	var thinkers, readers []*lab.Process
	for _, version := range []string{"--http1.1", "--http2"} {
		thinker := agent.Start("curl", "-sSN", version, "-d", "prompt", "https://model.test/think")
		thinker.Await("thinking")
		reader := agent.Start("sh", "-c", "curl -sS "+version+" https://model.test/large | { until [ -e resume ]; do sleep 0.2; done; wc -c; }")
		thinkers, readers = append(thinkers, thinker), append(readers, reader)
	}
	install := agent.Start("node", "-e", download)
	select {
	case <-crowded.Done():
	case <-time.After(lab.Patience):
		t.Fatalf("no download arrived: %v", install)
	}
	time.Sleep(7 * time.Second)
	try(agent, "https://model.test/").OK()

	serve()
	install.Wait().OK().Says("500 whole")
	agent.Shell("touch resume").OK()
	for i := range thinkers {
		thinkers[i].Wait().OK().Says("done")
		readers[i].Wait().OK().Says("30000000")
	}
}
