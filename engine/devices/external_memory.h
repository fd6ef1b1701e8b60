#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "common/file_descriptor.h"

namespace parityd {

// A client's allocation in the memory of one device, which Device::ImportMemory makes usable.
//
// Its shards have addresses like any others, so that bounds, overlaps and strides need no second
// form. These lie in a reserved range of host addresses without access rights: only that device may
// be given them, and it converts them to offsets.
class ExternalMemory {
 public:
  // The most allocations that the shards of one job may lie in.
  static constexpr size_t kMaxPerJob = 16;

  static absl::StatusOr<std::shared_ptr<const ExternalMemory>> Create(FileDescriptor file,
                                                                      size_t bytes,
                                                                      std::string device_id);
  ExternalMemory(const ExternalMemory&) = delete;
  ~ExternalMemory();

  bool Contains(const uint8_t* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(addresses.data()) <
           addresses.size();
  }

  const FileDescriptor file;  // Kept, so that a new context can import it again.
  const std::span<uint8_t> addresses;
  const std::string device_id;

 private:
  ExternalMemory(FileDescriptor descriptor, std::span<uint8_t> reserved, std::string id);
};

// Confirms that an import is the client's memory: its last bytes must be `from_client`, and are
// then replaced with `to_client`, which has the same size.
struct NonceExchange {
  std::string from_client;
  std::string to_client;
};

}  // namespace parityd
