// One frame of `top` output.
#pragma once

#include "client/cli/commands/top/activity.h"
#include "client/cli/output.h"

namespace parityd::cli {

struct Frame {
  v1::GetHealthResponse health;
  v1::GetStatsResponse stats;
  Activity activity;  // For the interval that ends at `stats`.

  void Print() const;
  Json ToJson() const;
};

}  // namespace parityd::cli
