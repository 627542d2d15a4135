#include "compiler/passes/plan/place_state.h"

#include <algorithm>
#include <set>

#include "compiler/passes/plan/overwrite_operands.h"
#include "compiler/passes/plan/plan_arena.h"
#include "packer/support/error.h"

namespace kpack {
namespace {

using schema::Space;
using schema::StepKind;

void renumber(Plan& plan, const std::function<size_t(size_t)>& number) {
  const auto change = [&](size_t& buffer) { buffer = number(buffer); };
  for (Buffer& buffer : plan.buffers) {
    if (buffer.whole) change(*buffer.whole);
  }
  for (Phase& phase : plan.phases) {
    std::ranges::for_each(phase.sized_outputs, change);
    for (Task& task : phase.tasks) {
      std::ranges::for_each(task.reads, change);
      std::ranges::for_each(task.writes, change);
    }
  }
}

/// The old values, and then the new ones, come to follow the outputs that remain.
void move_past_edges(Plan& plan, size_t count) {
  const size_t first = plan.input_count -= count;
  const size_t outputs = plan.output_count -= count;
  const auto begin = plan.buffers.begin() + static_cast<ptrdiff_t>(first);
  std::rotate(begin, begin + static_cast<ptrdiff_t>(count),
              begin + static_cast<ptrdiff_t>(count + outputs));
  renumber(plan, [&](size_t buffer) {
    if (buffer < first || buffer >= first + count + outputs) return buffer;
    return buffer < first + count ? buffer + outputs : buffer - count;
  });
}

bool can_fail(const Task& task) { return task.foreign.kernel || !task.kernel.failures.empty(); }

/// Tries to make one new value in the place of the old.
class Merger {
 public:
  Merger(Plan& plan, size_t old, size_t fresh) : plan_(plan), old_(old), fresh_(fresh) {
    for (const Phase& phase : plan.phases)
      is_edit_ |= std::ranges::any_of(phase.tasks, [&](const Task& t) { return is_start(t); });
  }

  bool run() {
    for (Phase& phase : plan_.phases) delay_writer(phase.tasks);
    for (size_t i = 0; i < plan_.phases.size(); ++i) {
      if (!is_safe(i)) return false;
    }
    for (Phase& phase : plan_.phases) {
      std::erase_if(phase.tasks, [&](const Task& task) { return is_start(task); });
      advance_writer(phase.tasks);
      for (Task& task : phase.tasks) {
        if (const auto operand = writes_fresh(task) ? overwritten_by(task) : std::nullopt)
          read_from_output(task.kernel, task.kernel.inputs[*operand]);
      }
    }
    renumber(plan_, [&](size_t buffer) { return buffer == fresh_ ? old_ : buffer; });
    return true;
  }

 private:
  bool has(const std::vector<size_t>& buffers, size_t whole) const {
    return std::ranges::any_of(buffers, [&](size_t i) { return plan_.whole_of(i) == whole; });
  }

  bool conflict(const Task& a, const Task& b) const {
    const auto disturbs = [&](const Task& writer, const Task& other) {
      return std::ranges::any_of(writer.writes, [&](size_t buffer) {
        return has(other.reads, plan_.whole_of(buffer)) ||
               has(other.writes, plan_.whole_of(buffer));
      });
    };
    return disturbs(a, b) || disturbs(b, a);
  }

  /// Whether it starts the new value as a copy of the old.
  bool is_start(const Task& task) const {
    return task.kind == StepKind::memcpy && task.reads[0] == old_ && task.writes[0] == fresh_;
  }

  bool writes_fresh(const Task& task) const { return has(task.writes, fresh_) && !is_start(task); }

  /// An edit of a few rows does not wait for what may fail, since it would then copy all the rest.
  bool needs_old(const Task& task) const {
    return has(task.reads, old_) || (!is_edit_ && can_fail(task));
  }

  /// Which of its inputs is the old value, if it reads each element only to make the new one.
  std::optional<size_t> overwritten_by(const Task& task) const {
    for (const size_t i : task.overwritable) {
      if (task.reads[i] == old_ && task.writes[0] == fresh_ && !can_fail(task)) return i;
    }
    return std::nullopt;
  }

  /// Moves the first task that writes the new value, and all that depend on it, past those that
  /// need the old one.
  void delay_writer(std::vector<Task>& tasks) const {
    const auto writer = std::ranges::find_if(tasks, [&](const Task& t) { return writes_fresh(t); });
    if (writer == tasks.end()) return;
    auto end = tasks.end();
    while (end != writer + 1 && !needs_old(*(end - 1))) --end;
    // The tasks that wait are those from `first` to `next`.
    for (auto first = writer, next = writer + 1; next != end; ++next) {
      if (std::none_of(first, next, [&](const Task& waiting) { return conflict(waiting, *next); }))
        std::rotate(first++, next, next + 1);
    }
  }

  /// Runs the task that writes the new value as early as it can, which frees what it reads.
  void advance_writer(std::vector<Task>& tasks) const {
    const auto writer = std::ranges::find_if(tasks, [&](const Task& t) { return writes_fresh(t); });
    if (writer == tasks.end() || writer->foreign.kernel) return;
    auto place = writer;
    while (place != tasks.begin() && !has((place - 1)->reads, old_) && !can_fail(*(place - 1)) &&
           !conflict(*(place - 1), *writer))
      --place;
    std::rotate(place, writer, writer + 1);
  }

  std::set<size_t> phases_after(size_t start) const {
    std::set<size_t> reached;
    const std::function<void(size_t)> leave = [&](size_t from) {
      const Phase& phase = plan_.phases[from];
      for (const size_t to : {phase.next, phase.condition ? phase.otherwise : phase.next}) {
        if (to < plan_.phases.size() && reached.insert(to).second) leave(to);
      }
    };
    leave(start);
    return reached;
  }

  /// Whether nothing needs the old value once this phase has begun to write the new.
  bool is_safe(size_t number) const {
    const std::vector<Task>& tasks = plan_.phases[number].tasks;
    const auto writer = std::ranges::find_if(tasks, [&](const Task& t) { return writes_fresh(t); });
    if (writer == tasks.end()) return true;
    const auto needs = [&](const Task& task) { return needs_old(task); };
    if ((needs(*writer) && !overwritten_by(*writer)) || std::any_of(writer + 1, tasks.end(), needs))
      return false;
    return std::ranges::none_of(phases_after(number), [&](size_t later) {
      const Phase& phase = plan_.phases[later];
      return (!is_edit_ && !phase.guards.empty()) || std::ranges::any_of(phase.tasks, needs);
    });
  }

  Plan& plan_;
  size_t old_;
  size_t fresh_;
  bool is_edit_ = false;  ///< The new value starts as the old.
};

/// Streams wait for each other only between phases. So the tasks that follow the last one that may
/// fail get a phase of their own.
void separate_ending(Plan& plan) {
  std::vector<Task>& tasks = plan.phases.back().tasks;
  const auto first = std::find_if(tasks.rbegin(), tasks.rend(), can_fail).base();
  if (first == tasks.begin() || first == tasks.end()) return;
  Phase ending;
  ending.tasks.assign(std::make_move_iterator(first), std::make_move_iterator(tasks.end()));
  ending.next = plan.phases.size() + 1;
  tasks.erase(first, tasks.end());
  plan.phases.push_back(std::move(ending));
}

}  // namespace

Plan place_state(Plan plan, size_t count, const Target& target) {
  if (target.accelerator)
    throw Error("--state is for CPU targets, not {}\n  compile for that without it", target.name);
  move_past_edges(plan, count);
  std::vector<Task> copies;
  for (size_t i = 0; i < count; ++i) {
    const size_t old = plan.input_count + plan.output_count + i;
    const size_t fresh = old + count;
    plan.buffers[old].space = Space::state;
    plan.buffers[old].index = i;
    plan.buffers[fresh].space = Space::arena;
    plan.buffers[fresh].index = 0;
    if (!Merger(plan, old, fresh).run())
      copies.push_back({StepKind::memcpy, {fresh}, {old}, {}, {}});
  }
  std::ranges::move(copies, std::back_inserter(plan.phases.back().tasks));
  separate_ending(plan);
  return plan;
}

void describe_state(const std::vector<StateTensor>& tensors, const Plan& plan, const Target& target,
                    schema::VariantT& variant) {
  // With no cache there are no lines to keep to, and every byte counts.
  const int64_t alignment = target.has_cache() ? arena_alignment : size_of(DType::int64);
  constexpr int64_t most_bytes = int64_t{1} << 56;  // So that sums cannot overflow.
  int64_t end = 0;
  for (size_t i = plan.input_count + plan.output_count; const StateTensor& tensor : tensors) {
    const int64_t bytes = plan.buffers[i++].bytes().range().high;
    const int64_t offset = round_up(end, alignment);
    if (bytes > most_bytes - offset) throw Error("the size of the state overflows");
    auto& part = *variant.state_parts.emplace_back(std::make_unique<schema::StatePartT>());
    part.name = tensor.name;
    part.offset = static_cast<uint64_t>(offset);
    part.bytes = static_cast<uint64_t>(bytes);
    part.first = tensor.first;
    part.is_length = tensor.is_length;
    end = offset + bytes;
  }
  variant.state_bytes = std::make_unique<schema::Size>(end, -1, -1);
}

}  // namespace kpack
