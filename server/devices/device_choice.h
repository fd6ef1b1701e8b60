#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/status_macros.h"
#include "engine/devices/opencl/discovery.h"

namespace parityd {

// The value of --devices: "auto" or "gpu", optionally with "cpu", or a list of device IDs.
class DeviceChoice {
 public:
  explicit DeviceChoice(const std::string& text) {
    for (const auto name : absl::StrSplit(text, ',')) {
      names_.insert(absl::AsciiStrToLower(absl::StripAsciiWhitespace(name)));
    }
    includes_cpu_ = names_.erase("cpu") > 0;
  }

  bool includes_cpu() const { return includes_cpu_; }
  bool selects_all_gpus() const { return IsKeyword("auto") || IsKeyword("gpu"); }
  bool allows_cpu_fallback() const { return IsKeyword("auto"); }
  bool Includes(const DeviceInfo& device) const {
    return names_.contains(device.id) || (selects_all_gpus() && device.is_gpu());
  }

  // INVALID_ARGUMENT if a device ID is not in `discovery`.
  absl::Status ValidateIds(const DiscoveryResult& discovery) const {
    std::vector<std::string> ids = {"cpu"};
    for (const FoundDevice& found : discovery.devices) ids.push_back(found.info.id);
    for (const std::string& name : names_) {
      if (selects_all_gpus() || std::ranges::contains(ids, name)) continue;
      return InvalidArgument(
          "--devices names \"%s\"; expected auto[,cpu], gpu[,cpu] or a list of these ids: %s", name,
          absl::StrJoin(ids, ", "));
    }
    return absl::OkStatus();
  }

 private:
  bool IsKeyword(const char* keyword) const {
    return names_.size() == 1 && names_.contains(keyword);
  }

  std::set<std::string> names_;  // All but "cpu".
  bool includes_cpu_ = false;
};

}  // namespace parityd
