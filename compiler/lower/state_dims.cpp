#include "compiler/lower/state_dims.h"

#include <fmt/format.h>

#include <algorithm>

#include "packer/support/error.h"

namespace kpack {
namespace {

/// Stands for no bound, until it is certain that the dim is a length and so needs one.
constexpr int64_t open_bound = INT32_MAX;

bool is_known_beforehand(const Dim& dim) {
  return dim.is_constant() ||
         (dim.as_atom() != nullptr && dim.as_atom()->kind == Atom::Kind::symbol);
}

/// What a guard demands that `before` equals, if the new value's dim is one of those two.
std::optional<Dim> tie_of(const Dim& before, const Dim& after, const std::vector<Guard>& guards) {
  for (const Guard& guard : guards) {
    if (guard.first != before && guard.second != before) continue;
    const Dim& other = guard.first == before ? guard.second : guard.first;
    if (is_known_beforehand(other) && (after == before || after == other) &&
        guard.at_least_zero == min(guard.first - guard.second, guard.second - guard.first))
      return other;
  }
  return std::nullopt;
}

}  // namespace

StateDims::StateDims(const Model& model, const InputOverrides& overrides)
    : graph_(model.graph), overrides_(overrides) {
  if (overrides.state.contains(model.name)) links_ = overrides.state.at(model.name);
}

size_t StateDims::first_output() const {
  const auto has_first = [](const StateLink& link) { return !link.first.empty(); };
  return graph_.outputs.size() - links_.size() - std::ranges::count_if(links_, has_first);
}

/// One run's new value is the next one's old, so a bound on either holds for both.
void StateDims::note_bound(const Atom& dim, const std::string& output, size_t axis) {
  int64_t& bound =
      bounds_.try_emplace(dim.name, std::min(dim.range.high, open_bound)).first->second;
  const auto limit = [&](const DimSpec& given) {
    bound = std::min(bound, given.high.value_or(open_bound));
  };
  std::vector<std::string> aliases = {fmt::format("{}.{}", output, axis)};
  if (const auto spec = graph_.declared.find(output);
      spec != graph_.declared.end() && spec->second.shape && axis < spec->second.shape->size())
    aliases.push_back(spec->second.shape->at(axis).name);
  for (const std::string& alias : aliases) {
    if (overrides_.dims.contains(alias)) limit(overrides_.dims.at(alias));
  }
  if (const auto shape = overrides_.shapes.find(output);
      shape != overrides_.shapes.end() && axis < shape->second.size())
    limit(shape->second[axis]);
}

/// Later tries narrow a dim to the lengths that a run can start from, but the last run leaves more.
int64_t StateDims::most_of(const Atom& dim) const {
  const int64_t given = bounds_.at(dim.name);
  return given < open_bound ? given : std::min(dim.range.high, open_bound);
}

void StateDims::open(std::vector<Tensor>& inputs, Symbols& symbols) {
  Symbols dims;
  for (const Tensor& input : std::span(inputs).first(inputs.size() - links_.size())) {
    for (const Var& dim : input->dims.list()) dims.try_emplace(dim->name, dim);
  }
  const std::span state = std::span(inputs).last(links_.size());
  for (size_t i = 0; i < state.size(); ++i) {
    if (state[i].as<Placeholder>() == nullptr)
      throw Error("input \"{}\" cannot take both --state and --const", links_[i].input);
    for (size_t axis = 0; const Dim& dim : state[i].shape()) {
      if (!dim.is_constant()) note_bound(*dim.as_atom(), links_[i].output, axis);
      ++axis;
    }
  }
  const auto dim_for = [&](const Atom& symbol) -> Dim {
    if (const auto tie = ties_.find(symbol.name); tie != ties_.end())
      return tie->second.is_fixed() ? Dim(tie->second.low) : dims.at(tie->second.name);
    return Var(Atom::Kind::late, symbol.name, 0, most_of(symbol));
  };
  for (size_t i = 0; i < state.size(); ++i) {
    Shape shape = state[i].shape();
    for (Dim& dim : shape) {
      if (dim.is_constant()) continue;
      const std::string name = dim.as_atom()->name;
      if (!dims.contains(name)) dims[name] = symbols[name] = dim_for(*dim.as_atom());
      dim = dims.at(name);
    }
    state[i] = placeholder(state[i].dtype(), shape, links_[i].input);
  }
}

bool StateDims::learn(const Graph& graph) {
  const size_t known = ties_.size();
  for (size_t i = 0; i < links_.size(); ++i) {
    const Tensor& before = graph.inputs[graph.inputs.size() - links_.size() + i];
    const Tensor& after = graph.outputs[first_output() + i];
    for (int64_t axis = 0; axis < std::min(before.rank(), after.rank()); ++axis) {
      if (is_known_beforehand(before.dim(axis))) continue;
      const std::optional<Dim> tie = tie_of(before.dim(axis), after.dim(axis), graph.guards);
      if (!tie) continue;
      ties_.try_emplace(before.dim(axis).as_atom()->name,
                        tie->is_constant() ? DimSpec::fixed(tie->constant())
                                           : DimSpec{0, std::nullopt, tie->as_atom()->name});
    }
  }
  return ties_.size() > known;
}

int64_t StateDims::bound_of(const Var& dim, bool grows) const {
  const int64_t bound = grows ? most_of(*dim.get()) : dim->range.high;
  if (bound < open_bound) return bound;
  throw Error(
      "its dim \"{0}\" has no bound, and state must have one\n"
      "  fix it with --dim {1}=N, or bound it with --dim {1}={2}..N",
      dim->name, shell_word(dim->name), grows ? 0 : 1);
}

}  // namespace kpack
