// The footer of a shard file, which identifies its set and index.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/cli/formats/shard_set/layout.h"
#include "client/cli/io/sha256.h"

namespace parityd::cli {

struct Footer {
  Layout layout;
  Digest content_hash = {};
  uint32_t index = 0;

  bool operator==(const Footer&) const = default;
};

inline constexpr std::array<char, 8> kFooterMagic = {'P', 'R', 'T', 'Y', 'S', 'H', 'R', 'D'};
using FooterBytes = std::array<uint8_t, kFooterBytes>;

// In hexadecimal. Identifies the content, code and shape.
std::string ComputeSetId(const Layout& layout, const Digest& content_hash);

// INVALID_ARGUMENT if the format cannot describe the layout.
absl::Status CheckLayout(const Layout& layout);
absl::Status CheckShardCounts(uint32_t data_shards, uint32_t parity_shards);

// The layout must have passed CheckLayout.
FooterBytes SerializeFooter(const Footer& footer);

// Accepts arbitrary bytes. Errors:
//   NOT_FOUND      The magic is absent.
//   DATA_LOSS      The footer is damaged.
//   UNIMPLEMENTED  The footer is intact and has another version.
absl::StatusOr<Footer> ParseFooter(const FooterBytes& bytes);

// Like ParseFooter, but ignores the magic and corrects one flipped bit.
std::optional<Footer> RecoverFooter(FooterBytes bytes);

}  // namespace parityd::cli
