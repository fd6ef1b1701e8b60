#include "common/rpc/address.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace parityd {

std::optional<std::string> GetUnixSocketPath(const std::string& address) {
  for (const std::string_view scheme : {"unix://", "unix:"}) {
    if (address.starts_with(scheme)) return address.substr(scheme.size());
  }
  return std::nullopt;
}

std::string MakeGrpcTarget(const std::string& address) {
  const std::optional<std::string> path = GetUnixSocketPath(address);
  return path ? "unix:" + absl::StrReplaceAll(*path, {{"%", "%25"}, {"?", "%3F"}, {"#", "%23"}})
              : address;
}

std::vector<std::string> SplitAddresses(const std::string& list) {
  std::vector<std::string> addresses = {list};
  if (!GetUnixSocketPath(list)) addresses = absl::StrSplit(list, ',');
  for (std::string& address : addresses) absl::StripAsciiWhitespace(&address);
  return addresses;
}

}  // namespace parityd
