// Every buffer starts in the largest region, its home. Each faster region then takes the busiest
// buffers that it has room for. A slower one takes the idlest, and only while home overflows.
#include "compiler/passes/plan/assign_regions.h"

#include <algorithm>
#include <ranges>

#include "compiler/passes/analysis/traffic.h"
#include "compiler/passes/plan/plan_arena.h"

namespace kpack {
namespace {

using schema::Space;

/// By buffer, the bytes that a run is likely to load and store.
std::vector<double> traffic_of(const Plan& plan) {
  std::vector<double> moved(plan.buffers.size());
  for (const Phase& phase : plan.phases) {
    for (const Task& task : phase.tasks) {
      std::map<Tensor, Traffic> traffic = traffic_of(task.kernel, 0);
      const auto count = [&](const std::vector<size_t>& buffers, const std::vector<Tensor>& as) {
        for (size_t i = 0; i < buffers.size(); ++i) {
          const double bytes =
              i < as.size() ? traffic[as[i]].moved : likely(plan.buffers[buffers[i]].bytes());
          moved[plan.whole_of(buffers[i])] += phase.likely_runs * bytes;
        }
      };
      count(task.reads, task.kernel.inputs);
      count(task.writes, task.kernel.outputs);
    }
  }
  return moved;
}

bool has_room(const Plan& plan, size_t region, std::vector<Tenant> tenants, bool searches) {
  std::erase_if(tenants, [&](const Tenant& t) { return plan.buffers[t.buffer].index != region; });
  const int64_t room = plan.regions[region].bytes;
  return bytes_for(tenants, false) <= room || (searches && bytes_for(tenants, true) <= room);
}

class Assigner {
 public:
  explicit Assigner(Plan& plan) : plan_(plan) {
    for (const Tenant& tenant : tenants_) region_of(tenant) = home_;
  }

  void assign() {
    const std::vector<double> moved = traffic_of(plan_);
    std::vector<Tenant> busiest_first = tenants_;
    std::ranges::stable_sort(busiest_first, std::greater(),
                             [&](const Tenant& t) { return moved[t.buffer] / t.bytes; });
    for (size_t region = 0; region < home_; ++region) {
      for (const Tenant& tenant : busiest_first) {
        if (region_of(tenant) == home_) try_moving(tenant, region);
      }
    }
    for (size_t region = home_ + 1; region < plan_.regions.size(); ++region) {
      if (has_room(plan_, home_, tenants_, true)) break;
      for (const Tenant& tenant : std::views::reverse(busiest_first)) {
        if (region_of(tenant) != home_ || !try_moving(tenant, region)) continue;
        if (has_room(plan_, home_, tenants_, false)) break;
      }
    }
    // Some of those that left were not alive when home was full.
    for (const Tenant& tenant : busiest_first) {
      if (region_of(tenant) > home_) try_moving(tenant, home_);
    }
  }

 private:
  size_t& region_of(const Tenant& tenant) { return plan_.buffers[tenant.buffer].index; }

  bool try_moving(const Tenant& tenant, size_t region) {
    const size_t before = std::exchange(region_of(tenant), region);
    if (!has_room(plan_, region, tenants_, false)) region_of(tenant) = before;
    return region_of(tenant) == region;
  }

  Plan& plan_;
  std::vector<Tenant> tenants_ = find_tenants(plan_, Space::arena);
  size_t home_ =
      std::ranges::max_element(plan_.regions, {}, &Region::bytes) - plan_.regions.begin();
};

}  // namespace

Plan assign_regions(Plan plan, const std::vector<Region>& regions) {
  const bool is_bounded = plan.epoch_count == 1 && arena_bytes_of(plan) != Interval::infinity;
  plan.regions = regions;
  if (is_bounded) Assigner(plan).assign();
  return plan;
}

bool has_room(const Plan& plan, size_t region) {
  return has_room(plan, region, find_tenants(plan, Space::arena), true);
}

}  // namespace kpack
