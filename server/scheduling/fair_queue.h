#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/operations/call_context.h"

namespace parityd {

// A client ID, and whether the priority is background.
using Flow = std::pair<uint64_t, bool>;

inline Flow GetFlow(const CallContext& context) { return {context.client_id, context.background}; }

// Start-time fair queuing: serves the flow with the lowest virtual time, in FIFO order within the
// flow. A new flow starts at the current virtual time, so idleness earns no credit.
template <typename Item>
class FairQueue {
 public:
  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }

  void Push(Flow flow, Item item) {
    const auto [items, is_new] = items_.try_emplace(flow);
    if (is_new) flows_.emplace(virtual_time_, flow);
    items->second.push_back(std::move(item));
    ++size_;
  }

  // Requires !empty().
  Item& Front() {
    // An idle flow is kept until it is next in line, so a pause does not cancel its charges.
    while (EraseIfIdle(flows_.begin())) continue;
    return items_[flows_.begin()->second].front();
  }

  // Removes Front() and charges `cost` to its flow.
  Item Pop(double cost) {
    return *PopFirstIf([](const Item&) { return true; }, [&](const Item&) { return cost; });
  }

  // Removes the first item, in service order, that `predicate` accepts, and charges
  // `get_cost(item)` to its flow. The search ends early if `predicate` clears `keep_searching`.
  template <typename Predicate, typename CostFunction>
  std::optional<Item> PopFirstIf(Predicate predicate, CostFunction get_cost,
                                 const bool& keep_searching = true) {
    for (auto flow = flows_.begin(); keep_searching && flow != flows_.end(); ++flow) {
      std::deque<Item>& items = items_[flow->second];
      const auto found = std::ranges::find_if(items, std::ref(predicate));
      if (found == items.end()) continue;
      std::optional<Item> item(std::move(*found));
      items.erase(found);
      --size_;
      ChargeFlow(flow, get_cost(*item));
      return item;
    }
    return std::nullopt;
  }

  // Removes every item that `predicate` accepts, free of charge.
  template <typename Predicate>
  std::vector<Item> ExtractIf(Predicate predicate) {
    std::vector<Item> extracted;
    for (const auto& [start_time, flow] : flows_) {
      for (Item& item : std::exchange(items_[flow], {})) {
        predicate(item) ? extracted.push_back(std::move(item))
                        : items_[flow].push_back(std::move(item));
      }
    }
    size_ -= extracted.size();
    EraseExcessIdleFlows();
    return extracted;
  }

 private:
  using FlowIterator = std::multimap<double, Flow>::iterator;

  static constexpr double kBackgroundCostFactor = 16;
  static constexpr size_t kMaxIdleFlows = 4096;

  void ChargeFlow(FlowIterator flow, double cost) {
    for (auto skipped = flows_.begin(); skipped != flow;) EraseIfIdle(skipped++);
    auto node = flows_.extract(flow);
    virtual_time_ = std::max(virtual_time_, node.key());
    node.key() += node.mapped().second ? kBackgroundCostFactor * cost : cost;
    flows_.insert(std::move(node));
    EraseExcessIdleFlows();
  }

  bool EraseIfIdle(FlowIterator flow) {
    if (!items_[flow->second].empty()) return false;
    items_.erase(flow->second);
    flows_.erase(flow);
    return true;
  }

  void EraseExcessIdleFlows() {
    if (flows_.size() <= size_ + kMaxIdleFlows) return;
    for (auto flow = flows_.begin(); flow != flows_.end();) EraseIfIdle(flow++);
  }

  absl::flat_hash_map<Flow, std::deque<Item>> items_;
  std::multimap<double, Flow> flows_;  // By the virtual start time of their next item.
  double virtual_time_ = 0;
  size_t size_ = 0;
};

}  // namespace parityd
