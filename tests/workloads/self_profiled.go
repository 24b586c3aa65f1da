// self_profiled FOLDER: writes Go's own profiles of itself, cpu.pb.gz and allocs{1,2}.pb.gz.
package main

import (
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"syscall"
)

var kept []byte

func mix(x uint64) uint64 {
	x ^= x >> 31
	return x * 0x9e3779b97f4a7c15
}

func descend(depth int, x uint64) uint64 {
	for i := 0; i < 20000; i++ {
		x = mix(x)
	}
	if depth == 0 {
		return x
	}
	return descend(depth-1, x) + 1
}

//go:noinline
func allocate(blocks int) {
	for i := 0; i < blocks; i++ {
		kept = make([]byte, 4096)
	}
}

func cpuMilliseconds() int64 {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage.Utime.Nano() / 1e6
}

func create(name string) *os.File {
	file, err := os.Create(filepath.Join(os.Args[1], name))
	check(err)
	return file
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	runtime.MemProfileRate = 1
	for round, name := range []string{"allocs1.pb.gz", "allocs2.pb.gz"} {
		allocate(100 * (round + 1))
		runtime.GC()
		check(pprof.Lookup("allocs").WriteTo(create(name), 0))
	}
	check(pprof.StartCPUProfile(create("cpu.pb.gz")))
	for cpuMilliseconds() < 700 {
		kept[0] = byte(descend(20, 1))
	}
	pprof.StopCPUProfile()
}
