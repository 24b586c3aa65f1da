// allocates FILE: allocates at each of 60 depths of an irregular recursion, and writes a heap profile.
package main

import (
	"log"
	"math/rand"
	"os"
	"runtime"
	"runtime/pprof"
)

var kept [][]byte

//go:noinline
func keep() {
	kept = append(kept, make([]byte, 100))
}

func inlined(turns []int) {
	descend(turns)
}

//go:noinline
func descend(turns []int) {
	keep()
	if len(turns) == 0 {
		return
	}
	switch turns[0] % 4 {
	case 0:
		descend(turns[1:])
	case 1:
		inlined(turns[1:])
	case 2:
		defer descend(turns[1:])
	default:
		inlined(turns[1:])
		keep()
	}
}

func main() {
	runtime.MemProfileRate = 1
	descend(rand.New(rand.NewSource(1)).Perm(60))
	runtime.GC()
	file, err := os.Create(os.Args[1])
	if err == nil {
		err = pprof.WriteHeapProfile(file)
	}
	if err != nil {
		log.Fatal(err)
	}
}
