#include "server/memory/regions.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/random.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/arithmetic.h"
#include "common/rpc/region_socket.h"
#include "common/status_macros.h"
#include "server/memory/device_buffers.h"

namespace parityd {
namespace {

constexpr size_t kTokenBytes = kNonceBytes;  // A device buffer's token is the daemon's nonce.
constexpr size_t kMaxRegions = 4096;

}  // namespace

absl::StatusOr<uint8_t*> Region::GetAddress(uint64_t offset, uint64_t bytes) const {
  if (offset > size || bytes > size - offset) {
    return InvalidArgument("%d bytes at offset %d do not fit in a shared region of %d bytes", bytes,
                           offset, size);
  }
  return memory.bytes.data() + offset;
}

RegionRegistry::RegionRegistry(std::vector<FileDescriptor> listeners, std::vector<Device*> devices,
                               MemoryBudget& budget, WorkspacePool& workspaces)
    : listeners_(std::move(listeners)),
      devices_(std::move(devices)),
      budget_(budget),
      workspaces_(workspaces),
      stop_(eventfd(0, EFD_CLOEXEC)),
      file_watcher_(inotify_init1(IN_CLOEXEC | IN_NONBLOCK)),
      thread_([this] { RunPollLoop(); }) {}

RegionRegistry::~RegionRegistry() { eventfd_write(stop_.get(), 1); }

absl::StatusOr<std::shared_ptr<const Region>> RegionRegistry::Find(const std::string& token) const {
  const std::lock_guard lock(mutex_);
  const auto found = by_token_.find(token);
  if (found == by_token_.end() || found->second == nullptr) {
    return absl::NotFoundError("unknown shared region; it was freed, or the daemon restarted");
  }
  return found->second;
}

void RegionRegistry::RetireRegions(const ShardLayout& outputs) {
  for (const ShardBuffer& buffer : outputs.buffers) {
    if (buffer.location == ShardBuffer::Location::kPrivate) continue;
    RemoveRegion(static_cast<const Region*>(buffer.owner.get())->token);
  }
}

size_t RegionRegistry::GetRegionCount() const {
  const std::lock_guard lock(mutex_);
  return by_token_.size();
}

void RegionRegistry::RunPollLoop() {
  std::vector<Connection> connections;
  for (;;) {
    std::vector<pollfd> poll_entries;
    poll_entries.reserve(connections.size() + listeners_.size() + 2);
    for (const Connection& connection : connections)
      poll_entries.push_back({connection.socket.get(), POLLIN});
    for (const FileDescriptor& listener : listeners_)
      poll_entries.push_back({listener.get(), POLLIN});
    poll_entries.push_back({file_watcher_.get(), POLLIN});
    poll_entries.push_back({stop_.get(), POLLIN});
    if (poll(poll_entries.data(), poll_entries.size(), -1) < 0) continue;
    if (poll_entries.back().revents != 0) return;

    ReleaseDeletedRegions();
    // The oldest first, so that a region is freed before a newer request needs its memory.
    size_t next = 0;
    std::vector<Connection> remaining;
    for (Connection& connection : connections) {
      if (poll_entries[next++].revents == 0 || HandleRequest(connection))
        remaining.push_back(std::move(connection));
    }
    connections = std::move(remaining);
    for (const FileDescriptor& listener : listeners_) {
      if (poll_entries[next++].revents == 0) continue;
      FileDescriptor socket(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
      if (socket.get() < 0) {
        absl::SleepFor(absl::Milliseconds(10));  // Avoids spinning when out of descriptors.
        continue;
      }
      // Connections without a request must not take every descriptor, so the oldest is closed.
      if (connections.size() >= 2 * kMaxRegions) {
        const auto unused = std::ranges::find(connections, "", &Connection::token);
        if (unused != connections.end()) connections.erase(unused);
      }
      connections.push_back({std::move(socket)});
    }
  }
}

// Returns whether to keep the connection. Anything after the one request ends it.
bool RegionRegistry::HandleRequest(Connection& connection) {
  if (!connection.token.empty()) {
    RemoveRegion(connection.token);
    return false;
  }
  std::optional<RegionRequest> request = ReceiveRegionRequest(connection.socket);
  if (!request) return false;
  if (request->is_import()) {
    const absl::StatusOr<std::string> token = StartImport(*std::move(request), connection.socket);
    if (token.ok()) {
      connection.token = *token;
    } else {
      SendRegion(connection.socket, token.status());
    }
    return token.ok();
  }
  const absl::StatusOr<RegionGrant> grant = CreateRegion(request->bytes);
  SendRegion(connection.socket, grant);
  if (grant.ok()) connection.token = grant->token;
  return grant.ok();
}

absl::StatusOr<std::string> RegionRegistry::CreateToken() {
  ReleaseDeletedRegions();
  if (std::max(GetRegionCount(), reservations_by_watch_.size()) >= kMaxRegions) {
    return absl::UnavailableError(
        absl::StrFormat("the daemon has reached its limit of %d shared regions", kMaxRegions));
  }
  std::string token(kTokenBytes, 0);
  if (getentropy(token.data(), kTokenBytes) != 0) return absl::ErrnoToStatus(errno, "getentropy");
  return token;
}

// A driver may be slow, which must not delay other clients' regions.
absl::StatusOr<std::string> RegionRegistry::StartImport(RegionRequest request,
                                                        const FileDescriptor& socket) {
  ASSIGN_OR_RETURN(std::string token, CreateToken());
  FileDescriptor reply_socket(fcntl(socket.get(), F_DUPFD_CLOEXEC, 0));
  if (reply_socket.get() < 0) return absl::ErrnoToStatus(errno, "cannot duplicate a socket");
  const std::lock_guard lock(mutex_);
  by_token_[token] = nullptr;
  import_thread_.Submit(
      {}, [this, token, pending = std::move(request), reply = std::move(reply_socket)]() mutable {
        // The entry is removed if the client disconnects.
        std::unique_lock entry_lock(mutex_);
        if (!by_token_.contains(token)) return;
        entry_lock.unlock();
        const auto region = ImportDeviceBuffer(std::move(pending), token, devices_);
        if (!region.ok()) {
          RemoveRegion(token);
          SendRegion(reply, region.status());
          shutdown(reply.get(), SHUT_RDWR);
          return;
        }
        entry_lock.lock();
        if (const auto entry = by_token_.find(token); entry != by_token_.end())
          entry->second = *region;
        entry_lock.unlock();
        SendRegion(reply, RegionGrant{token});
      });
  return token;
}

absl::StatusOr<RegionGrant> RegionRegistry::CreateRegion(uint64_t bytes) {
  if (bytes == 0) return InvalidArgument("shared region size is 0; expected at least 1 byte");
  RegionGrant grant;
  ASSIGN_OR_RETURN(grant.token, CreateToken());
  auto region = std::make_shared<Region>(Region{bytes});
  workspaces_.ReclaimFor(bytes);
  ASSIGN_OR_RETURN(region->reservation, budget_.ReservePinned(bytes, "a shared region"));
  const size_t page = sysconf(_SC_PAGESIZE);
  ASSIGN_OR_RETURN(region->memory,
                   PinnedMemory::CreateShared(RoundUp(bytes, page), devices_, grant.file));
  // If the kernel refuses a watch, the region counts only while the daemon holds it.
  const int watch =
      inotify_add_watch(file_watcher_.get(),
                        absl::StrCat("/proc/self/fd/", grant.file.get()).c_str(), IN_DELETE_SELF);
  if (watch >= 0) reservations_by_watch_[watch] = region->reservation;
  region->token = grant.token;
  const std::lock_guard lock(mutex_);
  by_token_[grant.token] = std::move(region);
  return grant;
}

// A memfd is deleted when its last mapping and descriptor are released, in any process.
void RegionRegistry::ReleaseDeletedRegions() {
  inotify_event event{};
  while (read(file_watcher_.get(), &event, sizeof(event)) == sizeof(event)) {
    reservations_by_watch_.erase(event.wd);
  }
}

void RegionRegistry::RemoveRegion(const std::string& token) {
  std::unique_lock lock(mutex_);
  const auto removed = by_token_.extract(token);
  lock.unlock();  // Unpinning is slow.
}

}  // namespace parityd
