// --priority, for the commands that submit coding jobs.
#pragma once

#include "client/cli/flag.h"
#include "parityd/client.h"

namespace parityd::cli {

class PriorityFlag {
 public:
  explicit PriorityFlag(Priority default_priority = Priority::kForeground)
      : choice_{{"foreground", "background"}, static_cast<size_t>(default_priority)} {}

  // The flag points into this object.
  Flag flag() { return {"--priority", "Scheduling priority relative to other clients", &choice_}; }
  Priority value() const { return static_cast<Priority>(choice_.chosen); }

 private:
  Choice choice_;  // In the order of Priority.
};

}  // namespace parityd::cli
