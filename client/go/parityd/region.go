package parityd

import (
	"context"
	"net"
	"os"
	"sync/atomic"

	"google.golang.org/grpc/codes"
)

const hugePageBytes = 2 << 20

// region is shared memory that the daemon has granted.
type region struct {
	token []byte
	// Closing it releases the region in the daemon.
	socket net.Conn
	// The daemon no longer accepts the token.
	isDisconnected atomic.Bool
	// A call that writes the region ended without a response, so its bytes may yet change.
	isInvalid atomic.Bool

	// Only for the pool's regions. A buffer's region must not keep its memory reachable.
	memory, reservation []byte

	// Only for a buffer's region.
	address     uintptr
	size        int
	isBuffer    bool
	isInputOnly bool
}

// requestRegion obtains a region of size bytes. mapFile receives its descriptor.
func (c *Client) requestRegion(ctx context.Context, size int, mapFile func(descriptor int) error) (*region, error) {
	response, err := c.ListCodes(ctx)
	if err != nil {
		return nil, err
	}
	path, suffix := c.socketPath.Load(), response.GetLimits().GetSharedMemorySocket()
	if path == nil || suffix == "" {
		return nil, newError(codes.FailedPrecondition, "the connection to %s has no shared memory; expected a Unix socket", c.address)
	}
	socket, token, err := receiveRegion(ctx, *path+suffix, size, mapFile)
	if err != nil {
		if ctx.Err() != nil {
			return nil, newContextError(ctx)
		}
		return nil, err
	}
	r := &region{token: token, socket: socket}
	go func() {
		// The daemon sends nothing more, so this returns when either side closes the socket.
		_, _ = socket.Read(make([]byte, 1))
		r.disconnect()
	}()
	return r, nil
}

// getAlignment returns the alignment at which a region can use the huge pages that the daemon
// allocates for it.
func getAlignment(size int) int {
	if size >= hugePageBytes {
		return hugePageBytes
	}
	return os.Getpagesize()
}

// alignSlice returns the aligned size bytes of memory, which has size+getAlignment(size).
func alignSlice(memory []byte, size int) []byte {
	return memory[-getAddress(memory)%uintptr(getAlignment(size)):][:size]
}

func (r *region) disconnect() {
	r.isDisconnected.Store(true)
	r.socket.Close()
}

// regionUse lists the regions of one RPC.
type regionUse struct{ all, written []*region }

// recordFailure retires the regions that a failure has made unusable. It reports whether the
// operation may be repeated, which it may not if the daemon can still write the caller's memory.
func (u regionUse) recordFailure(failure *Error) (isRepeatable bool) {
	isRepeatable = true
	if failure.mayWriteLater() {
		for _, r := range u.written {
			r.isInvalid.Store(true)
			r.disconnect()
			isRepeatable = isRepeatable && !r.isBuffer
		}
	}
	if failure.Code == codes.NotFound {
		for _, r := range u.all {
			r.disconnect()
		}
	}
	return isRepeatable
}
