package parityd

import (
	"context"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"
)

const (
	maxRetryCount = 3 // Not counting retries while the daemon is busy.
	minRetryDelay = 10 * time.Millisecond
)

type unaryMethod[Request, Response any] = func(context.Context, Request, ...grpc.CallOption) (Response, error)

// invokeOnce makes one attempt of an RPC.
func invokeOnce[Request, Response any](ctx context.Context, c *Client, method unaryMethod[Request, Response], request Request) (Response, *Error) {
	var trailer metadata.MD
	response, err := method(ctx, request, grpc.Trailer(&trailer))
	if err != nil {
		return response, c.translateError(err, trailer)
	}
	return response, nil
}

// callUnary makes an RPC that uses no shared memory, with retries.
func callUnary[Request, Response any](ctx context.Context, c *Client, method unaryMethod[Request, Response], request Request) (response Response, err error) {
	err = c.retry(ctx, func() (failure *Error, _ bool) {
		response, failure = invokeOnce(ctx, c, method, request)
		return failure, true
	})
	return response, err
}

// retry calls attempt until it succeeds or its failure is permanent. A busy daemon is retried until
// ctx ends; one that is known to be down is not retried.
func (c *Client) retry(ctx context.Context, attempt func() (failure *Error, isRepeatable bool)) error {
	for attemptCount, retryCount := 1, 0; ctx.Err() == nil; attemptCount++ {
		failure, isRepeatable := attempt()
		if failure == nil {
			return nil
		}
		isBusy := failure.Code == codes.Unavailable && failure.isAnswered && failure.Reason == ""
		if !isBusy {
			retryCount++
		}
		if !isRepeatable || !c.isTransient(failure) || retryCount > maxRetryCount {
			return failure
		}
		// Growing jitter keeps clients that were rejected together from retrying together.
		delay := max(failure.retryDelay, minRetryDelay)
		select {
		case <-time.After(delay + rand.N(delay*time.Duration(min(attemptCount, 20)))):
		case <-ctx.Done():
		}
	}
	return newContextError(ctx)
}

func (c *Client) isTransient(failure *Error) bool {
	switch failure.Code {
	case codes.DataLoss:
		return failure.Reason == ReasonCRCMismatch
	case codes.NotFound, codes.Aborted: // The next attempt uses other regions.
		return true
	case codes.Unavailable, codes.Canceled, codes.Internal:
		if failure.isAnswered {
			return failure.Code != codes.Internal
		}
		state := c.conn.GetState()
		return state != connectivity.TransientFailure && state != connectivity.Shutdown
	}
	return false
}
