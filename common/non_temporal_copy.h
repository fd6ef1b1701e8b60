#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "common/prefetch.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace parityd {

// memcpy with streaming stores, for one chunk of a large message. memcpy would treat the chunk as a
// small copy and load every destination cache line before overwriting it.
inline void CopyNonTemporal(uint8_t* destination, const uint8_t* source, size_t bytes) {
  size_t offset = 0;
#ifdef __SSE2__
  constexpr size_t kLine = kCacheLineBytes;
  if (bytes >= kPageBytes / 2) {
    offset = -reinterpret_cast<uintptr_t>(destination) % kLine;
    std::memcpy(destination, source, offset);
    for (; offset + kLine <= bytes; offset += kLine) {
      PrefetchAfter(source + offset);
      for (size_t i = offset; i < offset + kLine; i += sizeof(__m128i)) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(destination + i),
                         _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + i)));
      }
    }
    _mm_sfence();
  }
#endif
  std::memcpy(destination + offset, source + offset, bytes - offset);
}

}  // namespace parityd
