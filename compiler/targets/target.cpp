#include "compiler/targets/target.h"

#include <algorithm>

#include "compiler/targets/families.h"

namespace kpack {

Target microcontroller() {
  Target target;
  target.pointer_bits = 32;
  target.has_one_core = target.has_little_memory = true;
  target.issues_in_order = target.wants_small_code = true;
  target.l1_bytes = target.l2_bytes = 0;
  target.cache_bytes_per_cycle = target.memory_bytes_per_cycle = 4;
  // As an STM32F4 has at its full speed.
  target.flash = {
      .line_bytes = 16, .wait_cycles = 5, .code_cache_bytes = 1024, .data_cache_bytes = 128};
  target.multiply_adds_per_cycle = target.vector_loads_per_cycle = 1;
  target.vector_bytes = 0;
  target.accumulators_in_flight = 1;
  target.call_stack_bytes = 0;
  return target;
}

const std::vector<Target>& all_targets() {
  static const std::vector<Target> targets = [] {
    std::vector<Target> all;
    for (const auto family : {x86_targets, arm_targets, riscv_targets})
      std::ranges::move(family(), std::back_inserter(all));
    return all;
  }();
  return targets;
}

std::optional<Target> find_target(const std::string& name) {
  const std::string wanted = name == "native" ? native_x86_target() : name;
  const auto found = std::ranges::find(all_targets(), wanted, &Target::name);
  return found != all_targets().end() ? std::optional(*found) : std::nullopt;
}

}  // namespace kpack
