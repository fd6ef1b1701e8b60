// An LD_PRELOAD library that counts the calls that modify a file system, across all threads (strace
// counts per thread), and injects a fault into one:
//   WRITE_FAULT=kill, stop or term   raises that signal just before call number WRITE_FAULT_AT
//   WRITE_FAULT=fail                 fails that call with ENOSPC
//   WRITE_FAULT=full                 fails it, and every later call that allocates space
// If WRITE_FAULT_CALL names a function, only its calls are counted.
// The name of each call is appended to the file WRITE_FAULT_LOG, if that is set.
#undef _FORTIFY_SOURCE  // It would define some of these functions itself.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

enum class Space { kAllocates, kNone };

const char* GetSetting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// Returns whether the call must fail.
bool InjectFault(const char* call, Space space) {
  static std::atomic<int> call_count = 0;
  if (FILE* log = std::fopen(GetSetting("WRITE_FAULT_LOG"), "a")) {
    std::fprintf(log, "%s\n", call);
    std::fclose(log);
  }
  const std::string_view counted_call = GetSetting("WRITE_FAULT_CALL");
  if (!counted_call.empty() && counted_call != call) return false;
  const std::string_view fault = GetSetting("WRITE_FAULT");
  const int distance =
      ++call_count - static_cast<int>(std::strtol(GetSetting("WRITE_FAULT_AT"), nullptr, 10));
  if (distance != 0) return distance > 0 && fault == "full" && space == Space::kAllocates;
  if (fault == "kill") std::raise(SIGKILL);
  if (fault == "stop") std::raise(SIGSTOP);
  if (fault == "term") std::raise(SIGTERM);
  return fault == "fail" || fault == "full";
}

template <typename Result, typename... Args>
Result Forward(const char* call, Args... args) {
  return reinterpret_cast<Result (*)(Args...)>(dlsym(RTLD_NEXT, call))(args...);
}

template <typename Result = int, typename... Args>
Result Intercept(const char* call, Space space, Args... args) {
  if (!InjectFault(call, space)) return Forward<Result>(call, args...);
  errno = ENOSPC;
  return -1;
}

}  // namespace

extern "C" {

int open(const char* path, int flags, ...) {
  const bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  va_list arguments;
  va_start(arguments, flags);
  const mode_t mode = creates ? va_arg(arguments, mode_t) : 0;
  va_end(arguments);
  if (creates && InjectFault("open", Space::kAllocates)) {
    errno = ENOSPC;
    return -1;
  }
  return openat(AT_FDCWD, path, flags, mode);
}

ssize_t pwrite(int fd, const void* bytes, size_t count, off_t offset) {
  return Intercept<ssize_t>("pwrite", Space::kAllocates, fd, bytes, count, offset);
}
int fsync(int fd) { return Intercept("fsync", Space::kAllocates, fd); }
int syncfs(int fd) noexcept { return Intercept("syncfs", Space::kAllocates, fd); }
int mkdir(const char* path, mode_t mode) noexcept {
  return Intercept("mkdir", Space::kAllocates, path, mode);
}
int rename(const char* from, const char* to) noexcept {
  return Intercept("rename", Space::kAllocates, from, to);
}
int renameat2(int from_directory, const char* from, int to_directory, const char* to,
              unsigned flags) noexcept {
  return Intercept("renameat2", Space::kAllocates, from_directory, from, to_directory, to, flags);
}
int link(const char* from, const char* to) noexcept {
  return Intercept("link", Space::kAllocates, from, to);
}
int fchmod(int fd, mode_t mode) noexcept { return Intercept("fchmod", Space::kNone, fd, mode); }
int fchown(int fd, uid_t user, gid_t group) noexcept {
  return Intercept("fchown", Space::kNone, fd, user, group);
}
int rmdir(const char* path) noexcept { return Intercept("rmdir", Space::kNone, path); }
int remove(const char* path) noexcept { return Intercept("remove", Space::kNone, path); }
int unlinkat(int directory, const char* path, int flags) noexcept {
  return Intercept("unlinkat", Space::kNone, directory, path, flags);
}

}  // extern "C"
