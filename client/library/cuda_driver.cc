#include "client/library/cuda_driver.h"

#include <dlfcn.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace parityd::internal::cuda {

void* FindSymbol(void* library, const char* name, absl::Status& status) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) {
    status.Update(absl::FailedPreconditionError(
        absl::StrCat("libcuda.so.1 lacks ", name, "; expected CUDA 11.4 or later")));
  }
  return symbol;
}

absl::Status ConvertResult(void* library, const char* function_name, Result result) {
  if (result == 0) return absl::OkStatus();
  const auto get_name =
      reinterpret_cast<Result (*)(Result, const char**)>(dlsym(library, "cuGetErrorName"));
  const char* name = nullptr;
  if (get_name == nullptr || get_name(result, &name) != 0) name = "unknown error";
  return {result == kOutOfMemory ? absl::StatusCode::kResourceExhausted
                                 : absl::StatusCode::kFailedPrecondition,
          absl::StrFormat("%s failed: %s (%d)", function_name, name, result)};
}

absl::StatusOr<const Driver*> Driver::Load() {
  // Never destroyed, because a buffer may be freed during exit.
  static const auto& loaded =
      *new absl::StatusOr<const Driver*>([]() -> absl::StatusOr<const Driver*> {
        void* handle = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
        if (handle == nullptr) return absl::FailedPreconditionError(dlerror());
        static auto& driver = *new Driver{handle};
        if (driver.status.ok()) driver.status = driver.initialize(0);
        if (!driver.status.ok()) return driver.status;
        return &driver;
      }());
  if (loaded.ok()) return loaded;
  return absl::FailedPreconditionError(absl::StrCat(
      "device buffers require an NVIDIA GPU and its CUDA driver: ", loaded.status().message()));
}

}  // namespace parityd::internal::cuda
