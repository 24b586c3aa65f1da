// snapshots FOLDER MIB [deltas]: five times, keeps MIB more MiB and one more goroutine, and writes
// Go's profiles of itself as FOLDER/KIND/PID-ROUND.pb.gz. Then, if asked, two of the kind `delta`.
package main

import (
	"fmt"
	"net/http/httptest"
	web "net/http/pprof"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"strconv"
	"sync"
	"time"
)

var kept [][]byte

//go:noinline
func keep(mib int) {
	kept = append(kept, make([]byte, mib<<20))
}

func contend() {
	var lock sync.Mutex
	lock.Lock()
	go func() {
		time.Sleep(5 * time.Millisecond)
		lock.Unlock()
	}()
	lock.Lock()
}

func park(started chan bool) {
	started <- true
	select {}
}

func create(kind string, round int) *os.File {
	folder := filepath.Join(os.Args[1], kind)
	check(os.MkdirAll(folder, 0o700))
	file, err := os.Create(filepath.Join(folder, fmt.Sprintf("%d-%d.pb.gz", os.Getpid(), round)))
	check(err)
	return file
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	mib, err := strconv.Atoi(os.Args[2])
	check(err)
	runtime.MemProfileRate = 1024
	runtime.SetBlockProfileRate(1)
	runtime.SetMutexProfileFraction(1)
	kept = make([][]byte, 0, 16)
	custom := pprof.NewProfile("handles")
	for round := 1; round <= 5; round++ {
		keep(mib)
		contend()
		custom.Add(round, 0)
		started := make(chan bool)
		go park(started)
		<-started
		runtime.GC()
		for _, kind := range []string{"heap", "allocs", "block", "mutex", "goroutine", "threadcreate", "handles"} {
			check(pprof.Lookup(kind).WriteTo(create(kind, round), 0))
		}
	}
	for round := 1; round <= 2 && len(os.Args) > 3; round++ {
		time.AfterFunc(300*time.Millisecond, func() { keep(mib); runtime.GC() })
		answer := httptest.NewRecorder()
		web.Handler("allocs").ServeHTTP(answer, httptest.NewRequest("GET", "/?seconds=1", nil))
		_, err := answer.Body.WriteTo(create("delta", round))
		check(err)
	}
}
