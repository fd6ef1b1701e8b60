#include "server/transport/acceptor.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <utility>

namespace parityd {
namespace {

ino_t GetSocketInode(int descriptor) {
  struct stat file{};
  return fstat(descriptor, &file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
}

}  // namespace

Acceptor::Acceptor(std::vector<Listener> listeners, std::vector<ConnectionLimit> limits,
                   MemoryBudget& budget)
    : listeners_(std::move(listeners)),
      tables_(limits.size()),
      budget_(budget),
      stop_(eventfd(0, EFD_CLOEXEC)) {
  for (size_t i = 0; i < limits.size(); ++i) tables_[i].limit = std::move(limits[i]);
  thread_ = std::jthread([this] { RunAcceptLoop(); });
}

Acceptor::~Acceptor() { eventfd_write(stop_.get(), 1); }

void Acceptor::RunAcceptLoop() {
  constexpr int kScanIntervalMs = 500;
  std::vector<pollfd> poll_entries;
  poll_entries.reserve(listeners_.size() + 1);
  for (const Listener& listener : listeners_)
    poll_entries.push_back({listener.socket.get(), POLLIN});
  poll_entries.push_back({stop_.get(), POLLIN});
  for (;;) {
    if (poll(poll_entries.data(), poll_entries.size(), kScanIntervalMs) < 0) continue;
    if (poll_entries.back().revents != 0) return;
    for (ConnectionTable& table : tables_) RemoveClosedConnections(table, absl::Milliseconds(1));
    for (size_t i = 0; i < listeners_.size(); ++i) {
      if (poll_entries[i].revents == 0) continue;
      FileDescriptor socket(
          accept4(poll_entries[i].fd, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
      if (socket.get() >= 0) {
        AdmitConnection(std::move(socket), listeners_[i]);
      } else if (errno != EAGAIN && errno != ECONNABORTED) {
        absl::SleepFor(absl::Milliseconds(10));  // Avoids spinning when out of descriptors.
      }
    }
  }
}

void Acceptor::AdmitConnection(FileDescriptor socket, const Listener& listener) {
  // Current gRPC mishandles the descriptor of a connection that has already been reset.
  sockaddr_storage peer{};
  socklen_t size = sizeof(peer);
  if (getpeername(socket.get(), reinterpret_cast<sockaddr*>(&peer), &size) != 0) return;

  for (ConnectionTable& table : tables_) table.by_descriptor.erase(socket.get());
  for (ConnectionTable& table : tables_) {
    bool is_added = TryAddConnection(table, socket);
    if (!is_added) {
      RemoveClosedConnections(table, absl::Microseconds(5));
      is_added = TryAddConnection(table, socket);
    }
    if (is_added) return table.limit.adopt(std::move(socket), listener);
  }
}

bool Acceptor::TryAddConnection(ConnectionTable& table, const FileDescriptor& socket) {
  if (table.by_descriptor.size() >= table.limit.max_count) return false;
  auto memory = budget_.TryReserve({MemoryUse::kConnection, table.limit.bytes_per_connection});
  if (!memory) return false;
  table.by_descriptor[socket.get()] = {GetSocketInode(socket.get()), *std::move(memory)};
  return true;
}

// gRPC does not say when it closes a connection, but its descriptor then names another file or
// none. The interval keeps the cost of scanning small at any connection count.
void Acceptor::RemoveClosedConnections(ConnectionTable& table,
                                       absl::Duration interval_per_connection) {
  const absl::Time now = absl::Now();
  if (absl::AbsDuration(now - table.last_scan_time) <
      interval_per_connection * table.by_descriptor.size())
    return;
  table.last_scan_time = now;
  absl::erase_if(table.by_descriptor, [](const auto& entry) {
    return GetSocketInode(entry.first) != entry.second.inode;
  });
}

}  // namespace parityd
