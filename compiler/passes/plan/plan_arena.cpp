#include "compiler/passes/plan/plan_arena.h"

#include <algorithm>

#include "packer/support/error.h"

namespace kpack {
namespace {

using schema::Opcode;

struct Tenant {
  size_t buffer = 0;
  size_t epoch = 0;
  size_t first = SIZE_MAX;  ///< Its life, in positions in the serial order of tasks.
  size_t last = 0;
  DimProgram::Value bytes;
  int64_t planned_bytes = 0;
  int64_t planned_offset = -1;
  std::vector<Tenant*> rivals;
};

/// For each task, the last position at which something may run that is not ordered after it.
std::vector<size_t> horizons(const Phase& phase, size_t stream_count) {
  // clock[s]: how many leading tasks of the phase, of those on stream s, are known to be done.
  using Clock = std::vector<size_t>;
  std::vector<Clock> streams(stream_count, Clock(stream_count));
  std::map<size_t, Clock> events;
  std::vector<Clock> clocks;
  for (size_t i = 0; i < phase.tasks.size(); ++i) {
    const Task& task = phase.tasks[i];
    Clock& clock = streams[task.stream];
    clock[task.stream] = i + 1;
    if (task.kind == schema::StepKind::event_record) events[task.event] = clock;
    if (task.kind == schema::StepKind::event_wait) {
      std::ranges::transform(clock, events.at(task.event), clock.begin(),
                             [](size_t a, size_t b) { return std::max(a, b); });
    }
    clocks.push_back(clock);
  }
  std::vector<size_t> result(phase.tasks.size());
  for (size_t i = 0; i < result.size(); ++i) {
    result[i] = stream_count == 1 ? i : result.size() - 1;
    while (result[i] > i && clocks[result[i]][phase.tasks[i].stream] > i) --result[i];
  }
  return result;
}

std::vector<Tenant> find_lifetimes(const Plan& plan, schema::Space space) {
  std::vector<Tenant> tenants(plan.buffers.size());
  std::vector<size_t> starts = {0};
  for (const Phase& phase : plan.phases) {
    const std::vector<size_t> until = horizons(phase, plan.stream_count);
    for (size_t i = 0; i < phase.tasks.size(); ++i) {
      for (const auto* buffers : {&phase.tasks[i].reads, &phase.tasks[i].writes}) {
        for (const size_t buffer : *buffers) {
          Tenant& tenant = tenants[plan.whole_of(buffer)];
          tenant.buffer = plan.whole_of(buffer);
          tenant.first = std::min(tenant.first, starts.back() + i);
          tenant.last = std::max(tenant.last, starts.back() + until[i]);
        }
      }
    }
    starts.push_back(starts.back() + phase.tasks.size());
  }
  // The caller fills the shared inputs before the first task, and reads the outputs after the last.
  for (size_t i = 0; i < plan.shared.size(); ++i) {
    Tenant& tenant = tenants[plan.whole_of(plan.shared[i])];
    if (i < plan.input_count) {
      tenant.first = 0;
    } else {
      tenant.last = starts.back();
    }
  }
  std::erase_if(tenants, [&](const Tenant& t) {
    return t.first > t.last || plan.buffers[t.buffer].space != space;
  });

  // A buffer that is alive at either end of a loop is alive throughout it.
  for (size_t i = 0; i < plan.phases.size(); ++i) {
    if (plan.phases[i].next > i) continue;
    const size_t begin = starts[plan.phases[i].next];
    const size_t end = starts[i + 1];
    for (Tenant& tenant : tenants) {
      if (tenant.last < begin || tenant.first >= end ||
          (tenant.first >= begin && tenant.last < end))
        continue;
      tenant.first = std::min(tenant.first, begin);
      tenant.last = std::max(tenant.last, end - 1);
    }
  }
  std::ranges::stable_sort(tenants, {}, &Tenant::first);
  return tenants;
}

int64_t planned_end(const Tenant* tenant) { return tenant->planned_offset + tenant->planned_bytes; }

/// In order, each into the lowest gap between the rivals that already have a place.
void place(const std::vector<Tenant*>& order) {
  for (Tenant* tenant : order) tenant->planned_offset = -1;
  for (Tenant* tenant : order) {
    std::ranges::stable_sort(tenant->rivals, {}, &Tenant::planned_offset);
    int64_t offset = 0;
    for (const Tenant* rival : tenant->rivals) {
      if (rival->epoch < tenant->epoch)
        offset = std::max(offset, rival->planned_offset + rival->planned_bytes);
    }
    for (const Tenant* rival : tenant->rivals) {
      if (rival->planned_offset < 0) continue;
      if (rival->planned_offset - offset >= tenant->planned_bytes) break;
      offset = std::max(offset, rival->planned_offset + rival->planned_bytes);
    }
    tenant->planned_offset = offset;
  }
}

/// Largest first can leave a tenant with no gap that fits. So this lets whichever ends highest
/// choose first, until the arena is as small as `least`, and keeps the best of those tries.
void tighten(std::vector<Tenant*> order, int64_t least) {
  constexpr int most_tries = 32;  // Each places every tenant again.
  std::vector<Tenant*> best = order;
  int64_t best_bytes = INT64_MAX;
  for (int i = 0; i < most_tries && best_bytes > least; ++i) {
    place(order);
    const auto highest = std::ranges::max_element(order, {}, planned_end);
    if (planned_end(*highest) < best_bytes) {
      best_bytes = planned_end(*highest);
      best = order;
    }
    std::rotate(order.begin(), highest, highest + 1);
  }
  place(best);
}

}  // namespace

Arena plan_arena(const Plan& plan, schema::Space space, DimProgram& program) {
  std::vector<Tenant> tenants = find_lifetimes(plan, space);
  Arena arena{std::vector<DimProgram::Value>(plan.buffers.size(), {{0, 0}}),
              {{0, 0}},
              {},
              std::vector<Epoch>(plan.epoch_count)};
  std::vector<Tenant*> order;
  std::vector<Tenant*> alive;
  int64_t most_alive = 0;
  for (Tenant& tenant : tenants) {
    const Buffer& buffer = plan.buffers[tenant.buffer];
    within(buffer.origin.text, [&] { return program.size_of(buffer.bytes()); });
    const Dim bytes =
        ceil_divide(capacity_of(buffer.bytes()).value_or(0), arena_alignment) * arena_alignment;
    tenant.bytes = program.value_of(bytes);
    tenant.epoch = buffer.epoch;
    constexpr int64_t huge = int64_t{1} << 40;  // No bound worth planning for, and safe to add up.
    tenant.planned_bytes = std::clamp<int64_t>(
        bytes.range().high < huge ? bytes.range().high : estimate(bytes), 1, huge);

    std::erase_if(alive, [&](const Tenant* other) { return other->last < tenant.first; });
    tenant.rivals = alive;
    int64_t total = tenant.planned_bytes;
    for (Tenant* other : alive) {
      other->rivals.push_back(&tenant);
      total += other->planned_bytes;
    }
    alive.push_back(&tenant);
    order.push_back(&tenant);
    if (total > most_alive) {
      most_alive = total;
      arena.peak.clear();
      for (const Tenant* other : alive) arena.peak.push_back(other->buffer);
    }
  }

  std::ranges::stable_sort(order, {},
                           [](const Tenant* t) { return std::pair(t->epoch, -t->planned_bytes); });
  // A plan that shares its inputs and outputs has one epoch, and a user who counts every byte.
  if (plan.shared.empty() || order.empty()) {
    place(order);
  } else {
    tighten(order, most_alive);
  }
  std::ranges::stable_sort(order, {}, &Tenant::planned_offset);
  const auto end_of = [&](const Tenant* t) {
    return program.combine(Opcode::add, arena.offsets[t->buffer], t->bytes);
  };
  const auto raise = [&](DimProgram::Value& value, const DimProgram::Value& floor) {
    value = value.range.high == 0 ? floor : program.combine(Opcode::maximum, value, floor);
  };
  for (const Tenant* tenant : order) {
    for (const Tenant* rival : tenant->rivals) {
      if (rival->planned_offset < tenant->planned_offset)
        raise(arena.offsets[tenant->buffer], end_of(rival));
    }
    Epoch& epoch = arena.epochs[tenant->epoch];
    if (DimProgram::Value& offset = arena.offsets[tenant->buffer];
        tenant->epoch > 0 && offset.slot >= 0)
      offset = epoch.offsets.emplace_back(program.variable(offset.range), offset).first;
    raise(epoch.bytes, end_of(tenant));
  }
  arena.bytes = arena.epochs[0].bytes;
  return arena;
}

}  // namespace kpack
