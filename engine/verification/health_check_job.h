#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "engine/devices/device.h"
#include "engine/planning/check_equations.h"

namespace parityd {

// A small encode of random bytes, in its own memory, that tests whether a device still works.
struct HealthCheckJob {
  HealthCheckJob(const char* code_name, size_t bytes);
  HealthCheckJob(const HealthCheckJob&) = delete;
  HealthCheckJob& operator=(const HealthCheckJob&) = delete;

  VerifiablePlan shard_plan;
  size_t shard_bytes;
  std::vector<uint8_t> memory;
  std::vector<uint8_t*> inputs;
  std::vector<uint8_t*> outputs;
};

// Runs a verified encode in every field, with one stripe and with two. This tests the digest and
// checksum kernels, which the known-answer test does not.
absl::Status RunHealthChecks(Device& device);

}  // namespace parityd
