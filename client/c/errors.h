// Converts statuses and exceptions to parityd_error.
#pragma once

#include <algorithm>
#include <new>
#include <stdexcept>
#include <vector>

#include "absl/status/status.h"
#include "parityd/parityd.h"

namespace parityd::c {

// Sets all `count` errors to the same value, unless `errors` is null. Allocates nothing.
inline parityd_status ReportStatus(parityd_status status, absl::string_view message,
                                   parityd_error* errors, size_t count) {
  size_t length = std::min(message.size(), sizeof(errors->message) - 1);
  const auto continues_utf8 = [](char byte) { return (byte & 0xC0) == 0x80; };
  while (length > 0 && length < message.size() && continues_utf8(message[length])) --length;
  for (size_t i = 0; errors != nullptr && i < count; ++i) {
    errors[i].status = status;
    *std::copy_n(message.data(), length, errors[i].message) = '\0';
  }
  return status;
}

inline parityd_status ReportStatus(const absl::Status& status, parityd_error* error) {
  return ReportStatus(static_cast<parityd_status>(status.code()), status.message(), error, 1);
}

// Returns the first failure's status.
inline parityd_status ReportStatus(const std::vector<absl::Status>& statuses,
                                   parityd_error* errors) {
  parityd_status first = PARITYD_OK;
  for (size_t i = 0; i < statuses.size(); ++i) {
    const parityd_status status =
        ReportStatus(statuses[i], errors == nullptr ? nullptr : &errors[i]);
    if (first == PARITYD_OK) first = status;
  }
  return first;
}

// Reports the status, or the `count` statuses, that `work` returns. An exception fails them all.
template <typename Work>
parityd_status RunAndReport(parityd_error* errors, size_t count, Work work) noexcept {
  try {
    return ReportStatus(work(), errors);
  } catch (const std::invalid_argument& error) {
    return ReportStatus(PARITYD_INVALID_ARGUMENT, error.what(), errors, count);
  } catch (const std::bad_alloc&) {
    return ReportStatus(PARITYD_RESOURCE_EXHAUSTED, "the client is out of memory", errors, count);
  } catch (const std::exception& error) {
    return ReportStatus(PARITYD_INTERNAL, error.what(), errors, count);
  }
}

}  // namespace parityd::c
