#pragma once

#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "common/rpc/region_socket.h"
#include "server/memory/regions.h"

namespace parityd {

// Imports the request's GPU memory on the device with its UUID, and replaces the client's nonce in
// it with `token`. Blocks for up to kImportTimeout.
absl::StatusOr<std::shared_ptr<const Region>> ImportDeviceBuffer(RegionRequest request,
                                                                 const std::string& token,
                                                                 std::span<Device* const> devices);

}  // namespace parityd
