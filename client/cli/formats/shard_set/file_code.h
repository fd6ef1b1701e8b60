// The codes that the file commands support.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "parityd/client.h"

namespace parityd::cli {

// A code and shape that the daemon accepts, with the code's properties.
struct FileCode {
  Code code;
  uint32_t shard_bytes_multiple = 0;
  bool mds = false;  // At this shape.
};

// The name is case-insensitive. INVALID_ARGUMENT if the code or the shape is unsupported.
absl::StatusOr<FileCode> LookUpCode(Client& client, Code code);

// The multiple to which the payload of a shard file with a trailer is padded.
uint32_t GetPayloadMultiple(const FileCode& file_code);

// INVALID_ARGUMENT if some loss that leaves k shards exceeds the daemon's planning limit.
absl::Status CheckWithinPlanningLimit(const Code& code);

// Such as "leopard16 10+4".
std::string DescribeCode(const Code& code);
std::string DescribeCodes(const std::vector<Code>& codes);

}  // namespace parityd::cli
