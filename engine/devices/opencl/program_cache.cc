#include "engine/devices/opencl/program_cache.h"

#include <unistd.h>
#include <xxhash.h>

#include <fstream>
#include <optional>
#include <sstream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace parityd {
namespace {

constexpr size_t kHashLength = 32;

std::string ComputeHash(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return absl::StrFormat("%016x%016x", hash.high64, hash.low64);
}

// A cache file holds the hash of a binary, then the binary.
std::optional<cl::Program> LoadProgram(const cl::Context& context,
                                       const std::filesystem::path& path,
                                       const std::string& options) {
  const std::string file = (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  if (file.size() <= kHashLength || !file.starts_with(ComputeHash(file.substr(kHashLength)))) {
    return std::nullopt;
  }
  try {
    cl::Program program(context, context.getInfo<CL_CONTEXT_DEVICES>(),
                        cl::Program::Binaries{{file.begin() + kHashLength, file.end()}});
    program.build(options.c_str());
    return program;
  } catch (const cl::Error&) {
    return std::nullopt;
  }
}

void SaveProgram(const cl::Program& program, const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  const std::string temporary_path = absl::StrFormat("%s.%d", path.string(), gettid());
  std::ofstream file(temporary_path);
  if (!file) return;
  const std::vector<unsigned char> bytes = program.getInfo<CL_PROGRAM_BINARIES>().at(0);
  const std::string binary(bytes.begin(), bytes.end());
  file << ComputeHash(binary) << binary;
  file.close();
  if (file) std::filesystem::rename(temporary_path, path, error);
  std::filesystem::remove(temporary_path, error);
}

}  // namespace

cl::Program BuildProgram(const cl::Context& context, const DeviceInfo& device,
                         const std::string& source, const std::string& options,
                         const std::filesystem::path& cache_directory) {
  const std::filesystem::path path =
      cache_directory /
      ComputeHash(absl::StrJoin({device.platform, device.name, device.opencl_version,
                                 device.driver_version, options, source},
                                "\n"));
  if (!cache_directory.empty()) {
    if (auto cached = LoadProgram(context, path, options)) return *cached;
  }
  cl::Program program(context, source);
  program.build(options.c_str());
  if (!cache_directory.empty()) SaveProgram(program, path);
  return program;
}

}  // namespace parityd
