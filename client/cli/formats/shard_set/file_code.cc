#include "client/cli/formats/shard_set/file_code.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/formats/shard_set/footer.h"
#include "client/cli/output.h"
#include "common/arithmetic.h"
#include "common/isal_vandermonde.h"
#include "common/status_macros.h"
#include "parityd/v1/parityd.pb.h"

namespace parityd::cli {
namespace {

bool RequiresMatrix(const std::string& name) { return name == "matrix16" || name == "matrix8"; }

// The daemon solves for `lost_count` data shards from the run of `lost_count` exponents with the
// fewest gaps. The worst loss leaves `lost_count` parity shards, in equal clusters `lost_count`
// exponents apart, so that every run contains only one cluster.
uint64_t ComputeMaxGapCount(uint64_t lost_count, uint64_t parity_shards) {
  const uint64_t full_runs = parity_shards / lost_count;
  const uint64_t remainder = parity_shards % lost_count;
  const uint64_t cluster_size =
      std::max(DivideUp(lost_count, full_runs + 1), DivideUp(lost_count - remainder, full_runs));
  return lost_count - cluster_size;
}

}  // namespace

absl::StatusOr<FileCode> LookUpCode(Client& client, Code code) {
  absl::AsciiStrToLower(&code.name);
  if (RequiresMatrix(code.name)) {
    return InvalidArgument("code %s requires a matrix and is available only through the API",
                           code.name);
  }
  std::vector<std::string> supported_names;
  for (const v1::CodeInfo& info : client.codes().codes()) {
    if (info.name() == code.name) {
      RETURN_IF_ERROR(client.CheckCode(code));
      RETURN_IF_ERROR(CheckLayout({code.name, code.data_shards, code.parity_shards,
                                   /*file_bytes=*/0, info.shard_bytes_multiple()}));
      const bool mds = info.mds() || (code.name == kIsalVandermondeName &&
                                      IsIsalVandermondeMds(code.data_shards, code.parity_shards));
      return FileCode{std::move(code), info.shard_bytes_multiple(), mds};
    }
    if (!RequiresMatrix(info.name())) supported_names.push_back(info.name());
  }
  return InvalidArgument("unknown code %s; expected one of %s", Quote(code.name),
                         absl::StrJoin(supported_names, ", "));
}

uint32_t GetPayloadMultiple(const FileCode& file_code) {
  // The format fixes this, because the shard size is part of the set id.
  return file_code.code.name == "jerasure-rs-van16" ? 8 : file_code.shard_bytes_multiple;
}

absl::Status CheckWithinPlanningLimit(const Code& code) {
  constexpr uint64_t kMaxGapsTimesLost = uint64_t{1} << 26;  // See docs/limits.md.
  if (code.name != "par2") return absl::OkStatus();
  for (uint64_t lost = 1; lost <= std::min(code.data_shards, code.parity_shards); ++lost) {
    const uint64_t gap_count = ComputeMaxGapCount(lost, code.parity_shards);
    if (lost * gap_count > kMaxGapsTimesLost) {
      return InvalidArgument(
          "%s cannot decode every loss: %d lost data shards x %d parity gaps exceeds the "
          "planning limit of %d; use --code=leopard16 or fewer shards",
          DescribeCode(code), lost, gap_count, kMaxGapsTimesLost);
    }
  }
  return absl::OkStatus();
}

std::string DescribeCode(const Code& code) {
  return absl::StrFormat("%s %d+%d", code.name, code.data_shards, code.parity_shards);
}

std::string DescribeCodes(const std::vector<Code>& codes) {
  return absl::StrJoin(codes, ", ",
                       [](std::string* out, const Code& code) { *out += DescribeCode(code); });
}

}  // namespace parityd::cli
