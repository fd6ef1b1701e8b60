#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "engine/field/matrix.h"

namespace parityd {

// The parameters that determine a stripe's parity. Not validated; see CheckCode.
struct CodeSpec {
  bool operator==(const CodeSpec&) const = default;
  uint32_t shard_count() const { return k + m; }

  std::string name;
  uint32_t k = 0;
  uint32_t m = 0;
  std::vector<uint32_t> exponents;
  std::vector<uint32_t> matrix;
};

// A family of codes. To add one, define it in a new file and add it to kCodes in code.cc.
struct CodeFamily {
  // The CodeSpec field that the family uses in addition to k and m.
  enum class Parameter { kNone, kExponents, kMatrix };

  const char* name;
  const char* compatible_library;  // The library that produces the same parity.
  const Field& (*field)();
  uint32_t shard_bytes_multiple;
  bool is_mds;
  const char* limits;  // Describes the valid values of k and m.
  bool (*is_valid_shape)(uint64_t k, uint64_t m);
  Matrix (*make_generator)(const CodeSpec& spec);  // m x k: parity = generator * data.
  Parameter parameter = Parameter::kNone;
  // For a code that is MDS only at some shapes: returns the same family with is_mds set, or null.
  const CodeFamily* (*find_mds_family)(uint64_t k, uint64_t m) = nullptr;
};

extern const CodeFamily kLeopard16, kRsSimd16, kPar2, kJerasureRsVan16, kIsalCauchy8, kBackblaze8,
    kLiberasurecodeRsVand16, kJerasureRsVan8, kIsalVandermonde8, kLeopard8, kPolkadot16, kJam16,
    kMatrix16, kMatrix8;

std::span<const CodeFamily* const> GetAllCodes();

// Validates `spec` and returns its family, whose is_mds applies to that shape, or INVALID_ARGUMENT.
// The name is case-insensitive.
absl::StatusOr<const CodeFamily*> CheckCode(const CodeSpec& spec);

// Requires count >= k, except for a caller's matrix, which may repair from fewer shards.
absl::Status CheckShardCount(const CodeFamily& family, const CodeSpec& spec, size_t count);

absl::Status CheckShardBytes(const CodeFamily& family, uint64_t shard_bytes);

}  // namespace parityd
