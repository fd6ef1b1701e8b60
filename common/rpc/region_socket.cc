#include "common/rpc/region_socket.h"

#include <endian.h>
#include <linux/mman.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/arithmetic.h"
#include "common/status_macros.h"

namespace parityd {
namespace {

// A message with a control buffer for one file descriptor.
struct DescriptorMessage {
  explicit DescriptorMessage(std::string& bytes) : data{bytes.data(), bytes.size()} {}

  // After recvmsg: returns the first descriptor, if any. The buffer's padding may hold another.
  FileDescriptor TakeDescriptor() {
    const cmsghdr* rights = CMSG_FIRSTHDR(&header);
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return {};
    FileDescriptor first;
    for (size_t i = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int); i-- > 0;) {
      int file = -1;
      std::memcpy(&file, CMSG_DATA(rights) + i * sizeof(file), sizeof(file));
      first = FileDescriptor(file);
    }
    return first;
  }

  iovec data;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

// A negative `file` sends no descriptor.
ssize_t SendWithDescriptor(const FileDescriptor& socket, std::string bytes, int file, int flags) {
  DescriptorMessage message(bytes);
  if (file >= 0) {
    auto* rights = reinterpret_cast<cmsghdr*>(message.control.data());
    *rights = {
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(rights), &file, sizeof(file));
  } else {
    message.header.msg_controllen = 0;
  }
  return sendmsg(socket.get(), &message.header, MSG_NOSIGNAL | flags);
}

// `attach` is connect or bind.
absl::StatusOr<FileDescriptor> OpenUnixSocket(const std::string& path, int type,
                                              int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof(address.sun_path)) {
    return InvalidArgument("the socket path %s is too long; the limit is %d bytes", path,
                           sizeof(address.sun_path) - 1);
  }
  path.copy(address.sun_path, path.size());
  FileDescriptor descriptor(socket(AF_UNIX, type | SOCK_CLOEXEC, 0));
  if (descriptor.get() < 0 ||
      attach(descriptor.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) != 0) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot use the socket ", path));
  }
  return descriptor;
}

}  // namespace

absl::StatusOr<FileDescriptor> ConnectToUnixSocket(const std::string& path, int type) {
  return OpenUnixSocket(path, type, connect);
}

absl::StatusOr<FileDescriptor> ListenOnUnixSocket(const std::string& path, int type, mode_t mode) {
  ASSIGN_OR_RETURN(FileDescriptor descriptor, OpenUnixSocket(path, type, bind));
  if (chmod(path.c_str(), mode) != 0 || listen(descriptor.get(), SOMAXCONN) != 0) {
    return absl::ErrnoToStatus(errno, path);
  }
  return descriptor;
}

// Huge pages speed up CRCs, copies and pinning. Most hosts give them to shared memory only through
// MADV_COLLAPSE (Linux 6.1), which needs an aligned mapping with one small page in each huge one.
absl::StatusOr<std::shared_ptr<uint8_t>> MapShared(const FileDescriptor& file, size_t bytes) {
  constexpr size_t kHugePageBytes = 2 * kMiB;
  const size_t reserved_bytes = bytes + kHugePageBytes;
  void* reserved = mmap(nullptr, reserved_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (reserved == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map shared memory");
  std::shared_ptr<uint8_t> memory(
      reinterpret_cast<uint8_t*>(RoundUp(reinterpret_cast<uintptr_t>(reserved), kHugePageBytes)),
      [reserved, reserved_bytes](uint8_t*) { munmap(reserved, reserved_bytes); });
  if (mmap(memory.get(), bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file.get(), 0) ==
      MAP_FAILED) {
    return absl::ErrnoToStatus(errno, "cannot map shared memory");
  }
  const size_t huge_bytes = bytes / kHugePageBytes * kHugePageBytes;
  for (size_t offset = 0; offset < huge_bytes; offset += kHugePageBytes) {
    madvise(memory.get() + offset, 1, MADV_POPULATE_WRITE);
  }
  madvise(memory.get(), huge_bytes, MADV_COLLAPSE);
  madvise(memory.get(), bytes, MADV_POPULATE_WRITE);
  return memory;
}

absl::StatusOr<RegionGrant> RequestRegion(const FileDescriptor& socket,
                                          const RegionRequest& request) {
  const uint64_t size = htole64(request.bytes);
  const std::string bytes = std::string(reinterpret_cast<const char*>(&size), sizeof(size)) +
                            request.uuid + request.nonce;
  std::string response(1024, 0);
  DescriptorMessage message(response);
  ssize_t received = SendWithDescriptor(socket, bytes, request.file.get(), 0);
  if (received > 0) {
    received = TEMP_FAILURE_RETRY(recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC));
  }
  if (received <= 0) {
    return absl::UnavailableError(
        absl::StrCat("the daemon did not respond to the ",
                     request.is_import() ? "device buffer" : "shared memory", " request"));
  }

  RegionGrant grant{response.substr(1, received - 1), message.TakeDescriptor()};
  if (response[0] != 0)
    return absl::Status(static_cast<absl::StatusCode>(response[0]), grant.token);
  if (grant.file.get() < 0 && !request.is_import()) {
    return absl::ResourceExhaustedError(
        "cannot receive shared memory: file descriptor limit reached");
  }
  return grant;
}

std::optional<RegionRequest> ReceiveRegionRequest(const FileDescriptor& socket) {
  uint64_t size = 0;
  std::string bytes(sizeof(size) + kUuidBytes + kNonceBytes, 0);
  DescriptorMessage message(bytes);
  const ssize_t received =
      recvmsg(socket.get(), &message.header, MSG_DONTWAIT | MSG_TRUNC | MSG_CMSG_CLOEXEC);
  if (received < 0) return std::nullopt;
  FileDescriptor file = message.TakeDescriptor();
  std::memcpy(&size, bytes.data(), sizeof(size));
  if (received == sizeof(size)) return RegionRequest{le64toh(size)};
  if (received != std::ssize(bytes)) return std::nullopt;
  return RegionRequest{le64toh(size), bytes.substr(sizeof(size), kUuidBytes),
                       bytes.substr(sizeof(size) + kUuidBytes), std::move(file)};
}

void SendRegion(const FileDescriptor& socket, const absl::StatusOr<RegionGrant>& grant) {
  std::string response(1, static_cast<char>(grant.status().code()));
  response += grant.ok() ? grant->token : std::string(grant.status().message());
  // A failure means that the client disconnected, which the next poll reports.
  SendWithDescriptor(socket, std::move(response), grant.ok() ? grant->file.get() : -1,
                     MSG_DONTWAIT);
}

}  // namespace parityd
