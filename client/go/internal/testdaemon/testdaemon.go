//go:build linux

// Package testdaemon runs parityd for the tests and the benchmark.
package testdaemon

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Daemon is a parityd process on a Unix socket in a temporary directory.
type Daemon struct {
	Address string

	directory string
	arguments []string
	process   *os.Process
	exited    chan struct{}
}

// Start runs program with flags, and waits until it accepts connections.
func Start(program string, flags ...string) (*Daemon, error) {
	directory, err := os.MkdirTemp("", "parityd-go")
	if err != nil {
		return nil, err
	}
	d := &Daemon{directory: directory, Address: "unix:" + filepath.Join(directory, "socket")}
	d.arguments = append([]string{program, "--listen=" + d.Address}, flags...)
	if err := d.Restart(); err != nil {
		d.Stop()
		return nil, err
	}
	return d, nil
}

// StartForTest runs $PARITYD_BIN/parityd on the CPU until the test ends.
func StartForTest(t *testing.T, flags ...string) *Daemon {
	t.Helper()
	directory := os.Getenv("PARITYD_BIN")
	if directory == "" {
		t.Fatal("PARITYD_BIN is not set; expected the directory that contains parityd")
	}
	d, err := Start(filepath.Join(directory, "parityd"), append([]string{"--devices=cpu", "--memory=256MiB"}, flags...)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(d.Stop)
	return d
}

// Restart kills the daemon if it is running, and starts it on the same address.
func (d *Daemon) Restart() error {
	d.Kill()
	var log bytes.Buffer
	command := exec.Command(d.arguments[0], d.arguments[1:]...)
	command.Stderr = &log
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := command.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	d.process, d.exited = command.Process, exited
	go func() {
		_ = command.Wait()
		close(exited)
	}()
	for timeout := time.After(2 * time.Minute); ; {
		if conn, err := net.Dial("unix", filepath.Join(d.directory, "socket")); err == nil {
			return conn.Close()
		}
		select {
		case <-exited:
			return fmt.Errorf("parityd exited: %s", &log)
		case <-timeout:
			return errors.New("parityd did not accept a connection within 2 minutes")
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// Suspend stops the daemon's threads, and waits until they have stopped.
func (d *Daemon) Suspend() {
	_ = d.process.Signal(syscall.SIGSTOP)
	_ = unix.Waitid(unix.P_PID, d.process.Pid, nil, unix.WSTOPPED, nil)
}

// Resume undoes Suspend.
func (d *Daemon) Resume() { _ = d.process.Signal(syscall.SIGCONT) }

// Kill sends SIGKILL, and waits for the process to end.
func (d *Daemon) Kill() {
	if d.process != nil {
		_ = d.process.Kill()
		<-d.exited
	}
}

// Stop kills the daemon and removes its directory.
func (d *Daemon) Stop() {
	d.Kill()
	_ = os.RemoveAll(d.directory)
}

// WaitUntil polls condition, and fails the test if it stays false for a minute.
func WaitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", description)
		}
	}
}

// FillRandom fills shards with bytes that depend only on seed.
func FillRandom(seed int, shards ...[]byte) {
	random := rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)})
	for _, shard := range shards {
		_, _ = random.Read(shard)
	}
}

// CloneShards copies shards into ordinary memory. A missing shard stays missing.
func CloneShards(shards [][]byte) [][]byte {
	clones := make([][]byte, len(shards))
	for i, shard := range shards {
		clones[i] = bytes.Clone(shard)
	}
	return clones
}

// CompareShards returns an error that names the first shard that differs.
func CompareShards(actual, expected [][]byte) error {
	if len(actual) != len(expected) {
		return fmt.Errorf("there are %d shards; expected %d", len(actual), len(expected))
	}
	for i := range actual {
		if !bytes.Equal(actual[i], expected[i]) {
			return fmt.Errorf("shard %d (%d bytes) differs from the expected one (%d bytes)", i, len(actual[i]), len(expected[i]))
		}
	}
	return nil
}
