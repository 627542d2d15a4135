#include "compiler/driver/find_targets.h"

#include "compiler/driver/request.h"

namespace kpack {
namespace {

constexpr std::string_view ascend_prefix = "ascend:";

std::optional<Target> find_ascend_target(const std::string& name, const std::string& host) {
  const std::string soc = name.substr(ascend_prefix.size());
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-';
  };
  std::optional<Target> target = find_target(host);
  if (!target || soc.empty() || !std::ranges::all_of(soc, is_allowed)) return std::nullopt;
  target->name = name;
  target->soc = soc;
  return target;
}

}  // namespace

std::vector<Target> find_targets(const std::vector<std::string>& names) {
  if (names.empty()) throw BadRequest("there is no target to compile for");
  const auto is_cpu = [](const std::string& name) { return !name.starts_with(ascend_prefix); };
  const auto first_cpu = std::ranges::find_if(names, is_cpu);
  const std::string host = first_cpu != names.end() ? *first_cpu : "native";
  std::vector<Target> targets;
  for (const std::string& name : names) {
    const std::optional<Target> target =
        is_cpu(name) ? find_target(name) : find_ascend_target(name, host);
    if (!target) {
      throw BadRequest("--target: there is no target \"{}\"; `kpack targets` lists them",
                       find_target(host) ? name : host);
    }
    if (std::ranges::count(targets, target->name, &Target::name) == 0) targets.push_back(*target);
  }
  return targets;
}

}  // namespace kpack
