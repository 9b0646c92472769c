// Command goclient prints the page at a URL. The tests build it as a static
// program, which uses Go's own resolver and sends a post-quantum hello.
package main

import (
	"io"
	"log"
	"net/http"
	"os"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: goclient URL")
	}
	if err := fetch(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func fetch(url string) error {
	reply, err := http.Get(url)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	_, err = io.Copy(os.Stdout, reply.Body)
	return err
}
