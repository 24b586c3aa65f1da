// Command spans serves two requests at once under pprof labels, and works outside any. Their ids
// repeat one byte: aa and 0a under requestA, bb and 0b under requestB. It prints "ready", and starts
// on SIGUSR1.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"syscall"
)

// Much of this runs on the system stack.
func work() {
	var kept [16][]byte
	for round := 0; round < 20000; round++ {
		kept[round%len(kept)] = make([]byte, 1000+round%4000)
		if round%1000 == 0 {
			runtime.Gosched()
		}
	}
}

//go:noinline
func requestA(context.Context) { work() }

//go:noinline
func requestB(context.Context) { work() }

//go:noinline
func outside(context.Context) { work() }

func main() {
	start := make(chan os.Signal, 1)
	signal.Notify(start, syscall.SIGUSR1)
	fmt.Println("ready")
	<-start
	var group sync.WaitGroup
	serve := func(digit string, request func(context.Context)) {
		ids := pprof.Labels("route", "/cart", "user_id", "1234567890123456", "tenantid", "shop",
			"trace_id", strings.Repeat(digit, 32), "span_id", strings.Repeat("0"+digit, 8))
		for round := 0; round < 3; round++ {
			outside(context.Background())
			pprof.Do(context.Background(), ids, request)
			pprof.Do(context.Background(), pprof.Labels("route", "/health"), outside)
		}
		group.Done()
	}
	group.Add(2)
	go serve("a", requestA)
	go serve("b", requestB)
	group.Wait()
}
