#include <fmt/format.h>

#include "compiler/ir/print.h"
#include "compiler/passes/plan/plan.h"

namespace kpack {
namespace {

std::string list(const Plan& plan, const std::vector<size_t>& buffers) {
  std::vector<std::string> names;
  for (const size_t i : buffers) {
    names.push_back(fmt::format("b{}", i));
    if (plan.whole_of(i) != i) names.back() += fmt::format(" in b{}", plan.whole_of(i));
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

std::string describe(const Plan& plan, const Task& task) {
  const std::string start = fmt::format("    stream {}: ", task.stream);
  const char* kind = schema::EnumNameStepKind(task.kind);
  if (task.writes.empty()) return fmt::format("{}{} {}\n", start, kind, task.event);
  return fmt::format("{}{} = {}({}){}\n", start, list(plan, task.writes), kind,
                     list(plan, task.reads),
                     task.origin.text.empty() ? "" : "  # " + on_one_line(task.origin.text));
}

}  // namespace

std::string to_string(const Plan& plan) {
  std::string text;
  for (size_t i = 0; const Buffer& buffer : plan.buffers) {
    std::string place = schema::EnumNameSpace(buffer.space);
    if (buffer.space == schema::Space::arena && !plan.regions.empty())
      place += " in " + plan.regions[plan.buffers[plan.whole_of(i)].index].name;
    text += fmt::format("  b{}: {}{}, {}\n", i++, name_of(buffer.dtype), to_string(buffer.shape),
                        place);
  }
  for (size_t i = 0; const Phase& phase : plan.phases) {
    text += fmt::format("  phase {}\n", i++);
    if (phase.epoch) text += fmt::format("    grow, for epoch {}\n", *phase.epoch);
    for (const Task& task : phase.tasks) text += describe(plan, task);
    if (phase.condition)
      text += fmt::format("    if {} is 0, go to phase {}\n", to_string(*phase.condition),
                          phase.otherwise);
    if (phase.next != i) text += fmt::format("    go to phase {}\n", phase.next);
  }
  return text;
}

}  // namespace kpack
