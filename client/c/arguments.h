// Converts C API arguments to C++ types. An invalid argument throws std::invalid_argument.
#pragma once

#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "parityd/client.h"
#include "parityd/parityd.h"

namespace parityd::c {

template <typename T>
T* CheckNotNull(T* pointer, const char* name) {
  if (pointer == nullptr) throw std::invalid_argument(std::string(name) + " is NULL");
  return pointer;
}

template <typename T>
std::span<T> ToSpan(T* first, size_t count, const char* name) {
  return {count == 0 ? first : CheckNotNull(first, name), count};
}

// The CallOptions of one call with `input_count` input shards. The destructor copies the call's
// CRCs to parityd_call_options::crcs.
class CallArguments {
 public:
  CallArguments(const parityd_call_options* options, size_t input_count);
  CallArguments(const CallArguments&) = delete;
  CallArguments& operator=(const CallArguments&) = delete;
  ~CallArguments();

  const CallOptions& options() const { return options_; }

 private:
  CallOptions options_;
  std::vector<uint32_t> crcs_;
  uint32_t* crc_destination_ = nullptr;
};

ClientOptions ToClientOptions(const parityd_client_options* options);
Code ToCode(const parityd_code* code);
std::vector<InputShard> ToInputs(const parityd_input* given, size_t count, size_t shard_bytes);
EncodeStripe ToStripe(const parityd_encode_stripe& stripe, const Code& code);
ReconstructStripe ToStripe(const parityd_reconstruct_stripe& stripe);

}  // namespace parityd::c
