// Command klauspost times github.com/klauspost/reedsolomon for run_table.py. Its flags and output
// are those of ../codec_benchmark.h, plus --codec.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/reedsolomon"
)

const (
	roundCount = 3
	stripBytes = 4096
	// leopard16 allocates several times the stripe, so larger stripes are coded only in strips.
	maxUnsplitStripeBytes = 96 << 20
)

// A variant is one way to use the library.
type variant struct {
	encoder     reedsolomon.Encoder
	stripBytes  int
	callerCount int
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func getLibraryVersion() string {
	info, _ := debug.ReadBuildInfo()
	for _, module := range info.Deps {
		if strings.HasSuffix(module.Path, "/reedsolomon") {
			return strings.TrimPrefix(module.Version, "v")
		}
	}
	return "unknown"
}

func makeVariants(codec string, shape shape, callerCount int) []variant {
	newEncoder := func(option reedsolomon.Option, goroutineCount int) reedsolomon.Encoder {
		encoder, err := reedsolomon.New(shape.k, shape.m, option,
			reedsolomon.WithMaxGoroutines(goroutineCount), reedsolomon.WithInversionCache(false))
		check(err)
		return encoder
	}
	switch codec {
	case "cheetah":
		option := reedsolomon.WithCheetah(reedsolomon.CheetahTowerLCH)
		return []variant{
			{newEncoder(option, 1), shape.paddedBytes, callerCount},
			{newEncoder(option, shape.threadCount), shape.paddedBytes, 1},
		}
	case "leopard16":
		encoder := newEncoder(reedsolomon.WithLeopardGF16(true), 1)
		variants := []variant{{encoder, stripBytes, callerCount}}
		if shape.paddedBytes > stripBytes && shape.getStripeBytes() <= maxUnsplitStripeBytes {
			variants = append(variants, variant{encoder, shape.paddedBytes, callerCount})
		}
		return variants
	}
	log.Fatalf("--codec is %q; expected leopard16 or cheetah", codec)
	return nil
}

func main() {
	var shape shape
	flag.IntVar(&shape.k, "data", 10, "data shards")
	flag.IntVar(&shape.m, "parity", 4, "parity shards")
	flag.IntVar(&shape.shardBytes, "shard-size", 1<<20, "shard bytes; padded to a multiple of 64")
	flag.IntVar(&shape.threadCount, "threads", 1, "thread count")
	codec := flag.String("codec", "leopard16", "leopard16 or cheetah")
	seconds := flag.Float64("seconds", 1, "duration for each operation and variant")
	opList := flag.String("ops", "encode,reconstruct", "operations; unsupported ones are skipped")
	blocking := flag.Bool("blocking", false, "make one call at a time")
	flag.Parse()
	shape.paddedBytes = (shape.shardBytes + 63) / 64 * 64

	callerCount := shape.threadCount
	if *blocking {
		callerCount = 1
	}
	variants := makeVariants(*codec, shape, callerCount)
	ops := slices.DeleteFunc(strings.Split(*opList, ","), func(op string) bool {
		return op != "encode" && op != "reconstruct" && op != "reconstruct-batch"
	})
	report := map[string]any{"library": "klauspost/reedsolomon " + getLibraryVersion()}
	if len(ops) > 0 {
		stripes := newStripeSet(shape, variants[0])
		duration := time.Duration(*seconds / roundCount * float64(time.Second))
		for _, op := range ops {
			best := 0.0
			for _, variant := range variants {
				rates := make([]float64, roundCount)
				for i := range rates {
					rates[i] = stripes.measureRound(variant, op, duration)
				}
				slices.Sort(rates)
				best = max(best, rates[roundCount/2])
			}
			report[op] = best
		}
		stripes.verifyData()
	}
	check(json.NewEncoder(os.Stdout).Encode(report))
}
