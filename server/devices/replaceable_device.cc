#include "server/devices/replaceable_device.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <future>
#include <map>
#include <mutex>
#include <optional>
#include <queue>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"

namespace parityd {
namespace {

// An open device, and a thread that pins and unpins memory on it in FIFO order.
class DeviceInstance {
 public:
  explicit DeviceInstance(std::unique_ptr<Device> device) : device_(std::move(device)) {}

  Device& device() const { return *device_; }

  // Tiles in unpinned memory are only slower, so a failure is ignored.
  std::future<void> Pin(uint64_t pin_id, std::shared_ptr<uint8_t> memory, size_t bytes) {
    return Post([this, pin_id, pinned = std::move(memory), bytes]() mutable {
      pins_[pin_id] = device_->PinMemory(std::exchange(pinned, nullptr), bytes).value_or(nullptr);
      stalled = false;
    });
  }

  // Unpin ends the import. The future is broken if this instance is destroyed first.
  std::future<absl::Status> Import(uint64_t pin_id, std::shared_ptr<const ExternalMemory> memory,
                                   std::optional<NonceExchange> nonces) {
    std::packaged_task<absl::Status()> task(
        [this, pin_id, imported = std::move(memory),
         exchange = std::move(nonces)]() mutable -> absl::Status {
          ASSIGN_OR_RETURN(Device::Pin pin,
                           device_->ImportMemory(std::exchange(imported, nullptr), exchange));
          pins_[pin_id] = std::move(pin);
          return absl::OkStatus();
        });
    std::future<absl::Status> result = task.get_future();
    Post(std::move(task));
    return result;
  }

  void Unpin(uint64_t pin_id) {
    Post([this, pin_id] { pins_.erase(pin_id); });
  }

  std::atomic<bool> stalled = false;  // Set when a pin times out, until one completes.

 private:
  std::future<void> Post(std::move_only_function<void()> task) {
    const std::lock_guard lock(mutex_);
    task_available_.notify_one();
    return tasks_.emplace(std::move(task)).get_future();
  }

  void RunTasks(const std::stop_token& stop) {
    for (;;) {
      std::unique_lock lock(mutex_);
      if (!task_available_.wait(lock, stop, [&] { return !tasks_.empty(); })) return;
      std::packaged_task<void()> task = std::move(tasks_.front());
      tasks_.pop();
      lock.unlock();
      task();
    }
  }

  const std::unique_ptr<Device> device_;
  std::map<uint64_t, Device::Pin> pins_;
  std::mutex mutex_;
  std::condition_variable_any task_available_;
  std::queue<std::packaged_task<void()>> tasks_;
  std::jthread thread_{[this](const std::stop_token& stop) { RunTasks(stop); }};
};

// Shared with the pins, because a hung batch may keep a pin after the device is destroyed.
struct PinRegistry {
  std::mutex mutex;
  std::shared_ptr<DeviceInstance> current;  // Null after a failed Reopen.
  std::map<uint64_t, std::pair<std::shared_ptr<uint8_t>, size_t>> pinned;
  std::map<uint64_t, std::shared_ptr<const ExternalMemory>> imported;
  uint64_t last_pin_id = 0;
};

absl::Status WaitForImport(std::future<absl::Status> result, const std::string& device_name) {
  if (result.wait_for(kImportTimeout) != std::future_status::ready) {
    return absl::DeadlineExceededError(absl::StrCat(
        device_name, " did not import a device buffer in ", kImportTimeout.count(), " s"));
  }
  try {
    return result.get();
  } catch (const std::future_error&) {
    return absl::UnavailableError(device_name + " was closed during the import; retry");
  }
}

class ReplaceableDevice final : public Device {
 public:
  ReplaceableDevice(std::unique_ptr<Device> first, DeviceOpener open)
      : info_(first->info()),
        batching_hints_(first->batching_hints()),
        costs_(first->costs()),
        open_(std::move(open)) {
    registry_->current = std::make_shared<DeviceInstance>(std::move(first));
  }

  const DeviceInfo& info() const override { return info_; }
  BatchingHints batching_hints() const override { return batching_hints_; }
  CostModel costs() const override { return costs_; }

  absl::StatusOr<StageSeconds> RunBatch(std::span<Tile> batch, OutputWriteGuard& guard) override {
    std::unique_lock lock(registry_->mutex);
    const std::shared_ptr<DeviceInstance> instance = registry_->current;
    lock.unlock();
    if (!instance) return absl::UnavailableError(info_.name + " is closed");
    return instance->device().RunBatch(batch, guard);
  }

  absl::StatusOr<Pin> PinMemory(const std::shared_ptr<uint8_t>& memory, size_t bytes) override {
    std::unique_lock lock(registry_->mutex);
    const uint64_t pin_id = ++registry_->last_pin_id;
    registry_->pinned[pin_id] = {memory, bytes};
    if (registry_->current && !registry_->current->stalled) {
      const DeviceInstance* instance = registry_->current.get();
      const std::future<void> done = registry_->current->Pin(pin_id, memory, bytes);
      lock.unlock();
      const auto timeout = std::chrono::seconds(2) + std::chrono::nanoseconds(2 * bytes);
      done.wait_for(timeout);
      lock.lock();
      if (registry_->current.get() == instance &&
          done.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
        registry_->current->stalled = true;
      }
    }
    return MakePin(memory.get(), pin_id);
  }

  absl::StatusOr<Pin> ImportMemory(const std::shared_ptr<const ExternalMemory>& memory,
                                   const std::optional<NonceExchange>& nonces) override {
    std::unique_lock lock(registry_->mutex);
    if (!registry_->current)
      return absl::UnavailableError(info_.name + " is out of service; retry");
    const uint64_t pin_id = ++registry_->last_pin_id;
    registry_->imported[pin_id] = memory;
    std::future<absl::Status> result = registry_->current->Import(pin_id, memory, nonces);
    lock.unlock();
    Pin pin = MakePin(memory->addresses.data(), pin_id);
    RETURN_IF_ERROR(WaitForImport(std::move(result), info_.name));
    return pin;
  }

  absl::Status Reopen() override {
    constexpr size_t kMaxHungInstances = 3;  // Each holds a pool of device memory.
    std::unique_lock lock(registry_->mutex);
    std::shared_ptr<DeviceInstance> old = std::move(registry_->current);
    // A hung context must keep only the client memory that its own batches use.
    for (const auto& [pin_id, memory] : registry_->imported) {
      if (old) old->Unpin(pin_id);
    }
    lock.unlock();
    closed_.push_back(std::exchange(old, nullptr));
    std::erase_if(closed_, [](const auto& instance) { return instance.expired(); });
    if (closed_.size() >= kMaxHungInstances) {
      return absl::UnavailableError(
          absl::StrCat("driver calls are still hung in ", closed_.size(), " earlier contexts"));
    }
    ASSIGN_OR_RETURN(std::unique_ptr<Device> device, open_());
    lock.lock();
    registry_->current = std::make_shared<DeviceInstance>(std::move(device));
    for (const auto& [pin_id, memory] : registry_->pinned) {
      registry_->current->Pin(pin_id, memory.first, memory.second);
    }
    std::vector<std::future<absl::Status>> imports;
    for (const auto& [pin_id, memory] : registry_->imported) {
      imports.push_back(registry_->current->Import(pin_id, memory, std::nullopt));
    }
    lock.unlock();
    // Only the jobs in a buffer fail if its import does.
    for (std::future<absl::Status>& result : imports) {
      absl::Status status = WaitForImport(std::move(result), info_.name);
      if (absl::IsDeadlineExceeded(status)) return status;
    }
    return absl::OkStatus();
  }

 private:
  Pin MakePin(uint8_t* address, uint64_t pin_id) const {
    return {address, [registry = registry_, pin_id](void*) {
              std::unique_lock lock(registry->mutex);
              const auto unpinned = registry->pinned.extract(pin_id);
              const auto released = registry->imported.extract(pin_id);
              if (registry->current) registry->current->Unpin(pin_id);
              lock.unlock();  // Destroying `unpinned` may unmap the memory, which is slow.
            }};
  }

  const DeviceInfo info_;
  const BatchingHints batching_hints_;
  const CostModel costs_;
  const DeviceOpener open_;
  const std::shared_ptr<PinRegistry> registry_ = std::make_shared<PinRegistry>();
  std::vector<std::weak_ptr<DeviceInstance>> closed_;
};

}  // namespace

std::unique_ptr<Device> MakeReplaceableDevice(std::unique_ptr<Device> first, DeviceOpener open) {
  return std::make_unique<ReplaceableDevice>(std::move(first), std::move(open));
}

}  // namespace parityd
