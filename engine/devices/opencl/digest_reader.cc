#include "engine/devices/opencl/digest_reader.h"

#include <bit>

#include "common/arithmetic.h"

namespace parityd {

const DigestReader::CrcConversion& DigestReader::GetConversion(size_t range_bytes) {
  constexpr size_t kMaxCachedSizes = 256;
  if (const auto cached = conversions_.find(range_bytes); cached != conversions_.end()) {
    return cached->second;
  }
  if (conversions_.size() == kMaxCachedSizes) conversions_.clear();
  const auto bytes = static_cast<int64_t>(range_bytes);
  const auto padded_bytes = static_cast<int64_t>(RoundUp(range_bytes, kernel::kSegmentBytes));
  const CrcConversion conversion{CrcShift(bytes - padded_bytes), ~CrcShift(bytes)(~0U)};
  return conversions_.emplace(range_bytes, conversion).first->second;
}

bool DigestReader::Read(const DigestResults& results, DigestReport& report) {
  uint32_t nonce = results.nonce;
  report.fingerprints.reserve(results.digests.size());
  for (const kernel::Digest& digest : results.digests) {
    if (digest.checksum.nonce != nonce++) return false;
    report.fingerprints.push_back(std::bit_cast<Fingerprint>(digest.fingerprint));
  }
  // The kernels keep big-endian symbols as they are stored; the field's tables account for that.
  if (report.tile != nullptr && report.tile->plan->field->layout() == Layout::kBigEndianPairs) {
    for (Fingerprint& fingerprint : report.fingerprints) {
      for (uint16_t& symbol : fingerprint) symbol = std::byteswap(symbol);
    }
  }
  for (const kernel::Checksum& checksum : results.checksums) {
    if (checksum.nonce != nonce++) return false;
  }

  static const CrcShift shift_past_segment(kernel::kSegmentBytes);
  report.crcs.reserve(report.ranges.size());
  const CrcConversion* conversion = nullptr;
  size_t previous_bytes = 0;
  for (size_t segment = 0; const HostRange& range : report.ranges) {
    uint32_t crc = 0;
    for (size_t done = 0; done < range.bytes(); done += kernel::kSegmentBytes, ++segment) {
      crc = shift_past_segment(crc) ^
            (results.checksums.empty() ? results.digests[segment].checksum.crc
                                       : results.checksums[segment].crc);
    }
    if (conversion == nullptr || range.bytes() != previous_bytes) {
      previous_bytes = range.bytes();
      conversion = &GetConversion(range.bytes());
    }
    report.crcs.push_back(conversion->remove_padding(crc) ^ conversion->crc_of_zeros);
  }
  return true;
}

}  // namespace parityd
