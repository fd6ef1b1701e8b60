//go:build linux

package parityd_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"parityd.example/parityd.git/client/go/internal/testdaemon"
	"parityd.example/parityd.git/client/go/parityd"
)

func TestMutualTLS(t *testing.T) {
	// One self-signed certificate is the authority, the server and the client.
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	requireNoError(t, err)
	template := &x509.Certificate{
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	template.Subject.CommonName = "test"
	certificate, certificateErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	keyBytes, keyErr := x509.MarshalPKCS8PrivateKey(key)
	certificatePEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	certificatePath, keyPath := filepath.Join(t.TempDir(), "tls.crt"), filepath.Join(t.TempDir(), "tls.key")
	listener, listenErr := net.Listen("tcp", "127.0.0.1:0")
	requireNoError(t, errors.Join(certificateErr, keyErr, listenErr, os.WriteFile(certificatePath, certificatePEM, 0o600),
		os.WriteFile(keyPath, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyBytes}), 0o600)))
	address := listener.Addr().String()
	listener.Close()
	testdaemon.StartForTest(t, "--also-listen="+address, "--tls-cert="+certificatePath, "--tls-key="+keyPath, "--tls-client-ca="+certificatePath)

	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}}}
	config.RootCAs.AppendCertsFromPEM(certificatePEM)
	ctx, client, expected := t.Context(), newClient(t, parityd.Options{Address: address, TLS: config}), makeStripe(t, 1, 1<<20)
	testdaemon.WaitUntil(t, "the TCP address serves", func() bool {
		_, err := client.GetHealth(ctx)
		return err == nil
	})
	shards := testdaemon.CloneShards(expected)
	clearShards(shards[4:]...)
	requireNoError(t, errors.Join(client.Encode(ctx, testCode, shards[:4], shards[4:]), testdaemon.CompareShards(shards, expected)))
	_, err = client.AllocShared(ctx, 1)
	requireStatus(t, err, codes.FailedPrecondition, "expected a Unix socket")

	for _, rejected := range []*tls.Config{nil, {RootCAs: config.RootCAs}, {RootCAs: x509.NewCertPool(), Certificates: config.Certificates}} {
		_, err := newClient(t, parityd.Options{Address: address, TLS: rejected}).GetHealth(ctx)
		requireStatus(t, err, codes.Unavailable, address)
	}
}
