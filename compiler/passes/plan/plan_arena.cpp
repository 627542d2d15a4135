#include "compiler/passes/plan/plan_arena.h"

#include <algorithm>

#include "compiler/passes/plan/lifetimes.h"
#include "compiler/passes/plan/place_tenants.h"
#include "packer/support/error.h"

namespace kpack {
namespace {

using schema::Opcode;

/// Gives the most bytes that are alive at once, and leaves their buffers in `peak`.
int64_t find_rivals(std::vector<Tenant>& tenants, std::vector<size_t>& peak) {
  std::vector<Tenant*> alive;
  int64_t most = 0;
  for (Tenant& tenant : tenants) {
    std::erase_if(alive, [&](const Tenant* other) { return other->last < tenant.first; });
    tenant.rivals = alive;
    for (Tenant* other : alive) other->rivals.push_back(&tenant);
    alive.push_back(&tenant);
    int64_t total = 0;
    for (const Tenant* one : alive) {
      total += one->bytes;
      if (one->overlaps.empty()) continue;
      for (const Tenant* other : alive)
        total -= std::min(one->bytes - one->room_below(*other), other->bytes);
    }
    if (total <= most) continue;
    most = total;
    peak.clear();
    for (const Tenant* one : alive) peak.push_back(one->buffer);
  }
  return most;
}

/// Gives each tenant an offset for the planned sizes, and lists them from the lowest.
std::vector<Tenant*> place(std::vector<Tenant>& tenants, bool searches, std::vector<size_t>& peak) {
  const int64_t most_alive = find_rivals(tenants, peak);
  return searches ? place_tightly(tenants, most_alive) : place_quickly(tenants);
}

/// Writes the offsets of one region's tenants for any sizes.
void stack(const std::vector<Tenant*>& order, const std::vector<DimProgram::Value>& sizes,
           Arena& arena, DimProgram& program) {
  const auto end_of = [&](const Tenant& t, int64_t bytes) {
    return program.combine(Opcode::add, arena.offsets[t.buffer],
                           bytes < t.bytes ? program.value_of(bytes) : sizes[t.buffer]);
  };
  const auto raise = [&](DimProgram::Value& value, const DimProgram::Value& floor) {
    value = value.range.high == 0 ? floor : program.combine(Opcode::maximum, value, floor);
  };
  for (const Tenant* tenant : order) {
    DimProgram::Value& offset = arena.offsets[tenant->buffer];
    offset = program.value_of(arena.borders.back());
    for (const Tenant* rival : tenant->rivals) {
      if (const int64_t room = rival->room_below(*tenant); rival->offset + room <= tenant->offset)
        raise(offset, end_of(*rival, room));
    }
    Epoch& epoch = arena.epochs[tenant->epoch];
    if (tenant->epoch > 0 && offset.slot >= 0)
      offset = epoch.offsets.emplace_back(program.variable(offset.range), offset).first;
    raise(epoch.bytes, end_of(*tenant, tenant->bytes));
  }
  arena.bytes = arena.epochs[0].bytes;
  arena.borders.push_back(arena.bytes.range.high);
}

}  // namespace

Dim room_for(const Buffer& buffer) {
  return ceil_divide(capacity_of(buffer.bytes()).value_or(0), arena_alignment) * arena_alignment;
}

std::vector<Tenant> find_tenants(const Plan& plan, schema::Space space) {
  std::vector<Tenant> tenants;
  const std::vector<Life> lives = find_lifetimes(plan);
  for (size_t i = 0; i < lives.size(); ++i) {
    const Buffer& buffer = plan.buffers[i];
    if (lives[i].first > lives[i].last || buffer.space != space) continue;
    Tenant& tenant = tenants.emplace_back(Tenant{i, buffer.epoch, lives[i].first, lives[i].last});
    for (const auto& [lower, upper, distance] : plan.overlaps) {
      if (plan.whole_of(lower) == i) tenant.overlaps.push_back({i, plan.whole_of(upper), distance});
    }
    constexpr int64_t huge = int64_t{1} << 40;  // No bound worth planning for, and safe to add up.
    const Dim bytes = room_for(buffer);
    tenant.bytes = std::clamp<int64_t>(
        bytes.range().high < huge ? bytes.range().high : estimate(bytes), 1, huge);
  }
  std::ranges::stable_sort(tenants, {}, &Tenant::first);
  return tenants;
}

int64_t bytes_for(std::vector<Tenant> tenants, bool searches) {
  std::vector<size_t> peak;
  int64_t bytes = 0;
  for (const Tenant* tenant : place(tenants, searches, peak))
    bytes = std::max(bytes, tenant->offset + tenant->bytes);
  return bytes;
}

Arena plan_arena(const Plan& plan, schema::Space space, DimProgram& program) {
  Arena arena{std::vector<DimProgram::Value>(plan.buffers.size(), {{0, 0}}),
              {{0, 0}},
              {},
              std::vector<Epoch>(plan.epoch_count)};
  std::vector<DimProgram::Value> sizes(plan.buffers.size());
  std::vector<std::vector<Tenant>> regions(std::max<size_t>(plan.regions.size(), 1));
  for (Tenant& tenant : find_tenants(plan, space)) {
    const Buffer& buffer = plan.buffers[tenant.buffer];
    within(buffer.origin.text, [&] { return program.size_of(buffer.bytes()); });
    sizes[tenant.buffer] = program.value_of(room_for(buffer));
    regions[plan.regions.empty() ? 0 : buffer.index].push_back(std::move(tenant));
  }
  const bool searches = plan.counts_bytes && plan.epoch_count == 1;
  for (std::vector<Tenant>& tenants : regions)
    stack(place(tenants, searches, arena.peaks.emplace_back()), sizes, arena, program);
  return arena;
}

int64_t arena_bytes_of(const Plan& plan) {
  DimProgram program({});
  return plan_arena(plan, schema::Space::arena, program).bytes.range.high;
}

}  // namespace kpack
