// Helpers that create and propagate absl::Status.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"

namespace parityd {

template <typename... Args>
absl::Status InvalidArgument(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

}  // namespace parityd

#define PARITYD_JOIN_TOKENS(a, b) a##b
#define PARITYD_JOIN(a, b) PARITYD_JOIN_TOKENS(a, b)

#define PARITYD_RETURN_IF_ERROR(status, expression)                      \
  do {                                                                   \
    if (absl::Status status = (expression); !status.ok()) return status; \
  } while (false)
#define RETURN_IF_ERROR(expression) \
  PARITYD_RETURN_IF_ERROR(PARITYD_JOIN(status_, __COUNTER__), expression)

#define PARITYD_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                                \
  if (!result.ok()) return std::move(result).status();       \
  target = *std::move(result)
#define ASSIGN_OR_RETURN(target, expression) \
  PARITYD_ASSIGN_OR_RETURN(PARITYD_JOIN(result_on_line_, __LINE__), target, expression)
