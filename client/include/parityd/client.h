// The parityd client: a daemon performs erasure coding on the caller's buffers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace parityd {

// Defined in "parityd/v1/parityd.pb.h".
namespace v1 {
class GetHealthResponse;
class GetStatsResponse;
class ListCodesResponse;
class ListDevicesResponse;
}  // namespace v1

// A client without an address tries the packaged service's socket, then the default TCP port.
inline constexpr char kDefaultSocketAddress[] = "unix:/run/parityd/socket";
inline constexpr char kDefaultAddress[] = "127.0.0.1:7316";

// kDefaultSocketAddress if it accepts a connection, otherwise kDefaultAddress.
std::string FindDefaultAddress();

using Bytes = std::span<const uint8_t>;
using MutableBytes = std::span<uint8_t>;

// The parameters that determine the parity bytes. Store it with the stripe.
struct Code {
  std::string name;  // Such as "leopard16"; there is no default.
  uint32_t data_shards = 0;
  uint32_t parity_shards = 0;
  std::vector<uint32_t> exponents;  // "par2" only; empty means 0 .. m-1.
  std::vector<uint32_t> matrix;     // "matrix16" and "matrix8" only: m x k, row by row.
};

// Indexes cover the data shards (0 .. k-1), then the parity shards (k .. k+m-1).
struct InputShard {
  uint32_t index = 0;
  Bytes bytes;
};
struct OutputShard {
  uint32_t index = 0;
  MutableBytes bytes;
};

// The arguments of one Encode or one Reconstruct, for a batch.
struct EncodeStripe {
  std::vector<Bytes> data;
  std::vector<MutableBytes> parity;
};
struct ReconstructStripe {
  std::vector<InputShard> given;
  std::vector<OutputShard> wanted;
};

// The inputs or the outputs of a strided batch. Shard i of stripe s starts at
// memory[positions[i] * shard_stride + s * stripe_stride].
template <typename Memory>
struct StridedBuffer {
  Memory memory;  // Contains every shard. Bytes between output shards are not written.
  size_t shard_stride = 0;
  size_t stripe_stride = 0;
  // One for each shard of a stripe. Empty means 0, 1, 2 and so on. To reconstruct in place, use the
  // shard indexes.
  std::vector<uint64_t> positions;
};

// Any number of stripes with one code, one shard size and one erasure pattern.
struct StridedBatch {
  size_t stripe_count = 0;
  size_t shard_bytes = 0;
  StridedBuffer<Bytes> inputs;
  StridedBuffer<MutableBytes> outputs;  // Not used by VerifyStrided.
  std::vector<uint32_t> given;   // The index of each input. For an encode, empty means 0 .. k-1.
  std::vector<uint32_t> wanted;  // ReconstructStrided only: the index of each output.
  // UpdateStrided only: `given` has each index twice, for the old and the new bytes. Otherwise each
  // input is their XOR.
  bool old_and_new = false;
};

struct Correction {
  uint32_t index = 0;
  std::vector<uint8_t> bytes;
};

struct Located {
  std::vector<Correction> corrupt;  // In order of index; empty if the stripe is consistent.
  uint32_t spare_shards = 0;
  uint32_t certain_up_to = 0;  // The result is certain if at most this many shards were corrupt.
};

// The maximum number of corrupt shards that Locate reports, with s spare shards.
enum class Spares {
  kKeepOneToConfirm,  // (s - 1) / 2
  kUseAll,            // s / 2
};

// Paths of PEM files, which are reloaded when they change. Setting any field enables TLS, except on
// a Unix socket.
struct TlsOptions {
  std::string ca_file;    // Verifies the daemon's certificate. Empty means the system's CAs.
  std::string cert_file;  // With `key_file`, the client's certificate for mutual TLS.
  std::string key_file;
  std::string server_name;  // Expected in the daemon's certificate. Empty means the address's host.
};

struct ClientOptions {
  // unix:PATH, HOST:PORT, or a comma-separated list of HOST:PORT. Calls are balanced over the ready
  // daemons at all addresses of every host. Empty means FindDefaultAddress().
  std::string address;
  int connections = 8;  // The maximum for each daemon; they are opened on demand.
  absl::Duration connect_timeout = absl::Seconds(5);
  TlsOptions tls;
  // On a Unix socket, ordinary buffers are copied through a pool of shared memory of at most this
  // size. With 0, and whenever the pool has no free capacity, they are sent in gRPC messages.
  size_t shared_pool_bytes = size_t{256} << 20;
};

enum class Priority {
  kForeground,  // Latency-sensitive work, such as a degraded read.
  kBackground,  // Lower-priority work, such as a rebuild.
};

struct CallOptions {
  absl::Duration timeout = absl::Minutes(5);  // For the whole operation, retries included.
  std::stop_token stop;                       // Cancels the operation.
  std::string* device = nullptr;              // If set, receives the name of the device used.
  Priority priority = Priority::kForeground;
  // Every shard is verified against the CRC32C that the device computed. The daemon does this for
  // shards in shared buffers; with `check_shared` the client does it instead, reading each once.
  // That is ignored for a stripe with device buffers.
  bool check_shared = false;
  // Empty, or the expected CRC32C of each input shard: in argument order, stripe after stripe, and
  // by index for a progressive encode. A mismatch is DATA_LOSS, with the shard's index. For shared
  // buffers they are compared with the device's CRCs, which saves the host's pass over the inputs.
  std::span<const uint32_t> input_crcs;
  // If set, receives the CRC32C of each input and then each output, stripe after stripe, at no
  // extra cost except in device buffers. The entries of a failed stripe are unspecified.
  std::vector<uint32_t>* crcs = nullptr;
  // Skips the host's pass over outputs in shared buffers. Requires `crcs`: the caller must verify
  // each output against its CRC before relying on it, now or when it is next read from storage.
  bool caller_verifies_outputs = false;
};

// Memory that the daemon's devices read and write in place. An operation whose shards are all in
// such buffers copies no shard bytes, except that a progressive encode collects small additions. If
// an operation that writes in place ends without a response (deadline, cancellation, lost
// connection) or with ABORTED, the daemon may still write its outputs, so their buffers are
// invalidated: later operations on them fail with FAILED_PRECONDITION. If the daemon exits,
// operations on its buffers fail with UNAVAILABLE, or NOT_FOUND after a restart.
class SharedBuffer {
 public:
  virtual ~SharedBuffer() = default;
  virtual MutableBytes bytes() const = 0;
};

// GPU memory that the daemon's kernels read and write in place; see docs/gpu-memory.md. Operations
// take spans of it like any others, and the other shards of their stripe must be in device buffers
// of the same GPU or in shared buffers. The caller's GPU work on the shards must have finished
// before the operation starts, and its outputs are visible to all streams when it ends. It is
// invalidated like a SharedBuffer. Thread-safe.
class DeviceBuffer {
 public:
  virtual ~DeviceBuffer() = default;
  // A CUDA device pointer, which the host must not dereference.
  virtual MutableBytes bytes() const = 0;
  // Blocking copies, which also wait for all work in the GPU's primary context.
  virtual absl::Status CopyFromHost(size_t offset, Bytes source) = 0;
  virtual absl::Status CopyToHost(size_t offset, MutableBytes destination) const = 0;
};

// Encodes one stripe whose data shards arrive one at a time, in any order. Not thread-safe.
// Destroying it before Finish cancels the encode. If the daemon exits, it fails with UNAVAILABLE.
class ProgressiveEncoder {
 public:
  virtual ~ProgressiveEncoder() = default;
  // `bytes` may be reused on return. An error may be reported by a later call.
  virtual absl::Status Add(uint32_t index, Bytes bytes) = 0;
  // Like Add for each shard, but faster: it copies in parallel, or not at all from shared buffers.
  virtual absl::Status AddShards(std::span<const InputShard> shards);
  // INVALID_ARGUMENT if a shard is missing or was repeated.
  virtual absl::Status Finish(std::span<const MutableBytes> parity) = 0;
};

// Thread-safe. Shards may have any size that the code allows: the client splits them into
// tiles, keeps several in flight, and retries those that the daemon rejects as UNAVAILABLE. All
// shards of a stripe have the same size, and no output may overlap another shard. Outputs are valid
// only after OK. The status codes are those of parityd.proto.
//
// The Async forms return immediately and run `done` exactly once, either before they return or on a
// client thread, where it must not block. The lists are copied; the shard bytes must remain valid
// until `done` runs.
class Client {
 public:
  template <typename Result>
  using Callback = std::function<void(Result)>;

  // Connects and fetches the daemon's codes and limits. UNAVAILABLE if it is unreachable.
  static absl::StatusOr<std::unique_ptr<Client>> Connect(const ClientOptions& options = {});

  // Waits for the operations in flight.
  ~Client();

  absl::Status Encode(const Code& code, std::span<const Bytes> data,
                      std::span<const MutableBytes> parity, const CallOptions& options = {});
  void EncodeAsync(const Code& code, std::span<const Bytes> data,
                   std::span<const MutableBytes> parity, const CallOptions& options,
                   Callback<absl::Status> done);

  // Fills `wanted`, data or parity. FAILED_PRECONDITION if `given` does not determine them. Spare
  // shards in `given` are checked against the others, and an inconsistency is DATA_LOSS; without a
  // spare, a corrupt shard is not detected.
  absl::Status Reconstruct(const Code& code, std::span<const InputShard> given,
                           std::span<const OutputShard> wanted, const CallOptions& options = {});
  void ReconstructAsync(const Code& code, std::span<const InputShard> given,
                        std::span<const OutputShard> wanted, const CallOptions& options,
                        Callback<absl::Status> done);

  // Codes many stripes in few RPCs. The result has one status for each stripe. Evenly spaced
  // stripes with one erasure pattern are sent as a strided batch, unless `options` has a CRC
  // option.
  std::vector<absl::Status> EncodeBatch(const Code& code, std::span<const EncodeStripe> stripes,
                                        const CallOptions& options = {});
  void EncodeBatchAsync(const Code& code, std::span<const EncodeStripe> stripes,
                        const CallOptions& options, Callback<std::vector<absl::Status>> done);
  std::vector<absl::Status> ReconstructBatch(const Code& code,
                                             std::span<const ReconstructStripe> stripes,
                                             const CallOptions& options = {});
  void ReconstructBatchAsync(const Code& code, std::span<const ReconstructStripe> stripes,
                             const CallOptions& options, Callback<std::vector<absl::Status>> done);

  // Whether the shards are consistent. FAILED_PRECONDITION if none is spare.
  absl::StatusOr<bool> Verify(const Code& code, std::span<const InputShard> given,
                              const CallOptions& options = {});
  void VerifyAsync(const Code& code, std::span<const InputShard> given, const CallOptions& options,
                   Callback<absl::StatusOr<bool>> done);

  // Finds and corrects corrupt shards; DATA_LOSS if there are too many. MDS codes only.
  absl::StatusOr<Located> Locate(const Code& code, std::span<const InputShard> given,
                                 Spares spares = Spares::kKeepOneToConfirm,
                                 const CallOptions& options = {});
  void LocateAsync(const Code& code, std::span<const InputShard> given, Spares spares,
                   const CallOptions& options, Callback<absl::StatusOr<Located>> done);

  // Fills `parity_changes` with the bytes to XOR into each parity shard when data shards change
  // from `before` to `after`. If `before` is empty, `after` holds the XOR of the old and new bytes.
  absl::Status Update(const Code& code, std::span<const InputShard> before,
                      std::span<const InputShard> after,
                      std::span<const MutableBytes> parity_changes,
                      const CallOptions& options = {});
  void UpdateAsync(const Code& code, std::span<const InputShard> before,
                   std::span<const InputShard> after, std::span<const MutableBytes> parity_changes,
                   const CallOptions& options, Callback<absl::Status> done);

  // The operations above on a strided batch, with no overhead for each shard. An error applies to
  // the whole batch. There are no per-shard CRCs, so `options.input_crcs` and `options.crcs` are
  // INVALID_ARGUMENT, and the daemon always verifies shared buffers itself.
  absl::Status EncodeStrided(const Code& code, const StridedBatch& batch,
                             const CallOptions& options = {});
  void EncodeStridedAsync(const Code& code, const StridedBatch& batch, const CallOptions& options,
                          Callback<absl::Status> done);
  absl::Status ReconstructStrided(const Code& code, const StridedBatch& batch,
                                  const CallOptions& options = {});
  void ReconstructStridedAsync(const Code& code, const StridedBatch& batch,
                               const CallOptions& options, Callback<absl::Status> done);
  absl::Status UpdateStrided(const Code& code, const StridedBatch& batch,
                             const CallOptions& options = {});
  void UpdateStridedAsync(const Code& code, const StridedBatch& batch, const CallOptions& options,
                          Callback<absl::Status> done);
  // Whether each stripe is consistent.
  absl::StatusOr<std::vector<bool>> VerifyStrided(const Code& code, const StridedBatch& batch,
                                                  const CallOptions& options = {});
  void VerifyStridedAsync(const Code& code, const StridedBatch& batch, const CallOptions& options,
                          Callback<absl::StatusOr<std::vector<bool>>> done);

  // The timeout covers the encoder's lifetime. Destroy the encoder before the client.
  absl::StatusOr<std::unique_ptr<ProgressiveEncoder>> StartProgressiveEncode(
      const Code& code, uint64_t shard_bytes, const CallOptions& options = {});

  // Which of `available`, listed cheapest first, to read in order to reconstruct `wanted`.
  absl::StatusOr<std::vector<uint32_t>> ChooseShards(const Code& code,
                                                     std::span<const uint32_t> available,
                                                     std::span<const uint32_t> wanted,
                                                     const CallOptions& options = {});

  // OK if the daemon supports the code with these parameters.
  absl::Status CheckCode(const Code& code, const CallOptions& options = {});

  // Zero-filled. FAILED_PRECONDITION unless the address is a Unix socket; UNAVAILABLE or
  // RESOURCE_EXHAUSTED if the daemon's memory budget is exhausted. Allocation is slow: reuse
  // buffers.
  absl::StatusOr<std::unique_ptr<SharedBuffer>> AllocateShared(size_t bytes);

  // Zero-filled memory on the GPU with this CUDA ordinal. FAILED_PRECONDITION, naming the cause,
  // unless the address is a Unix socket, CUDA's driver is installed and the daemon uses that GPU.
  absl::StatusOr<std::unique_ptr<DeviceBuffer>> AllocateDeviceBuffer(size_t bytes, int gpu = 0);
  // The same for the caller's own memory: one whole mapped allocation from cuMemCreate, with the
  // handle type CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR. Its last 16 bytes change during this
  // call. It must stay mapped until the buffer is destroyed.
  absl::StatusOr<std::unique_ptr<DeviceBuffer>> RegisterDeviceBuffer(MutableBytes allocation);

  // Sends an empty coding RPC, to measure latency. It is not retried.
  void PingAsync(const CallOptions& options, Callback<absl::Status> done);

  // ClientOptions::address, or the default address that Connect selected.
  const std::string& address() const;
  // As fetched by Connect.
  const v1::ListCodesResponse& codes() const;
  absl::StatusOr<v1::GetHealthResponse> GetHealth(const CallOptions& options = {});
  absl::StatusOr<v1::ListDevicesResponse> ListDevices(const CallOptions& options = {});
  absl::StatusOr<v1::GetStatsResponse> GetStats(const CallOptions& options = {});

 private:
  struct State;
  explicit Client(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace parityd
