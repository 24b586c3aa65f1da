// Keeps 64 MiB and drops 256 MiB, once it has waited a moment. It imports nothing that profiles.
package main

import (
	"runtime"
	"time"
)

var kept [][]byte
var last []byte

func block() []byte { return make([]byte, 1<<20) }

func inlined() { kept = append(kept, block()) }

//go:noinline
func keep() { inlined() }

//go:noinline
func drop() { last = block() }

func main() {
	time.Sleep(time.Second)
	for i := 0; i < 64; i++ {
		keep()
		for j := 0; j < 4; j++ {
			drop()
		}
	}
	runtime.GC()
	runtime.GC()
	time.Sleep(time.Second)
}
