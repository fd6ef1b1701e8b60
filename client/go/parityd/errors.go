package parityd

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// Values of Error.Reason.
const (
	ReasonCRCMismatch     = "CRC_MISMATCH"
	ReasonConnectionLimit = "CONNECTION_LIMIT"
)

// Error is a failed call. status.Code(err) returns its Code, and errors.Is matches it with
// context.Canceled and context.DeadlineExceeded.
type Error struct {
	Code    codes.Code
	Message string
	// Reason gives the cause where Code is ambiguous. It is usually empty.
	Reason string

	// The daemon itself returned the error.
	isAnswered bool
	retryDelay time.Duration
}

func (e *Error) Error() string { return fmt.Sprintf("parityd: %v: %s", e.Code, e.Message) }

// GRPCStatus converts the error for package status.
func (e *Error) GRPCStatus() *status.Status { return status.New(e.Code, e.Message) }

// Is supports errors.Is.
func (e *Error) Is(target error) bool {
	return e.Code == codes.Canceled && target == context.Canceled ||
		e.Code == codes.DeadlineExceeded && target == context.DeadlineExceeded
}

// mayWriteLater reports whether the daemon may still write the call's outputs in shared memory.
func (e *Error) mayWriteLater() bool { return !e.isAnswered || e.Code == codes.Aborted }

func newError(code codes.Code, format string, arguments ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, arguments...)}
}

func newContextError(ctx context.Context) *Error {
	return newError(status.FromContextError(ctx.Err()).Code(), "%v", context.Cause(ctx))
}

// translateError converts the non-nil error of an RPC.
func (c *Client) translateError(err error, trailer metadata.MD) *Error {
	rpcStatus := status.Convert(err)
	e := &Error{Code: rpcStatus.Code(), Message: rpcStatus.Message(), isAnswered: len(trailer["parityd-answered"]) > 0}
	for _, reason := range trailer["parityd-reason"] {
		e.Reason = reason
	}
	for _, text := range trailer["grpc-retry-pushback-ms"] {
		if milliseconds, err := strconv.Atoi(text); err == nil {
			e.retryDelay = time.Duration(milliseconds) * time.Millisecond
		}
	}
	if e.Code == codes.Unavailable && !e.isAnswered {
		e.Message = fmt.Sprintf("cannot reach the daemon at %s: %s", c.address, e.Message)
	}
	return e
}
