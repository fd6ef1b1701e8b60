#pragma once

#include <cstddef>

// Null in a program without tcmalloc.
extern "C" [[gnu::weak]] void MallocExtension_ReleaseToSystem(size_t bytes);
extern "C" [[gnu::weak]] int MallocExtension_GetNumericProperty(const char* name, size_t* value);

namespace parityd {

// tcmalloc retains freed pages to avoid page faults. Releases them until the mapped heap is at most
// `max_bytes`.
inline void TrimHeap(size_t max_bytes) {
  if (MallocExtension_ReleaseToSystem == nullptr) return;
  size_t heap = 0;
  size_t unmapped = 0;
  MallocExtension_GetNumericProperty("generic.heap_size", &heap);
  MallocExtension_GetNumericProperty("tcmalloc.pageheap_unmapped_bytes", &unmapped);
  if (heap > unmapped + max_bytes) MallocExtension_ReleaseToSystem(heap - unmapped - max_bytes);
}

}  // namespace parityd
