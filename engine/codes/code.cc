#include "engine/codes/code.h"

#include <algorithm>
#include <array>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/status_macros.h"

namespace parityd {
namespace {

constexpr std::array kCodes = {&kLeopard16,
                               &kRsSimd16,
                               &kPar2,
                               &kJerasureRsVan16,
                               &kIsalCauchy8,
                               &kBackblaze8,
                               &kLiberasurecodeRsVand16,
                               &kJerasureRsVan8,
                               &kIsalVandermonde8,
                               &kLeopard8,
                               &kPolkadot16,
                               &kJam16,
                               &kMatrix16,
                               &kMatrix8};

absl::Status MakeUnknownCodeError(const std::string& name) {
  constexpr size_t kMaxQuotedBytes = 40;
  return InvalidArgument(
      "unknown code \"%s\", expected one of %s", absl::CHexEscape(name.substr(0, kMaxQuotedBytes)),
      absl::StrJoin(kCodes, ", ", [](std::string* out, auto* code) { out->append(code->name); }));
}

absl::Status CheckExponents(const CodeFamily& family, const CodeSpec& spec) {
  if (spec.exponents.empty()) return absl::OkStatus();
  if (family.parameter != CodeFamily::Parameter::kExponents) {
    return InvalidArgument("code has %d exponents, expected no exponents for %s",
                           spec.exponents.size(), family.name);
  }
  if (spec.exponents.size() != spec.m) {
    return InvalidArgument("code has %d exponents, expected %d (one for each parity shard)",
                           spec.exponents.size(), spec.m);
  }
  std::vector<bool> seen(family.field().order());
  for (const uint32_t exponent : spec.exponents) {
    if (exponent >= seen.size()) {
      return InvalidArgument("exponent %d is out of range, expected less than %d", exponent,
                             seen.size());
    }
    if (seen[exponent])
      return InvalidArgument("exponent %d occurs twice, expected distinct exponents", exponent);
    seen[exponent] = true;
  }
  return absl::OkStatus();
}

absl::Status CheckMatrix(const CodeFamily& family, const CodeSpec& spec) {
  if (family.parameter != CodeFamily::Parameter::kMatrix) {
    return spec.matrix.empty()
               ? absl::OkStatus()
               : InvalidArgument("code has %d matrix entries, expected no matrix for %s",
                                 spec.matrix.size(), family.name);
  }
  if (spec.matrix.size() != size_t{spec.k} * spec.m) {
    return InvalidArgument("matrix has %d entries, expected %d rows of %d", spec.matrix.size(),
                           spec.m, spec.k);
  }
  const uint32_t max_entry = std::ranges::max(spec.matrix);
  if (max_entry > family.field().order()) {
    return InvalidArgument("matrix entry %d is out of range, expected at most %d for %s", max_entry,
                           family.field().order(), family.name);
  }
  return absl::OkStatus();
}

}  // namespace

std::span<const CodeFamily* const> GetAllCodes() { return kCodes; }

absl::StatusOr<const CodeFamily*> CheckCode(const CodeSpec& spec) {
  const auto* found = std::ranges::find_if(kCodes, [&](const CodeFamily* code) {
    return absl::EqualsIgnoreCase(code->name, spec.name);
  });
  if (found == kCodes.end()) return MakeUnknownCodeError(spec.name);
  const CodeFamily& family = **found;
  if (spec.k == 0 || spec.m == 0) {
    return InvalidArgument(
        "invalid shard counts %d+%d, expected at least 1 data shard and 1 parity shard", spec.k,
        spec.m);
  }
  if (!family.is_valid_shape(spec.k, spec.m)) {
    return InvalidArgument("invalid shard counts %d+%d for %s, expected %s", spec.k, spec.m,
                           family.name, family.limits);
  }
  RETURN_IF_ERROR(CheckExponents(family, spec));
  RETURN_IF_ERROR(CheckMatrix(family, spec));
  const CodeFamily* mds_family =
      family.find_mds_family != nullptr ? family.find_mds_family(spec.k, spec.m) : nullptr;
  return mds_family != nullptr ? mds_family : &family;
}

absl::Status CheckShardCount(const CodeFamily& family, const CodeSpec& spec, size_t count) {
  if (count >= spec.k || family.parameter == CodeFamily::Parameter::kMatrix)
    return absl::OkStatus();
  return InvalidArgument("got %d shards, expected at least %d for %s %d+%d", count, spec.k,
                         family.name, spec.k, spec.m);
}

absl::Status CheckShardBytes(const CodeFamily& family, uint64_t shard_bytes) {
  if (shard_bytes > 0 && shard_bytes % family.shard_bytes_multiple == 0) return absl::OkStatus();
  return InvalidArgument("shards have %d bytes, expected a positive multiple of %d for %s",
                         shard_bytes, family.shard_bytes_multiple, family.name);
}

}  // namespace parityd
