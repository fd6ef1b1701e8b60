//go:build !linux

package parityd

import (
	"context"
	"errors"
	"net"

	"google.golang.org/grpc/codes"
)

func receiveRegion(context.Context, string, int, func(int) error) (net.Conn, []byte, error) {
	return nil, nil, newError(codes.Unimplemented, "shared memory requires Linux")
}

func reserveAddresses(int) ([]byte, error) { return nil, errors.ErrUnsupported }
func unmap([]byte) error                   { return errors.ErrUnsupported }
func remapShared([]byte, int) error        { return errors.ErrUnsupported }
func remapPrivate([]byte) error            { return errors.ErrUnsupported }
