#include "server/metrics/call_metrics.h"

namespace parityd {
namespace {

// Unlike operator[], this makes no string unless the key is new.
template <typename Map>
auto& FindOrInsert(Map& map, std::string_view key) {
  const auto found = map.find(key);
  return found != map.end() ? found->second : map[std::string(key)];
}

}  // namespace

LatencyHistogram& LatencyHistogram::operator+=(const LatencyHistogram& other) {
  for (size_t i = 0; i < cumulative_counts.size(); ++i)
    cumulative_counts[i] += other.cumulative_counts[i];
  sum_seconds += other.sum_seconds;
  return *this;
}

void CallMetrics::Record(const CallRecord& call) {
  LatencyHistogram sample{.sum_seconds = absl::ToDoubleSeconds(call.duration)};
  for (size_t i = 0; i < sample.cumulative_counts.size(); ++i) {
    sample.cumulative_counts[i] = sample.sum_seconds <= LatencyHistogram::kBoundsSeconds[i] ? 1 : 0;
  }
  const std::lock_guard lock(mutex_);
  Totals& totals = FindOrInsert(FindOrInsert(totals_, call.method), call.code);
  ++totals.calls[call.status];
  totals.input_bytes += call.input_bytes;
  totals.output_bytes += call.output_bytes;
  totals.latencies += sample;
}

CallMetrics::ByMethod CallMetrics::GetTotals() const {
  const std::lock_guard lock(mutex_);
  return totals_;
}

}  // namespace parityd
