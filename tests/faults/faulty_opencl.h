// A library that intercepts calls to the OpenCL loader and injects faults. Only tests link or
// preload it.
//
// Each word in the file $PARITYD_FAULTS enables one behavior:
//   gpu       every device reports the type GPU
//   discrete  every device reports that it has no unified memory
//   amd       every device reports AMD's vendor ID, and c1:02.3 as its CL_DEVICE_TOPOLOGY_AMD
//   intel     every device reports Intel's vendor ID
//   nine      the first platform is listed nine times
//   small     every device reports an allocation limit of 128 MiB, and rejects larger buffers
//   error     every command, and every new context, fails
//   hang      those calls never return
//   crash     kernels read through a null pointer, which only a GPU survives
//   import    every device has the UUID of fake_gpu.h, and imports memfds as external memory
//   full      such imports fail
//   snapshot  the exporter does not see writes to such imports
//
// An invalidating map always overwrites the first mapped page, as the specification allows.
#pragma once

#include <cstddef>

namespace parityd::testing {

enum class OpenClFault {
  kNone,
  kFlipUpload,
  kFlipDownload,
  kFlipOnDevice,
  kDropLaunch,
  kDropTransfer,
  kSwapHalves,  // Of a transfer.
  kRejectCommand,
  kFailCommand,
  kHangKernel,
  kHangCall,                 // A launch that does not return.
  kHangDownload,             // One that writes a job's outputs.
  kSwapShardOffsets,         // The first two entries of a pass's first shard table.
  kDropTableUpload,          // The transfer with a pass's shard tables and tasks.
  kFlipEveryOutputDownload,  // Stays pending until another fault replaces it.
};

// Whether $PARITYD_FAULTS has `word`.
bool IsEnabled(const char* word);

// The fault occurs once, after `skip_count` calls to which it applies.
void InjectFault(OpenClFault fault, int skip_count = 0);
bool IsFaultPending();
void ReleaseHungCalls();

// The number of buffers created so far with CL_MEM_USE_HOST_PTR.
size_t GetHostPointerBufferCount();

}  // namespace parityd::testing
