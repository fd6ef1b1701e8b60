package parityd

import (
	"cmp"
	"runtime"
	"sync"

	"google.golang.org/grpc/codes"

	pb "parityd.example/parityd.git/client/go/paritydv1"
)

const (
	minCopyBytesPerGoroutine = 512 << 10
	maxCopyGoroutines        = 16
)

// tileLayout locates a range of a stripe's columns, for one attempt.
type tileLayout struct {
	stripe     *stripe
	start, end int
	// For each input and then each output.
	locations []shardLocation
	copyCount int
}

type shardLocation struct {
	// The region that holds the shard, or nil if the shard must be copied.
	region *region
	// The offset in that region, or else in the staging region.
	offset int
}

func (c *Client) layOutTile(s *stripe, start, end int) tileLayout {
	layout := tileLayout{stripe: s, start: start, end: end, locations: make([]shardLocation, s.getShardCount())}
	buffers := c.buffers.list()
	for i := range layout.locations {
		shard, isOutput := s.getShard(i)
		if buffer, offset := buffers.findInPlace(shard.Data, isOutput); buffer != nil {
			layout.locations[i] = shardLocation{buffer, offset + start}
		} else {
			layout.locations[i].offset = layout.getStagingBytes()
			layout.copyCount++
		}
	}
	return layout
}

func (l *tileLayout) getStagingBytes() int {
	return l.copyCount * roundUp(l.end-l.start, tileMultiple)
}

// tile is the request of one attempt.
type tile struct {
	tileLayout
	staging  *region
	messages []*pb.Shard
	// Nil if the shards are in the messages.
	memory  *pb.SharedMemory
	regions regionUse
}

func (c *Client) newUnpooledTile(s *stripe, start, end int) *tile {
	return c.layOutTile(s, start, end).buildTile(nil)
}

// buildTile copies inputs to staging. If staging is nil, and any shard is not in place, all shards
// are sent in messages.
func (l tileLayout) buildTile(staging *region) *tile {
	t := &tile{tileLayout: l, staging: staging}
	inputs, width := l.stripe.inputs, l.end-l.start
	if staging == nil && l.copyCount > 0 {
		t.messages = convertAll(sliceColumns(inputs, l.start, l.end), newShardMessage)
		return t
	}

	t.memory = &pb.SharedMemory{
		ShardBytes:    uint64(width),
		Offsets:       make([]uint64, len(l.locations)),
		RegionNumbers: make([]uint32, len(l.locations)),
		// readResponse verifies the outputs that it copies.
		CallerVerifiesOutputs: staging != nil,
	}
	regionNumbers := map[*region]uint32{}
	for i, location := range l.locations {
		r, isOutput := location.region, i >= len(inputs)
		if r == nil {
			r = staging
		} else if isOutput {
			t.memory.CallerVerifiesOutputs = false
		}
		number, isListed := regionNumbers[r]
		if !isListed {
			number = uint32(len(regionNumbers))
			regionNumbers[r] = number
			t.memory.Regions = append(t.memory.Regions, r.token)
			t.regions.all = append(t.regions.all, r)
		}
		if written := t.regions.written; isOutput && (len(written) == 0 || written[len(written)-1] != r) {
			t.regions.written = append(written, r)
		}
		t.memory.Offsets[i], t.memory.RegionNumbers[i] = uint64(location.offset), number
	}
	if len(regionNumbers) == 1 {
		t.memory.RegionNumbers = nil
	}

	t.messages = make([]*pb.Shard, len(inputs))
	storage := make([]struct {
		message    pb.Shard
		index, crc uint32
	}, len(inputs))
	t.forEachShard(len(inputs), func(i int) *Error {
		entry := &storage[i]
		entry.index, entry.message.Index, t.messages[i] = toUint32(inputs[i].Index), &entry.index, &entry.message
		if location := l.locations[i]; location.region == nil {
			data := inputs[i].Data[l.start:l.end]
			copy(staging.memory[location.offset:], data)
			entry.crc, entry.message.Crc32C = computeCRC(data), &entry.crc
		}
		return nil
	})
	return t
}

func (t *tile) toEncodeRequest() *pb.EncodeRequest {
	return &pb.EncodeRequest{Code: t.stripe.code, Shards: t.messages, SharedMemory: t.memory}
}

func (t *tile) toReconstructRequest() *pb.ReconstructRequest {
	return &pb.ReconstructRequest{Code: t.stripe.code, Shards: t.messages, SharedMemory: t.memory, Wanted: t.stripe.listOutputIndexes()}
}

// readResponse copies the outputs that are not in place to the caller's memory, and verifies them.
func (t *tile) readResponse(response shardsResponse) *Error {
	inputCount, outputs := len(t.stripe.inputs), t.stripe.outputs
	if t.memory == nil {
		return copyShardMessages(sliceColumns(outputs, t.start, t.end), response.GetShards())
	}
	crcs := response.GetSharedCrc32C()
	if len(crcs) != len(t.locations) {
		return newError(codes.Unimplemented, "the response has %d CRC32Cs; expected %d", len(crcs), len(t.locations))
	}
	return t.forEachShard(len(outputs), func(i int) *Error {
		location := t.locations[inputCount+i]
		if location.region != nil {
			return nil
		}
		data := outputs[i].Data[t.start:t.end]
		copy(data, t.staging.memory[location.offset:])
		return checkCRC(Shard{outputs[i].Index, data}, crcs[inputCount+i])
	})
}

// forEachShard calls visit for 0 to count-1, in parallel if there is much to copy.
func (t *tile) forEachShard(count int, visit func(i int) *Error) *Error {
	visitRange := func(start, end int) (failure *Error) {
		for i := start; i < end && failure == nil; i++ {
			failure = visit(i)
		}
		return failure
	}
	copyCount := min(count, t.copyCount)
	goroutineCount := min(copyCount*(t.end-t.start)/minCopyBytesPerGoroutine, count, runtime.GOMAXPROCS(0), maxCopyGoroutines)
	if goroutineCount <= 1 {
		return visitRange(0, count)
	}
	failures := make([]*Error, goroutineCount)
	var group sync.WaitGroup
	for i := range failures {
		group.Go(func() { failures[i] = visitRange(count*i/goroutineCount, count*(i+1)/goroutineCount) })
	}
	group.Wait()
	return cmp.Or(failures...)
}
