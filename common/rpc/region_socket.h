// Both sides of the protocol that allocates a shared region or registers a device buffer
// (Limits.shared_memory_socket).
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/file_descriptor.h"

namespace parityd {

// `type` is SOCK_STREAM or SOCK_SEQPACKET.
absl::StatusOr<FileDescriptor> ConnectToUnixSocket(const std::string& path, int type);
// Applies `mode` before the socket accepts connections.
absl::StatusOr<FileDescriptor> ListenOnUnixSocket(const std::string& path, int type, mode_t mode);

// Maps all of `file` for reading and writing, and pre-faults its pages.
absl::StatusOr<std::shared_ptr<uint8_t>> MapShared(const FileDescriptor& file, size_t bytes);

struct RegionGrant {
  std::string token;
  FileDescriptor file;
};

// The size of a GPU's UUID, and of the nonces that confirm an import.
inline constexpr size_t kUuidBytes = 16;
inline constexpr size_t kNonceBytes = 16;

struct RegionRequest {
  bool is_import() const { return !uuid.empty(); }

  uint64_t bytes = 0;
  // These are set only to register a device buffer, whose grant has no file.
  std::string uuid;
  std::string nonce;
  FileDescriptor file;
};

// Client side. Blocks until the response arrives.
absl::StatusOr<RegionGrant> RequestRegion(const FileDescriptor& socket,
                                          const RegionRequest& request);
inline absl::StatusOr<RegionGrant> RequestRegion(const FileDescriptor& socket, uint64_t bytes) {
  return RequestRegion(socket, RegionRequest{bytes});
}

// Daemon side. Returns nullopt if the client disconnected or sent a malformed request.
std::optional<RegionRequest> ReceiveRegionRequest(const FileDescriptor& socket);
void SendRegion(const FileDescriptor& socket, const absl::StatusOr<RegionGrant>& grant);

}  // namespace parityd
