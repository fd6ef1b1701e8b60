//go:build linux

// Command bench times one caller of the offload encoder against klauspost/reedsolomon alone. It
// starts its own parityd, with the flags after "--", and exits 1 on a wrong byte.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"regexp"
	"runtime"
	"slices"
	"time"

	"github.com/klauspost/reedsolomon"
	"golang.org/x/sys/unix"

	"parityd.example/parityd.git/client/go/internal/testdaemon"
	"parityd.example/parityd.git/client/go/offload"
	"parityd.example/parityd.git/client/go/parityd"
)

var (
	program       = flag.String("parityd", "parityd", "the daemon's `path`")
	duration      = flag.Duration("time", 500*time.Millisecond, "how long to time each encoder in each row")
	rowPattern    = flag.String("rows", "", "run only the rows that match this `regexp`")
	alwaysOffload = flag.Bool("always", false, "set AlwaysOffload, which times the daemon's path")
	usesShared    = flag.Bool("shared", false, "give the offload encoder memory from AllocAligned")
	isDaemonDown  = flag.Bool("down", false, "kill the daemon first")
	warmUpCalls   = flag.Int("warmup", 4, "untimed calls of the offload encoder in each row")
)

type workload struct {
	operation                            string
	dataShards, parityShards, shardBytes int
}

var workloads = []workload{
	{"encode", 4, 2, 4 << 10},
	{"reconstruct", 4, 2, 4 << 10},
	{"encode", 10, 4, 64 << 10},
	{"encode", 10, 4, 1 << 20},
	{"reconstruct", 10, 4, 1 << 20},
	{"encode", 256, 256, 512},
	{"reconstruct", 256, 256, 512},
	{"encode", 1000, 100, 64 << 10},
	{"reconstruct", 1000, 100, 64 << 10},
	{"encode", 4096, 12288, 32 << 10},
}

func (w workload) String() string {
	return fmt.Sprintf("%s %d+%d x %d", w.operation, w.dataShards, w.parityShards, w.shardBytes)
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// runner times one encoder.
type runner struct {
	workload
	encoder      reedsolomon.Encoder
	shards       [][]byte
	patterns     [][]int
	callCount    int
	wallTime     time.Duration
	cpuTime      time.Duration
	patternIndex int
}

// call runs the workload once. A reconstruction loses min(k, m) data shards and reuses their memory.
func (r *runner) call() {
	if r.operation == "encode" {
		check(r.encoder.Encode(r.shards))
		return
	}
	for _, index := range r.patterns[r.patternIndex%len(r.patterns)] {
		r.shards[index][0]++
		r.shards[index] = r.shards[index][:0]
	}
	r.patternIndex++
	check(r.encoder.Reconstruct(r.shards))
}

func getProcessCPU() time.Duration {
	var now unix.Timespec
	check(unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now))
	return time.Duration(now.Nano())
}

// runRound calls the encoder for about 10 ms, or once if that takes longer.
func (r *runner) runRound() {
	callCount := max(int(10*time.Millisecond*time.Duration(r.callCount)/max(r.wallTime, 1)), 1)
	startCPU, startTime := getProcessCPU(), time.Now()
	for range callCount {
		r.call()
	}
	r.wallTime += time.Since(startTime)
	r.cpuTime += getProcessCPU() - startCPU
	r.callCount += callCount
}

func (r *runner) perCall(total time.Duration) float64 { return total.Seconds() / float64(r.callCount) }

func (r *runner) getThroughput() float64 {
	return float64(r.dataShards*r.shardBytes) / r.perCall(r.wallTime) / 1e9
}

func measure(w workload, address string, getDaemonCPU func() time.Duration) {
	offloader := must(offload.NewOffloader(offload.Options{Client: parityd.Options{Address: address}, AlwaysOffload: *alwaysOffload}))
	defer offloader.Close()
	local := &runner{workload: w, encoder: must(reedsolomon.New(w.dataShards, w.parityShards))}
	adaptive := &runner{workload: w, encoder: must(offloader.New(w.dataShards, w.parityShards))}

	// Both use the same memory, since its placement alone can change the speed by more than 5%.
	shards := reedsolomon.AllocAligned(w.dataShards+w.parityShards, w.shardBytes)
	testdaemon.FillRandom(1, shards[:w.dataShards]...)
	check(local.encoder.Encode(shards))
	expected := testdaemon.CloneShards(shards)
	local.shards, adaptive.shards = shards, shards
	if *usesShared {
		adaptive.shards = adaptive.encoder.(reedsolomon.Extensions).AllocAligned(w.shardBytes)
		for i := range shards {
			copy(adaptive.shards[i], shards[i])
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 1024 {
		local.patterns = append(local.patterns, slices.Clone(random.Perm(w.dataShards)[:min(w.dataShards, w.parityShards)]))
	}
	adaptive.patterns = local.patterns
	for range *warmUpCalls {
		adaptive.call()
	}
	runtime.GC()

	// Alternating rounds expose both encoders to the same load.
	before, startDaemonCPU := offloader.GetCounters(), getDaemonCPU()
	for min(local.wallTime, adaptive.wallTime) < *duration {
		if local.wallTime <= adaptive.wallTime {
			local.runRound()
		} else {
			adaptive.runRound()
		}
	}
	after, daemonCPU := offloader.GetCounters(), getDaemonCPU()-startDaemonCPU

	if w.operation == "encode" {
		for _, shard := range adaptive.shards[w.dataShards:] {
			clear(shard)
		}
	}
	adaptive.call()
	check(testdaemon.CompareShards(adaptive.shards, expected))
	fmt.Printf("%-32s %9.2f %8.2f %8.2f %9.3f %9.3f  %d/%d/%d\n", w, local.getThroughput(), adaptive.getThroughput(),
		adaptive.getThroughput()/local.getThroughput(), adaptive.perCall(adaptive.cpuTime)/local.perCall(local.cpuTime),
		adaptive.perCall(adaptive.cpuTime+daemonCPU)/local.perCall(local.cpuTime),
		after.DaemonCalls-before.DaemonCalls, after.LocalCalls-before.LocalCalls, after.FallbackCalls-before.FallbackCalls)
	if after.LastError != nil && !*isDaemonDown {
		log.Print(after.LastError)
	}
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	defer func() {
		if failure := recover(); failure != nil {
			log.Print("bench: ", failure)
			os.Exit(1)
		}
	}()
	rows := must(regexp.Compile(*rowPattern))
	daemon := must(testdaemon.Start(*program, flag.Args()...))
	defer daemon.Stop()
	client := must(parityd.NewClient(parityd.Options{Address: daemon.Address}))
	defer client.Close()
	ctx := context.Background()
	fmt.Printf("%s; %d CPUs\n", must(client.GetHealth(ctx)).Summary, runtime.GOMAXPROCS(0))
	getDaemonCPU := func() time.Duration {
		return time.Duration(must(client.GetStats(ctx)).CpuSeconds * float64(time.Second))
	}
	if *isDaemonDown {
		daemon.Kill()
		getDaemonCPU = func() time.Duration { return 0 }
	}
	fmt.Printf("%-32s %18s %8s %19s  %s\n", "", "GB/s of data", "", "CPU time ratio", "calls")
	fmt.Printf("%-32s %9s %8s %8s %9s %9s  %s\n", "workload", "klauspost", "offload", "speedup", "client", "+daemon", "daemon/local/fallback")
	for _, w := range workloads {
		if rows.MatchString(w.String()) {
			measure(w, daemon.Address, getDaemonCPU)
		}
	}
}
