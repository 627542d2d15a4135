#include "compiler/passes/plan/place_tenants.h"

#include <algorithm>

namespace kpack {
namespace {

using Order = std::vector<Tenant*>;

int64_t end_of(const Tenant* tenant) { return tenant->offset + tenant->bytes; }
int64_t top_of(const Order& order) { return end_of(std::ranges::max(order, {}, end_of)); }

/// The ranges of offsets, lowest first, at which a tenant clears the rivals that have a place.
std::vector<Interval> free_offsets(const Tenant& tenant, int64_t capacity) {
  std::vector<std::pair<int64_t, int64_t>> taken;  // Both ends are free.
  int64_t low = 0;
  for (const Tenant* rival : tenant.rivals) {
    if (rival->offset < 0) continue;
    if (rival->epoch < tenant.epoch) low = std::max(low, end_of(rival));
    taken.emplace_back(rival->offset - tenant.room_below(*rival),
                       rival->offset + rival->room_below(tenant));
  }
  std::ranges::sort(taken);
  const int64_t highest = capacity - tenant.bytes;
  std::vector<Interval> ranges;
  for (const auto& [below, above] : taken) {
    if (low <= std::min(below, highest)) ranges.push_back({low, std::min(below, highest)});
    low = std::max(low, above);
  }
  if (low <= highest) ranges.push_back({low, highest});
  return ranges;
}

/// In order, each as low as it can go.
void place(const Order& order) {
  for (Tenant* tenant : order) tenant->offset = -1;
  for (Tenant* tenant : order) tenant->offset = free_offsets(*tenant, INT64_MAX).front().low;
}

Order largest_first(std::vector<Tenant>& tenants) {
  Order order;
  for (Tenant& tenant : tenants) order.push_back(&tenant);
  std::ranges::stable_sort(order, {},
                           [](const Tenant* t) { return std::pair(t->epoch, -t->bytes); });
  return order;
}

Order lowest_first(Order order) {
  std::ranges::stable_sort(order, {},
                           [](const Tenant* t) { return std::pair(t->offset, t->first); });
  return order;
}

/// Largest first can leave a tenant with no gap that fits. So this lets whichever ends highest
/// choose first, until the arena is as small as `least`, and keeps the best of those tries.
void tighten(Order order, int64_t least) {
  constexpr int most_tries = 32;  // Each places every tenant again.
  Order best = order;
  int64_t best_bytes = INT64_MAX;
  for (int i = 0; i < most_tries && best_bytes > least; ++i) {
    place(order);
    const auto highest = std::ranges::max_element(order, {}, end_of);
    if (end_of(*highest) < best_bytes) {
      best_bytes = end_of(*highest);
      best = order;
    }
    std::rotate(order.begin(), highest, highest + 1);
  }
  place(best);
}

/// Fills an arena of a given size in the order of births. Each tenant tries both ends of each gap,
/// and one that finds no room sends the search back. Unlike `place`, this can put a tenant high up
/// to leave room for one that will overlap it.
class Search {
 public:
  Search(const Order& by_birth, int64_t capacity) : order_(by_birth), capacity_(capacity) {
    for (Tenant* tenant : order_) tenant->offset = -1;
  }

  bool places_from(size_t next) {
    if (next == order_.size()) return true;
    // Only the tenants that are still alive matter to the rest.
    Tenant& tenant = *order_[next];
    Fingerprint state = Fingerprint().add(next);
    for (const Tenant* rival : tenant.rivals) state.add(static_cast<uint64_t>(rival->offset));
    if (tried_.size() > order_.size() + most_detours || !tried_.insert(state).second) return false;
    for (const Interval& range : free_offsets(tenant, capacity_)) {
      for (const int64_t offset : {range.high, range.low}) {
        tenant.offset = offset;
        if (places_from(next + 1)) return true;
      }
    }
    tenant.offset = -1;
    return false;
  }

 private:
  /// It keeps a search to milliseconds.
  static constexpr size_t most_detours = 4000;

  const Order& order_;
  int64_t capacity_;
  FingerprintSet tried_;
};

}  // namespace

Order place_quickly(std::vector<Tenant>& tenants) {
  const Order order = largest_first(tenants);
  place(order);
  return lowest_first(order);
}

Order place_tightly(std::vector<Tenant>& tenants, int64_t least) {
  constexpr int most_searches = 10;  // Each halves the range of sizes that are left to try.
  const Order order = largest_first(tenants);
  if (order.empty()) return order;
  tighten(order, least);
  Order by_birth = order;
  std::ranges::stable_sort(by_birth, {}, &Tenant::first);

  std::vector<int64_t> best(order.size());
  const auto keep = [&] {
    std::ranges::transform(order, best.begin(), &Tenant::offset);
    return top_of(order);
  };
  int64_t enough = keep();
  int64_t capacity = least;
  for (int i = 0; i < most_searches && capacity < enough; ++i) {
    if (Search(by_birth, capacity).places_from(0)) {
      enough = keep();
    } else {
      least = capacity + 1;
    }
    capacity = (least + enough) / 2;
  }
  for (size_t i = 0; i < order.size(); ++i) order[i]->offset = best[i];
  return lowest_first(order);
}

}  // namespace kpack
