#pragma once

#include <string>

#include "server/metrics/server_stats.h"

namespace parityd {

// The metrics of docs/monitoring.md, in Prometheus's text format. `source` is null while the
// process starts or stops, and then they only say that it is not ready.
std::string RenderMetrics(const StatsSource* source);

}  // namespace parityd
