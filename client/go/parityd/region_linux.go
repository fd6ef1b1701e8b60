package parityd

import (
	"context"
	"encoding/binary"
	"net"
	"unsafe"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
)

// receiveRegion implements the protocol of Limits.shared_memory_socket.
func receiveRegion(ctx context.Context, path string, size int, mapFile func(descriptor int) error) (_ net.Conn, token []byte, err error) {
	var dialer net.Dialer
	socket, err := dialer.DialUnix(ctx, "unixpacket", nil, &net.UnixAddr{Name: path, Net: "unixpacket"})
	if err != nil {
		return nil, nil, newError(codes.Unavailable, "cannot request shared memory: %v", err)
	}
	defer func() {
		if err != nil {
			socket.Close()
		}
	}()
	defer context.AfterFunc(ctx, func() { socket.Close() })()

	response, control := make([]byte, 1024), make([]byte, unix.CmsgSpace(4))
	var responseBytes, controlBytes int
	if _, err = socket.Write(binary.LittleEndian.AppendUint64(nil, uint64(size))); err == nil {
		responseBytes, controlBytes, _, _, err = socket.ReadMsgUnix(response, control)
	}
	if err != nil || responseBytes == 0 {
		return nil, nil, newError(codes.Unavailable, "the daemon did not respond to the shared memory request: %v", err)
	}
	if response[0] != 0 {
		return nil, nil, newError(codes.Code(response[0]), "%s", response[1:responseBytes])
	}
	var descriptors []int
	if messages, _ := unix.ParseSocketControlMessage(control[:controlBytes]); len(messages) > 0 {
		descriptors, _ = unix.ParseUnixRights(&messages[0])
	}
	if len(descriptors) == 0 {
		return nil, nil, newError(codes.ResourceExhausted, "cannot receive shared memory: file descriptor limit reached")
	}
	defer unix.Close(descriptors[0])
	if err := mapFile(descriptors[0]); err != nil {
		return nil, nil, newError(codes.ResourceExhausted, "cannot map %d bytes of shared memory: %v", size, err)
	}
	return socket, response[1:responseBytes], nil
}

const readWrite = unix.PROT_READ | unix.PROT_WRITE

func reserveAddresses(size int) ([]byte, error) {
	return unix.Mmap(-1, 0, size, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
}

func unmap(memory []byte) error { return unix.Munmap(memory) }

// remapShared replaces the pages of memory with those of a file.
func remapShared(memory []byte, descriptor int) error {
	_, err := unix.MmapPtr(descriptor, 0, unsafe.Pointer(&memory[0]), uintptr(len(memory)), readWrite,
		unix.MAP_SHARED|unix.MAP_POPULATE|unix.MAP_FIXED)
	return err
}

// remapPrivate replaces the pages of memory with zeroed private ones.
func remapPrivate(memory []byte) error {
	_, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&memory[0]), uintptr(len(memory)), readWrite,
		unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_FIXED)
	return err
}
