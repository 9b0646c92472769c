//go:build linux

// Command bench times egressd beside its peers, in the sealed lab. Run it with make bench.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"slices"

	"github.com/egressd/egressd/tests/bench/traffic"
	"github.com/egressd/egressd/tests/lab"
)

var (
	srtPath   = flag.String("srt", "", "sandbox-runtime's cli.js")
	chartPath = flag.String("chart", "bin/performance.svg", "where to draw the chart")
	effort    = flag.Float64("effort", 1, "multiplies the number of rounds")
	only      = flag.String("only", "", "the contenders to keep, with commas between them")
	against   = flag.String("against", "", "other builds of egressd to race as guards, with commas between them")
)

// row is a part of the benchmark that can be run alone, in a lab of its own.
type row struct {
	name, title string
	measure     func(*bed) result
}

var rows = slices.Concat(networkRows, inspectedRows, lookupRows, scaleRows, commandRows, memoryRows)

func main() {
	log.SetFlags(0)
	flag.Parse()
	switch flag.Arg(0) {
	case clientRole:
		exitOn(traffic.Work(os.Stdin, os.Stdout))
	case serverRole:
		exitOn(traffic.Serve(serverCPU, os.Stdout))
	case secureServerRole:
		exitOn(traffic.ServeSecure(flag.Arg(1), os.Stdout))
	case "list":
		for _, r := range rows {
			fmt.Printf("%-16s%s\n", r.name, r.title)
		}
	default:
		chosen := choose(flag.Args())
		lab.Program(func(t lab.T) { run(t, chosen) })
	}
}

func exitOn(err error) {
	if err != nil {
		log.Fatalln("bench:", err)
	}
}

func choose(names []string) (chosen []row) {
	if len(names) == 0 {
		return rows
	}
	for _, name := range names {
		i := slices.IndexFunc(rows, func(r row) bool { return r.name == name })
		if i < 0 {
			log.Fatalf("bench: no row is called %q; `make bench ROWS=list` names them", name)
		}
		chosen = append(chosen, rows[i])
	}
	return chosen
}

func run(t lab.T, chosen []row) {
	var results []result
	for _, r := range chosen {
		b := newBed(t)
		measured := r.measure(b)
		b.enter(nil)
		b.close()
		measured.row = r
		measured.print(os.Stdout)
		results = append(results, measured)
	}
	printTargets(os.Stdout, results)
	if chart := drawChart(results); chart != "" {
		if err := os.WriteFile(*chartPath, []byte(chart), 0o644); err != nil {
			t.Fatalf("%v", err)
		}
		fmt.Println("\nThe chart is in", *chartPath)
	}
}

// rounds scales a row's usual number of rounds.
func rounds(usual int) int { return max(1, int(float64(usual)**effort)) }
