// SHA-256, through OpenSSL.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>

#include "parityd/client.h"

struct evp_md_ctx_st;

namespace parityd::cli {

using Digest = std::array<uint8_t, 32>;

class Sha256 {
 public:
  static Digest Compute(Bytes bytes) { return Sha256().Update(bytes).Finish(); }

  Sha256();
  Sha256& Update(Bytes bytes);
  Digest Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

std::string FormatHex(Bytes bytes);

}  // namespace parityd::cli
