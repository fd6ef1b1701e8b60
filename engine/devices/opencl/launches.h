#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace parityd {

// In the order in which they run within a phase.
enum class KernelKind {
  kGather,
  kExpand,
  kPortableMultiply,
  kTensorMultiply,
  kTransform,
  kScatter,
  kChecksum,  // Before kDigest, so that outputs corrupted between the two fail the equations.
  kDigest
};
inline constexpr size_t kKernelKindCount = 8;

// The tasks of one kernel launch.
struct Launch {
  KernelKind kind = KernelKind::kGather;
  uint32_t group_count = 0;
  uint32_t task_count = 0;
  uint32_t tasks_offset = 0;
  std::vector<uint8_t> tasks;
};

// Sorts tasks into launches. A task runs after those of earlier phases, so all the tiles of a batch
// share each launch, regardless of their plans.
class LaunchList {
 public:
  template <typename Task>
  void Add(size_t phase, KernelKind kind, Task task, size_t group_count) {
    if (phases_.size() <= phase) phases_.resize(phase + 1);
    Launch& launch = phases_[phase][static_cast<size_t>(kind)];
    launch.kind = kind;
    task.first_group = launch.group_count;
    launch.group_count += group_count;
    ++launch.task_count;
    const auto* bytes = reinterpret_cast<const uint8_t*>(&task);
    launch.tasks.insert(launch.tasks.end(), bytes, bytes + sizeof(task));
    ++task_count_;
  }

  size_t task_count() const { return task_count_; }

  // Empties the list.
  std::vector<Launch> TakeLaunches() {
    std::vector<Launch> launches;
    for (auto& phase : phases_) {
      for (Launch& launch : phase) {
        if (launch.task_count > 0) launches.push_back(std::move(launch));
      }
    }
    *this = {};
    return launches;
  }

 private:
  std::vector<std::array<Launch, kKernelKindCount>> phases_;
  size_t task_count_ = 0;
};

}  // namespace parityd
