// libFuzzer's entry points. A target first writes its seeds into the directory
// $PARITYD_FUZZ_CORPUS.
#include <cstdint>
#include <filesystem>
#include <fstream>

#include "tests/fuzz/fuzzing.h"

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* corpus = std::getenv("PARITYD_FUZZ_CORPUS");
  if (corpus == nullptr) return 0;
  for (int number = 0; const std::string& seed : parityd::fuzzing::MakeSeeds()) {
    std::ofstream(std::filesystem::path(corpus) / ("seed-" + std::to_string(number++))) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  parityd::fuzzing::RunInput({reinterpret_cast<const char*>(data), size});
  return 0;
}
