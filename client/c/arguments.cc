#include "client/c/arguments.h"

#include <algorithm>
#include <climits>
#include <cstddef>
#include <cstring>
#include <type_traits>

#include "absl/strings/str_format.h"

namespace parityd::c {
namespace {

// The structs' sizes when they were first released, which stay the same as fields are added.
constexpr size_t kFirstClientOptionsBytes =
    offsetof(parityd_client_options, tls_server_name) + sizeof(const char*);
constexpr size_t kFirstCallOptionsBytes =
    offsetof(parityd_call_options, check_shared) + sizeof(uint32_t);

// Reads options from a caller built against any release. Fields that it lacks are zero.
template <typename Options>
Options ReadVersionedOptions(const Options* given, size_t min_bytes) {
  static_assert(std::has_unique_object_representations_v<Options>,
                "padding is uninitialized, and a later release would read it as a field");
  Options options{};
  if (given == nullptr) return options;
  if (given->size < min_bytes) {
    throw std::invalid_argument(absl::StrFormat(
        "options.size is %d; expected the struct's sizeof, at least %d", given->size, min_bytes));
  }
  const Bytes bytes(reinterpret_cast<const uint8_t*>(given), given->size);
  const size_t known = std::min(bytes.size(), sizeof(options));
  if (std::ranges::any_of(bytes.subspan(known), [](uint8_t byte) { return byte != 0; })) {
    throw std::invalid_argument("options sets a field that libparityd " PARITYD_VERSION
                                " does not support");
  }
  std::memcpy(&options, given, known);
  return options;
}

void AssignIfNotNull(std::string& option, const char* text) {
  if (text != nullptr) option = text;
}

}  // namespace

ClientOptions ToClientOptions(const parityd_client_options* options) {
  const auto given = ReadVersionedOptions(options, kFirstClientOptionsBytes);
  ClientOptions result;
  AssignIfNotNull(result.address, given.address);
  if (given.connections != 0) result.connections = std::min<uint32_t>(given.connections, INT_MAX);
  if (given.connect_timeout_ms != 0) {
    result.connect_timeout = absl::Milliseconds(given.connect_timeout_ms);
  }
  AssignIfNotNull(result.tls.ca_file, given.tls_ca_file);
  AssignIfNotNull(result.tls.cert_file, given.tls_cert_file);
  AssignIfNotNull(result.tls.key_file, given.tls_key_file);
  AssignIfNotNull(result.tls.server_name, given.tls_server_name);
  if (given.shared_pool_bytes != 0) {
    result.shared_pool_bytes = std::max<int64_t>(given.shared_pool_bytes, 0);
  }
  return result;
}

CallArguments::CallArguments(const parityd_call_options* options, size_t input_count) {
  const auto given = ReadVersionedOptions(options, kFirstCallOptionsBytes);
  if (given.priority != PARITYD_FOREGROUND && given.priority != PARITYD_BACKGROUND) {
    throw std::invalid_argument(absl::StrFormat(
        "priority is %d, expected PARITYD_FOREGROUND or PARITYD_BACKGROUND", given.priority));
  }
  if (given.timeout_ms != 0) {
    options_.timeout = absl::Milliseconds(std::min<uint64_t>(given.timeout_ms, INT64_MAX));
  }
  if (given.priority == PARITYD_BACKGROUND) options_.priority = Priority::kBackground;
  options_.check_shared = given.check_shared != 0;
  if (given.input_crcs != nullptr) options_.input_crcs = {given.input_crcs, input_count};
  crc_destination_ = given.crcs;
  if (given.crcs != nullptr) options_.crcs = &crcs_;
  options_.caller_verifies_outputs = given.caller_verifies_outputs != 0;
}

CallArguments::~CallArguments() { std::ranges::copy(crcs_, crc_destination_); }

Code ToCode(const parityd_code* code) {
  const auto& [name, k, m, exponents, matrix] = *CheckNotNull(code, "code");
  Code result{CheckNotNull(name, "code.name"), k, m};
  if (exponents != nullptr) result.exponents.assign(exponents, exponents + m);
  if (matrix != nullptr) result.matrix.assign(matrix, matrix + size_t{m} * k);
  return result;
}

std::vector<InputShard> ToInputs(const parityd_input* given, size_t count, size_t shard_bytes) {
  std::vector<InputShard> shards;
  shards.reserve(count);
  for (const auto& [index, bytes] : ToSpan(given, count, "given")) {
    shards.push_back({index, ToSpan(bytes, shard_bytes, "given[i].bytes")});
  }
  return shards;
}

EncodeStripe ToStripe(const parityd_encode_stripe& stripe, const Code& code) {
  EncodeStripe result;
  result.data.reserve(code.data_shards);
  for (const uint8_t* bytes : ToSpan(stripe.data, code.data_shards, "data")) {
    result.data.push_back(ToSpan(bytes, stripe.shard_bytes, "data[i]"));
  }
  result.parity.reserve(code.parity_shards);
  for (uint8_t* bytes : ToSpan(stripe.parity, code.parity_shards, "parity")) {
    result.parity.push_back(ToSpan(bytes, stripe.shard_bytes, "parity[i]"));
  }
  return result;
}

ReconstructStripe ToStripe(const parityd_reconstruct_stripe& stripe) {
  ReconstructStripe result{ToInputs(stripe.given, stripe.given_count, stripe.shard_bytes)};
  result.wanted.reserve(stripe.wanted_count);
  for (const auto& [index, bytes] : ToSpan(stripe.wanted, stripe.wanted_count, "wanted")) {
    result.wanted.push_back({index, ToSpan(bytes, stripe.shard_bytes, "wanted[i].bytes")});
  }
  return result;
}

}  // namespace parityd::c
