// Package offload is a drop-in replacement for the constructor of github.com/klauspost/reedsolomon:
//
//	encoder, err := offload.New(1000, 100) // Instead of reedsolomon.New.
//
// The encoder has the same options, bytes and errors. It sends a call to parityd where that has
// been measured to be faster. Otherwise, and when the daemon is down or slow, reedsolomon runs it.
package offload

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/klauspost/reedsolomon"

	"parityd.example/parityd.git/client/go/parityd"
)

// Options configures an Offloader. The zero value is valid.
type Options struct {
	Client parityd.Options
	// AlwaysOffload uses the daemon for every call that it can run, even where it is slower.
	AlwaysOffload bool
	// Timeout is how long a call waits for the daemon before it runs locally. By default it follows
	// from the call's size and local time, or is one minute with AlwaysOffload.
	Timeout time.Duration
}

// Counters show where Encode, Verify and Reconstruct calls ran. Calls that are invalid, have
// nothing to compute or are too small to consider are not counted.
type Counters struct {
	// DaemonCalls ran on the daemon.
	DaemonCalls uint64
	// LocalCalls ran locally, without trying the daemon.
	LocalCalls uint64
	// FallbackCalls ran locally after the daemon failed or timed out.
	FallbackCalls uint64
	// BreakerTrips counts the times that a failure suspended the use of the daemon.
	BreakerTrips uint64
	// LastError is the latest reason why the daemon could not be used, or nil.
	LastError error
}

// Offloader holds a connection to a daemon, and the measurements that its encoders share. It is
// safe for concurrent use.
type Offloader struct {
	options   Options
	client    *parityd.Client
	startTime time.Time

	daemonCalls, localCalls, fallbackCalls, breakerTrips atomic.Uint64
	lastError                                            atomic.Pointer[error]
	allocationNanoseconds                                atomic.Int64

	mutex    sync.Mutex
	profiles map[profileKey]*profile
}

// NewOffloader returns an Offloader. The daemon need not be running.
func NewOffloader(options Options) (*Offloader, error) {
	client, err := parityd.NewClient(options.Client)
	if err != nil {
		return nil, err
	}
	return &Offloader{options: options, client: client, startTime: time.Now(), profiles: map[profileKey]*profile{}}, nil
}

// New is like reedsolomon.New. The encoder also implements reedsolomon.Extensions.
func (o *Offloader) New(dataShards, parityShards int, options ...reedsolomon.Option) (reedsolomon.Encoder, error) {
	local, err := reedsolomon.New(dataShards, parityShards, options...)
	if err != nil {
		return nil, err
	}
	return newEncoder(o, local), nil
}

// GetCounters returns the totals of all of o's encoders.
func (o *Offloader) GetCounters() Counters {
	counters := Counters{
		DaemonCalls: o.daemonCalls.Load(), LocalCalls: o.localCalls.Load(),
		FallbackCalls: o.fallbackCalls.Load(), BreakerTrips: o.breakerTrips.Load(),
	}
	if err := o.lastError.Load(); err != nil {
		counters.LastError = *err
	}
	return counters
}

// Close disconnects from the daemon. The encoders and their memory keep working, locally.
func (o *Offloader) Close() error { return o.client.Close() }

var getDefaultOffloader = sync.OnceValues(func() (*Offloader, error) { return NewOffloader(Options{}) })

// New is like reedsolomon.New, and uses the daemon at $PARITYD_SERVER or the default address.
func New(dataShards, parityShards int, options ...reedsolomon.Option) (reedsolomon.Encoder, error) {
	offloader, err := getDefaultOffloader()
	if err != nil {
		return nil, err
	}
	return offloader.New(dataShards, parityShards, options...)
}

// GetCounters returns the totals of the encoders from New.
func GetCounters() Counters {
	offloader, err := getDefaultOffloader()
	if err != nil {
		return Counters{LastError: err}
	}
	return offloader.GetCounters()
}
