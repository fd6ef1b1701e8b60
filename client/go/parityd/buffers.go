package parityd

import (
	"cmp"
	"context"
	"math"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"google.golang.org/grpc/codes"
)

// AllocShared returns a zeroed buffer whose shards the daemon reads and writes in place. It needs
// a Unix socket and is slow, so reuse buffers. The garbage collector frees the buffer, as does
// FreeShared. After a daemon restart it works as ordinary memory.
//
// If a call that writes the buffer ends without the daemon's response, its bytes may yet change:
// later calls on it fail with FailedPrecondition, and it must be replaced.
func (c *Client) AllocShared(ctx context.Context, size int) ([]byte, error) {
	return c.allocateBuffer(ctx, size, false)
}

// AllocSharedInput is like AllocShared, but the daemon only reads the buffer. Outputs are copied
// into it, so it stays valid after any failure.
func (c *Client) AllocSharedInput(ctx context.Context, size int) ([]byte, error) {
	return c.allocateBuffer(ctx, size, true)
}

// FreeShared frees the shared buffer that contains data, without waiting for the garbage
// collector, and zeroes its contents. No call may be using it. Other memory is ignored.
func (c *Client) FreeShared(data []byte) {
	if buffer, offset := c.buffers.list().find(data); buffer != nil {
		c.buffers.release(buffer, (*byte)(unsafe.Add(unsafe.Pointer(&data[0]), -offset)))
	}
}

// GetSharedBytes returns the total size of the shared buffers that have not been freed.
func (c *Client) GetSharedBytes() (total int) {
	for _, buffer := range c.buffers.list() {
		total += buffer.size
	}
	return total
}

// allocateBuffer maps a region over pages of a Go allocation. The garbage collector does not see
// slices of other mappings, so it could not tell when the last of them is gone.
func (c *Client) allocateBuffer(ctx context.Context, size int, isInputOnly bool) ([]byte, error) {
	if maxSize := math.MaxInt - 2*hugePageBytes; size < 1 || size > maxSize {
		return nil, newError(codes.InvalidArgument, "size is %d; expected 1 to %d", size, maxSize)
	}
	mappedBytes := roundUp(size, os.Getpagesize())
	var allocation, memory []byte
	buffer, err := c.requestRegion(ctx, mappedBytes, func(descriptor int) error {
		allocation = make([]byte, mappedBytes+getAlignment(mappedBytes))
		memory = alignSlice(allocation, mappedBytes)
		err := remapShared(memory, descriptor)
		if err != nil {
			restoreHeapPages(memory) // A failed mmap may have removed them.
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	buffer.address, buffer.size, buffer.isBuffer, buffer.isInputOnly = getAddress(memory), mappedBytes, true, isInputOnly
	c.buffers.add(buffer)
	// Unlike a cleanup, a finalizer runs before the runtime can reuse the memory.
	runtime.SetFinalizer(&allocation[0], func(first *byte) {
		c.buffers.release(buffer, (*byte)(unsafe.Add(unsafe.Pointer(first), buffer.address-uintptr(unsafe.Pointer(first)))))
	})
	return memory[:size:size], nil
}

// leakedMemory keeps the runtime from reusing pages that could not be made private again.
var leakedMemory sync.Map

func restoreHeapPages(memory []byte) {
	if remapPrivate(memory) != nil {
		leakedMemory.Store(&memory[0], true)
	}
}

// bufferRegistry holds a client's shared buffers. Readers take no lock.
type bufferRegistry struct {
	mutex   sync.Mutex
	current atomic.Pointer[bufferList]
}

// bufferList is immutable, and sorted by address.
type bufferList []*region

func (b *bufferRegistry) list() bufferList {
	if list := b.current.Load(); list != nil {
		return *list
	}
	return nil
}

func (b *bufferRegistry) add(buffer *region) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	index, _ := b.list().search(buffer.address)
	b.current.Store(new(slices.Insert(slices.Clone(b.list()), index, buffer)))
}

// release frees a buffer whose memory starts at first, unless it is already free.
func (b *bufferRegistry) release(buffer *region, first *byte) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if index := slices.Index(b.list(), buffer); index >= 0 {
		b.current.Store(new(slices.Delete(slices.Clone(b.list()), index, index+1)))
		restoreHeapPages(unsafe.Slice(first, buffer.size))
		buffer.disconnect()
	}
}

func (l bufferList) search(address uintptr) (index int, isFound bool) {
	return slices.BinarySearchFunc(l, address, func(buffer *region, address uintptr) int {
		return cmp.Compare(buffer.address, address)
	})
}

// find returns the buffer that contains data, or nil.
func (l bufferList) find(data []byte) (buffer *region, offset int) {
	index, isFound := l.search(getAddress(data))
	if !isFound {
		index--
	}
	if index < 0 || len(data) == 0 || getAddress(data)+uintptr(len(data)) > l[index].address+uintptr(l[index].size) {
		return nil, 0
	}
	return l[index], int(getAddress(data) - l[index].address)
}

// findInPlace returns the buffer through which the daemon can access data, or nil.
func (l bufferList) findInPlace(data []byte, isOutput bool) (buffer *region, offset int) {
	buffer, offset = l.find(data)
	if buffer == nil || buffer.isDisconnected.Load() || isOutput && buffer.isInputOnly {
		return nil, 0
	}
	return buffer, offset
}

func (l bufferList) checkValid(data []byte) error {
	if buffer, _ := l.find(data); buffer != nil && buffer.isInvalid.Load() {
		return newError(codes.FailedPrecondition,
			"a call that writes this shared buffer ended without a response, so its bytes may change; allocate a new buffer")
	}
	return nil
}
