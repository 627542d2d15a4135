#include "compiler/codegen/target.h"

#include <algorithm>

#include "compiler/codegen/targets/x86.h"

namespace kpack {

const std::vector<Target>& all_targets() {
  static const std::vector<Target> targets = x86_targets();
  return targets;
}

std::optional<Target> find_target(const std::string& name) {
  const std::string wanted = name == "native" ? native_x86_target() : name;
  const auto found = std::ranges::find(all_targets(), wanted, &Target::name);
  return found != all_targets().end() ? std::optional(*found) : std::nullopt;
}

}  // namespace kpack
