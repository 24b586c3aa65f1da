// Times google/pprof's decoder for `cargo xtask bench formats`: prints, as JSON, its least CPU time
// in seconds over RUNS runs on FILE, and the allocations of one run.
package main

import (
	"bytes"
	"fmt"
	"log"
	"math"
	"os"
	"runtime"
	"strconv"
	"syscall"

	"github.com/google/pprof/profile"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func cpuSeconds() float64 {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: pprof-parse FILE RUNS")
	}
	data, err := os.ReadFile(os.Args[1])
	check(err)
	runs, err := strconv.Atoi(os.Args[2])
	check(err)

	// With one thread the CPU time is exact, and no idle collector adds to it.
	runtime.GOMAXPROCS(1)
	least := math.Inf(1)
	var before, after runtime.MemStats
	for ; runs > 0; runs-- {
		runtime.ReadMemStats(&before)
		start := cpuSeconds()
		_, err := profile.Parse(bytes.NewReader(data))
		least = math.Min(least, cpuSeconds()-start)
		runtime.ReadMemStats(&after)
		check(err)
	}
	fmt.Printf("{\"seconds\": %g, \"allocations\": %d}\n", least, after.Mallocs-before.Mallocs)
}
