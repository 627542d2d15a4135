#include "compiler/driver/find_state.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/driver/request.h"
#include "compiler/frontend/tflite_state.h"

namespace kpack {
namespace {

using Texts = std::vector<std::string>;

/// What each * of `pattern` stands for in `name`, if the two match. Earlier ones take the least.
std::optional<Texts> match(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos)
    return pattern == name ? std::optional(Texts()) : std::nullopt;
  if (!name.starts_with(pattern.substr(0, star))) return std::nullopt;
  for (size_t end = star; end <= name.size(); ++end) {
    std::optional<Texts> texts = match(pattern.substr(star + 1), name.substr(end));
    if (!texts) continue;
    texts->emplace(texts->begin(), name.substr(star, end - star));
    return texts;
  }
  return std::nullopt;
}

std::string filled(const std::string& pattern, const Texts& texts) {
  std::string name;
  for (auto text = texts.begin(); const char c : pattern)
    name += c == '*' ? *text++ : std::string(1, c);
  return name;
}

std::string excerpt_of(const Texts& names) {
  constexpr size_t shown = 8;
  return fmt::format("{}{}", fmt::join(std::span(names).first(std::min(names.size(), shown)), ", "),
                     names.size() > shown ? ", ..." : "");
}

/// Adds the pairs that IN=OUT names in one graph, and tells whether there are any.
bool add_pairs(const ModelGraph& graph, const std::string& setting, std::vector<StateLink>& links) {
  const size_t at = setting.find('=');
  const std::string before = setting.substr(0, at);
  const std::string after = at != std::string::npos ? setting.substr(at + 1) : "";
  if (before.empty() || after.empty() ||
      std::ranges::count(before, '*') != std::ranges::count(after, '*')) {
    throw BadRequest("--state: expected IN=OUT, with as many * on each side, but found \"{}\"",
                     setting);
  }
  bool is_found = false;
  for (const TensorSpec& input : graph.inputs) {
    const std::optional<Texts> texts = match(before, input.name);
    if (!texts) continue;
    is_found = true;
    const std::string output = filled(after, *texts);
    const auto known = std::ranges::find(links, input.name, &StateLink::input);
    if (known != links.end() && known->output != output)
      throw Error("--state pairs \"{}\" with both \"{}\" and \"{}\"", input.name, known->output,
                  output);
    if (std::ranges::count(graph.outputs, output) == 0) {
      throw Error("--state pairs \"{}\" with \"{}\", but there is no such output; there are {}",
                  input.name, output, excerpt_of(graph.outputs));
    }
    if (known == links.end()) links.push_back({input.name, output, {}});
  }
  return is_found;
}

bool add_variables(ModelGraph& graph, std::vector<StateLink>& links) {
  const std::vector<OpenVariable> variables = open_variables(graph);
  for (const auto& [before, after, first] : variables) links.push_back({before, after, first});
  return !variables.empty();
}

[[noreturn]] void refuse(const std::vector<Model>& models, const std::string& setting) {
  if (setting.empty()) {
    throw Error(
        "--state with no value keeps a TFLite model's variables, but there are none\n"
        "  name an input and the output that it follows from, with --state IN=OUT");
  }
  Texts names;
  for (const Model& model : models) {
    for (const TensorSpec& input : model.graph.inputs) names.push_back(input.name);
  }
  throw Error("--state names \"{}\", but there is no such input; there {}{}",
              setting.substr(0, setting.find('=')), names.empty() ? "are none" : "are ",
              excerpt_of(names));
}

}  // namespace

std::map<std::string, std::vector<StateLink>> find_state(std::vector<Model>& models,
                                                         const std::vector<std::string>& settings) {
  std::map<std::string, std::vector<StateLink>> links;
  std::set<std::string> seen;
  for (const Model& model : models) {
    if (!links.try_emplace(model.name).second && !settings.empty())
      throw Error("two entries have the name \"{}\"", model.name);
  }
  for (const std::string& setting : settings) {
    if (!seen.insert(setting).second) continue;
    bool is_found = false;
    for (Model& model : models) {
      is_found |= setting.empty() ? add_variables(model.graph, links[model.name])
                                  : add_pairs(model.graph, setting, links[model.name]);
    }
    if (!is_found) refuse(models, setting);
  }
  for (Model& model : models) {
    // A variable's new value was never an output for being that, so it may stay one.
    for (const StateLink& link : links[model.name]) {
      if (link.first.empty()) std::erase(model.graph.outputs, link.output);
    }
  }
  return links;
}

void put_state_last(ModelGraph& graph, const std::vector<StateLink>& links) {
  for (const StateLink& link : links) {
    const auto input = std::ranges::find(graph.inputs, link.input, &TensorSpec::name);
    std::rotate(input, input + 1, graph.inputs.end());
    graph.outputs.push_back(link.output);
  }
  for (const StateLink& link : links) {
    if (!link.first.empty()) graph.outputs.push_back(link.first);
  }
}

}  // namespace kpack
