// gopher MODE SECONDS spends CPU time below a known stack.
package main

import (
	"os"
	"runtime"
	"strconv"
	"syscall"
	"unsafe"
)

var modes = map[string]func(seconds float64){"plain": outer, "garbage": garbage}

var kept []*[64]int

func init() { runtime.LockOSThread() }

func threadSeconds() float64 {
	const threadClock = 3
	var now syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, threadClock, uintptr(unsafe.Pointer(&now)), 0)
	return float64(now.Nano()) / 1e9
}

// roundSeconds leaves out a hypervisor's pauses, like round_seconds in burn.h.
func roundSeconds(last *float64) float64 {
	before := *last
	*last = threadSeconds()
	if *last-before > 0.01 {
		return 0.001
	}
	return *last - before
}

//go:noinline
func burn(seconds float64) {
	for last := threadSeconds(); seconds > 0; seconds -= roundSeconds(&last) {
		for round := 0; round < 400000; round++ {
		}
	}
}

func inlined(seconds float64) { burn(seconds) }

//go:noinline
func outer(seconds float64) { inlined(seconds) }

// garbage keeps the runtime busy on its system stack.
func garbage(seconds float64) {
	for end := threadSeconds() + seconds; threadSeconds() < end; {
		kept = nil
		for count := 0; count < 20000; count++ {
			kept = append(kept, new([64]int))
		}
	}
}

func main() {
	seconds, _ := strconv.ParseFloat(os.Args[2], 64)
	modes[os.Args[1]](seconds)
}
