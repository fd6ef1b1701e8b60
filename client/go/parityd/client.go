// Package parityd is a client of the parityd erasure-coding daemon.
//
// A stripe is k data shards (indexes 0 to k-1) and m parity shards (k to k+m-1) of one size. The
// caller owns all shard memory, and outputs are valid only after a nil error. Every shard is
// checked against a CRC32C on its way to and from the daemon.
package parityd

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"math"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	_ "google.golang.org/grpc/health" // Enables healthCheckConfig.
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"

	pb "parityd.example/parityd.git/client/go/paritydv1"
)

const (
	defaultSocketPath = "/run/parityd/socket"
	defaultTCPAddress = "127.0.0.1:7316"
	defaultPoolBytes  = 256 << 20

	// For a host name with several daemons.
	roundRobinConfig = `{"loadBalancingConfig": [{"round_robin": {}}],
		"healthCheckConfig": {"serviceName": "parityd.v1.CoderService"}}`
)

// Options configures a Client. The zero value is valid.
type Options struct {
	// Address is "unix:PATH" or "HOST:PORT". The default is $PARITYD_SERVER, or else
	// unix:/run/parityd/socket and then 127.0.0.1:7316.
	Address string
	// TLS enables TLS, except on a Unix socket.
	TLS *tls.Config
	// Background lowers the priority of this client's calls.
	Background bool
	// PoolBytes bounds the shared memory through which ordinary slices reach a daemon on a Unix
	// socket. 0 means 256 MiB, and a negative value disables the pool.
	PoolBytes int
}

// Client is a connection to a daemon. It is safe for concurrent use.
type Client struct {
	conn    *grpc.ClientConn
	coder   pb.CoderServiceClient
	info    pb.InfoServiceClient
	address string
	// The Unix socket of the latest connection; nil over TCP.
	socketPath atomic.Pointer[string]
	buffers    bufferRegistry
	pool       regionPool
}

// NewClient returns a client that connects on its first call, and reconnects as needed.
func NewClient(options Options) (*Client, error) {
	c := &Client{address: cmp.Or(options.Address, os.Getenv("PARITYD_SERVER"))}
	c.pool.maxBytes = max(cmp.Or(options.PoolBytes, defaultPoolBytes), 0)
	c.pool.allocate = c.allocatePoolRegion
	target, dialOptions, err := c.configureTransport(options.TLS)
	if err != nil {
		return nil, err
	}
	headers := []string{"parityd-client", rand.Text()}
	if options.Background {
		headers = append(headers, "parityd-priority", "background")
	}
	c.conn, err = grpc.NewClient(target, append(dialOptions,
		grpc.WithDisableServiceConfig(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithWriteBufferSize(256<<10),
		grpc.WithReadBufferSize(256<<10),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 20 * time.Second}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: 5 * time.Second,
		}),
		grpc.WithUnaryInterceptor(func(ctx context.Context, method string, request, response any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
			return invoke(metadata.AppendToOutgoingContext(ctx, headers...), method, request, response, conn, options...)
		}),
		grpc.WithStreamInterceptor(func(ctx context.Context, description *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
			return open(metadata.AppendToOutgoingContext(ctx, headers...), description, conn, method, options...)
		}))...)
	if err != nil {
		return nil, newError(codes.InvalidArgument, "Address is %q: %v", c.address, err)
	}
	c.coder, c.info = pb.NewCoderServiceClient(c.conn), pb.NewInfoServiceClient(c.conn)
	return c, nil
}

func (c *Client) configureTransport(tlsConfig *tls.Config) (target string, options []grpc.DialOption, err error) {
	plaintext := grpc.WithTransportCredentials(insecure.NewCredentials())
	path, isUnix := strings.CutPrefix(c.address, "unix:")
	if isUnix || c.address == "" && tlsConfig == nil {
		path, fallbackAddress := strings.TrimPrefix(path, "//"), ""
		if !isUnix {
			path, fallbackAddress = defaultSocketPath, defaultTCPAddress
			c.address = "unix:" + path + " or " + fallbackAddress
		}
		c.socketPath.Store(&path)
		dial := func(ctx context.Context, _ string) (net.Conn, error) {
			var dialer net.Dialer
			conn, err := dialer.DialContext(ctx, "unix", path)
			if err == nil {
				c.socketPath.Store(&path)
			} else if fallbackAddress != "" {
				c.socketPath.Store(nil)
				return dialer.DialContext(ctx, "tcp", fallbackAddress)
			}
			return conn, err
		}
		return "passthrough:///localhost", []grpc.DialOption{plaintext, grpc.WithContextDialer(dial)}, nil
	}

	c.address = cmp.Or(c.address, defaultTCPAddress)
	if _, _, err := net.SplitHostPort(c.address); err != nil || strings.Contains(c.address, "/") {
		return "", nil, newError(codes.InvalidArgument, "Address is %q; expected unix:PATH or HOST:PORT", c.address)
	}
	security := plaintext
	if tlsConfig != nil {
		security = grpc.WithTransportCredentials(credentials.NewTLS(tlsConfig))
	}
	return "dns:///" + c.address, []grpc.DialOption{security, grpc.WithDefaultServiceConfig(roundRobinConfig)}, nil
}

// Close ends the calls in flight. Shared buffers keep their contents, as ordinary memory.
func (c *Client) Close() error {
	err := c.conn.Close()
	c.pool.close()
	for _, buffer := range c.buffers.list() {
		buffer.disconnect()
	}
	return err
}

// Conn returns the connection, for use with the generated stubs in package paritydv1.
func (c *Client) Conn() grpc.ClientConnInterface { return c.conn }

// GetHealth reports whether the daemon is serving, and on which devices.
func (c *Client) GetHealth(ctx context.Context) (*pb.GetHealthResponse, error) {
	return callUnary(ctx, c, c.info.GetHealth, &pb.GetHealthRequest{})
}

// ListDevices returns every device that the daemon found.
func (c *Client) ListDevices(ctx context.Context) (*pb.ListDevicesResponse, error) {
	return callUnary(ctx, c, c.info.ListDevices, &pb.ListDevicesRequest{})
}

// ListCodes returns the daemon's codes and limits.
func (c *Client) ListCodes(ctx context.Context) (*pb.ListCodesResponse, error) {
	return callUnary(ctx, c, c.info.ListCodes, &pb.ListCodesRequest{})
}

// GetStats returns the daemon's counters.
func (c *Client) GetStats(ctx context.Context) (*pb.GetStatsResponse, error) {
	return callUnary(ctx, c, c.info.GetStats, &pb.GetStatsRequest{})
}
