// The parityd client for C, and for languages that call C. Link with `pkg-config --libs parityd`.
//
// Every function is thread-safe, blocks until it completes, and retains none of the caller's
// pointers. Those that can fail return a status and, unless `error` is NULL, describe it there.
#ifndef PARITYD_PARITYD_H_
#define PARITYD_PARITYD_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// A gRPC status code. parityd.proto says when each is used; treat any other as a failure too.
typedef int32_t parityd_status;
#define PARITYD_OK 0
#define PARITYD_CANCELLED 1
#define PARITYD_INVALID_ARGUMENT 3
#define PARITYD_DEADLINE_EXCEEDED 4
#define PARITYD_NOT_FOUND 5
#define PARITYD_PERMISSION_DENIED 7
#define PARITYD_RESOURCE_EXHAUSTED 8
#define PARITYD_FAILED_PRECONDITION 9
#define PARITYD_ABORTED 10
#define PARITYD_INTERNAL 13
#define PARITYD_UNAVAILABLE 14
#define PARITYD_DATA_LOSS 15

// Owned by the caller; there is nothing to free.
typedef struct parityd_error {
  parityd_status status;
  char message[508];  // Null-terminated, and truncated to fit. Empty after PARITYD_OK.
} parityd_error;

// Options: zero the struct, set `size` to its sizeof, then set what you need. Zero or NULL means
// the default, and so does NULL for the whole struct. Later releases add fields at the end; an
// older library rejects unknown fields unless they are zero.
typedef struct parityd_client_options {
  size_t size;
  // unix:PATH, HOST:PORT, or a comma-separated list of HOST:PORT. Default: unix:/run/parityd/socket
  // if it accepts a connection, otherwise 127.0.0.1:7316.
  const char* address;
  uint32_t connections;         // The maximum for each daemon. Default: 8.
  uint32_t connect_timeout_ms;  // Default: 5 seconds.
  // Paths of PEM files. Setting any field enables TLS, except on a Unix socket.
  const char* tls_ca_file;    // Verifies the daemon's certificate. Default: the system's CAs.
  const char* tls_cert_file;  // With `tls_key_file`, the client's certificate for mutual TLS.
  const char* tls_key_file;
  const char* tls_server_name;  // Expected in the certificate. Default: the address's host.
  // On a Unix socket, ordinary buffers are copied through a pool of shared memory of at most this
  // size. A negative value disables the pool. Default: 256 MiB.
  int64_t shared_pool_bytes;
} parityd_client_options;

#define PARITYD_FOREGROUND 0  // Latency-sensitive work, such as a degraded read.
#define PARITYD_BACKGROUND 1  // Lower-priority work, such as a rebuild.

typedef struct parityd_call_options {
  size_t size;
  uint64_t timeout_ms;    // For the whole operation, retries included. Default: 5 minutes.
  int32_t priority;       // PARITYD_FOREGROUND or PARITYD_BACKGROUND.
  uint32_t check_shared;  // If not 0, the client verifies shared buffers instead of the daemon.
  // NULL, or the expected CRC32C of each input shard, in argument order, stripe after stripe. A
  // mismatch is PARITYD_DATA_LOSS. For shared buffers this saves the host's pass over the inputs.
  const uint32_t* input_crcs;
  // NULL, or an array that receives the CRC32C of each input and then each output, stripe after
  // stripe. The entries of a failed stripe are unspecified.
  uint32_t* crcs;
  // If not 0, skips the host's pass over outputs in shared buffers. Requires `crcs`: the caller
  // must verify each output against its CRC before relying on it, now or when it is next read.
  uint64_t caller_verifies_outputs;
} parityd_call_options;

// The parameters that determine the parity bytes. Store it with the stripe.
typedef struct parityd_code {
  const char* name;           // Such as "leopard16"; there is no default.
  uint32_t data_shards;       // k
  uint32_t parity_shards;     // m
  const uint32_t* exponents;  // "par2" only: m of them. NULL means 0 .. m-1.
  const uint32_t* matrix;     // "matrix16" and "matrix8" only: m x k, row by row.
} parityd_code;

// Indexes cover the data shards (0 .. k-1), then the parity shards (k .. k+m-1).
typedef struct parityd_input {
  uint32_t index;
  const uint8_t* bytes;
} parityd_input;

typedef struct parityd_output {
  uint32_t index;
  uint8_t* bytes;
} parityd_output;

// In a stripe every shard has `shard_bytes` bytes, any number that the code allows, and no output
// may overlap another shard. Outputs are valid only after PARITYD_OK.
typedef struct parityd_encode_stripe {
  size_t shard_bytes;
  const uint8_t* const* data;  // k pointers.
  uint8_t* const* parity;      // m pointers.
} parityd_encode_stripe;

typedef struct parityd_reconstruct_stripe {
  size_t shard_bytes;
  const parityd_input* given;
  size_t given_count;
  const parityd_output* wanted;  // Data or parity.
  size_t wanted_count;
} parityd_reconstruct_stripe;

typedef struct parityd_client parityd_client;

// Memory that the daemon's devices read and write in place. An operation whose shards are all in
// such buffers copies no shard bytes. If an operation ends without a response (deadline, lost
// connection), the daemon may still write its outputs, so their buffers are invalidated: later
// operations on them fail with PARITYD_FAILED_PRECONDITION.
typedef struct parityd_buffer parityd_buffer;

// GPU memory that the daemon's kernels read and write in place; see docs/gpu-memory.md. Operations
// take pointers into it like any others, and the other shards of their stripe must be in device
// buffers of the same GPU or in a parityd_buffer. The caller's GPU work on the shards must have
// finished before the call. It is invalidated like a parityd_buffer.
typedef struct parityd_device_buffer parityd_device_buffer;

// The library's version, such as "1.2.3". The string is static.
const char* parityd_version(void);

// Disables abseil's deadlock detector, which in Debian's build puts all of gRPC's mutexes behind
// one lock. It changes the whole process, so call it from a program's main, before parityd_connect.
void parityd_tune_process(void);

// Sets `*client`, to NULL on failure. PARITYD_UNAVAILABLE if the daemon is unreachable. A client
// cannot be used after fork.
parityd_status parityd_connect(const parityd_client_options* options, parityd_client** client,
                               parityd_error* error);

// No call on `client` may be in flight. NULL is allowed.
void parityd_disconnect(parityd_client* client);

// Sets `*buffer`, to NULL on failure. It is zero-filled, and shared only in calls on `client`.
// PARITYD_FAILED_PRECONDITION unless the address is a Unix socket. This is slow: reuse buffers.
parityd_status parityd_buffer_allocate(parityd_client* client, size_t bytes,
                                       parityd_buffer** buffer, parityd_error* error);

// Valid until the buffer is freed. NULL for NULL.
uint8_t* parityd_buffer_bytes(const parityd_buffer* buffer);

// Before or after parityd_disconnect, but not while a call uses the buffer. NULL is allowed.
void parityd_buffer_free(parityd_buffer* buffer);

// Sets `*buffer`, to NULL on failure: zero-filled memory on the GPU with the CUDA ordinal `gpu`,
// for calls on `client`. PARITYD_FAILED_PRECONDITION, naming the cause, unless the address is a
// Unix socket, CUDA's driver is installed and the daemon uses that GPU.
parityd_status parityd_device_buffer_allocate(parityd_client* client, size_t bytes, int32_t gpu,
                                              parityd_device_buffer** buffer, parityd_error* error);

// The same for the caller's own memory: one whole mapped allocation from cuMemCreate, with the
// handle type CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR. Its last 16 bytes change during this call.
// It must stay mapped until the buffer is freed.
parityd_status parityd_device_buffer_register(parityd_client* client, void* allocation,
                                              size_t bytes, parityd_device_buffer** buffer,
                                              parityd_error* error);

// A CUDA device pointer, which the host must not dereference. NULL for NULL.
uint8_t* parityd_device_buffer_bytes(const parityd_device_buffer* buffer);

// Blocking copies, which also wait for all work in the GPU's primary context.
parityd_status parityd_device_buffer_copy_from_host(parityd_device_buffer* buffer, size_t offset,
                                                    const uint8_t* source, size_t bytes,
                                                    parityd_error* error);
parityd_status parityd_device_buffer_copy_to_host(const parityd_device_buffer* buffer,
                                                  size_t offset, uint8_t* destination, size_t bytes,
                                                  parityd_error* error);

// As parityd_buffer_free.
void parityd_device_buffer_free(parityd_device_buffer* buffer);

parityd_status parityd_encode(parityd_client* client, const parityd_code* code,
                              const parityd_encode_stripe* stripe,
                              const parityd_call_options* options, parityd_error* error);

// PARITYD_FAILED_PRECONDITION if `given` does not determine `wanted`. Spare shards are checked
// against the others, and an inconsistency is PARITYD_DATA_LOSS; without a spare, a corrupt shard
// is not detected.
parityd_status parityd_reconstruct(parityd_client* client, const parityd_code* code,
                                   const parityd_reconstruct_stripe* stripe,
                                   const parityd_call_options* options, parityd_error* error);

// Codes many stripes in few RPCs. `errors` is NULL or an array of `count` entries, one for each
// stripe. The result is PARITYD_OK if all succeeded, and otherwise the first failure's status.
parityd_status parityd_encode_batch(parityd_client* client, const parityd_code* code,
                                    const parityd_encode_stripe* stripes, size_t count,
                                    const parityd_call_options* options, parityd_error* errors);
parityd_status parityd_reconstruct_batch(parityd_client* client, const parityd_code* code,
                                         const parityd_reconstruct_stripe* stripes, size_t count,
                                         const parityd_call_options* options,
                                         parityd_error* errors);

// PARITYD_OK if the shards are consistent, PARITYD_DATA_LOSS if not, and
// PARITYD_FAILED_PRECONDITION if none is spare.
parityd_status parityd_verify(parityd_client* client, const parityd_code* code, size_t shard_bytes,
                              const parityd_input* given, size_t given_count,
                              const parityd_call_options* options, parityd_error* error);

#ifdef __cplusplus
}
#endif

#endif  // PARITYD_PARITYD_H_
