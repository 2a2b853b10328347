// Bench runs the Go module beside arrow-go's RecordBuilder, and prints how many times faster it is, in the
// form of the ratios command. The sides take turns, and the figure is the median of the pairs' ratios.
package main

import (
	"flag"
	"fmt"
	"log"
	"slices"
	"syscall"
	"time"
)

const (
	warmUp   = 400 * time.Millisecond
	measured = 2500 * time.Millisecond
	minPairs = 5
	line     = "%-20s %14s  %14s  %6s  %11s  %5s  %14s  %s\n"
)

// times has the wall time, and the processor time of all the process's threads.
type times struct{ wall, cpu time.Duration }

var programStart = time.Now()

func now() times {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return times{time.Since(programStart), time.Duration(usage.Utime.Nano() + usage.Stime.Nano())}
}

func since(start times) times {
	end := now()
	return times{end.wall - start.wall, end.cpu - start.cpu}
}

// A side handles every row, and gives the time that it took and a digest of what its sink read.
type side func() (times, digest)

func quartiles(figures []float64) (low, median, high float64) {
	slices.Sort(figures)
	last := len(figures) - 1
	return figures[last/4], figures[last/2], figures[last*3/4]
}

// figures has an entry in each list for each pair of runs.
type figures struct{ ourRates, peerRates, ratios, ourCPU, peerCPU []float64 }

func takeTurns(ours, peer side, span time.Duration) (all figures) {
	for start := time.Now(); len(all.ratios) < minPairs || time.Since(start) < span; {
		ourTimes, got := ours()
		peerTimes, want := peer()
		if got != want || got.rows != rowsPerRun {
			log.Fatalf("Millpond's output, %v, is not the peer's, %v", got, want)
		}
		all.ourRates = append(all.ourRates, rowsPerRun/ourTimes.wall.Seconds())
		all.peerRates = append(all.peerRates, rowsPerRun/peerTimes.wall.Seconds())
		all.ratios = append(all.ratios, peerTimes.wall.Seconds()/ourTimes.wall.Seconds())
		all.ourCPU = append(all.ourCPU, float64(ourTimes.cpu.Nanoseconds())/rowsPerRun)
		all.peerCPU = append(all.peerCPU, float64(peerTimes.cpu.Nanoseconds())/rowsPerRun)
	}
	return all
}

func main() {
	asJSON := flag.Bool("json", false, "print a line of JSON for each row")
	flag.Parse()
	if !*asJSON {
		fmt.Printf(line, "name", "ours, M rows/s", "peer, M rows/s", "ratio", "quartiles", "pairs", "CPU ns a row", "peer")
	}
	rows := makeEvents()
	peer := func() (times, digest) { return build(rows) }
	for _, row := range []struct {
		name    string
		perCall int
	}{{"go_publish", 256}, {"go_publish_one", 1}} {
		ours := func() (times, digest) { return publish(rows, row.perCall) }
		takeTurns(ours, peer, warmUp)
		all := takeTurns(ours, peer, measured)
		_, ourRate, _ := quartiles(all.ourRates)
		_, peerRate, _ := quartiles(all.peerRates)
		_, ourCPU, _ := quartiles(all.ourCPU)
		_, peerCPU, _ := quartiles(all.peerCPU)
		low, ratio, high := quartiles(all.ratios)
		if *asJSON {
			fmt.Printf(`{"name":%q,"ours":%.0f,"peer":%.0f,"unit":"rows/s","ratio":%.3f,"our_cpu_ns":%.1f,"peer_cpu_ns":%.1f}`+"\n",
				row.name, ourRate, peerRate, ratio, ourCPU, peerCPU)
			continue
		}
		figure := func(f float64) string { return fmt.Sprintf("%.2f", f) }
		fmt.Printf(line, row.name, figure(ourRate/1e6), figure(peerRate/1e6), figure(ratio), figure(low)+"-"+figure(high),
			fmt.Sprint(len(all.ratios)), fmt.Sprintf("%.1f, %.1f", ourCPU, peerCPU),
			fmt.Sprintf("arrow-go's RecordBuilder; one call of ours takes %.0f ns", 1e9*float64(row.perCall)/ourRate))
	}
}
