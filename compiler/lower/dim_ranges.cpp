#include "compiler/lower/dim_ranges.h"

#include <algorithm>
#include <numeric>

#include "compiler/ir/evaluate.h"
#include "compiler/ir/rewrite.h"
#include "packer/support/error.h"

namespace kpack {
namespace {

/// A size rises with the dim that it comes from. So many values past the bound must confirm it.
constexpr int64_t confirmations = 64;

/// The most that `var` can be while `dim` is at most `limit`.
std::optional<int64_t> greatest_within(const Dim& dim, const Var& var, int64_t limit) {
  const auto fits = [&](int64_t value) { return value_at(dim, var, value) <= limit; };
  int64_t inside = std::max<int64_t>(var->range.low, 0);
  if (!fits(inside)) return std::nullopt;
  int64_t outside = inside + 1;
  for (; fits(outside); outside *= 2) {
    if (outside > std::min<int64_t>(var->range.high, INT32_MAX)) return std::nullopt;
  }
  while (outside - inside > 1) {
    const int64_t middle = std::midpoint(inside, outside);
    (fits(middle) ? inside : outside) = middle;
  }
  for (int64_t value = outside; value < outside + confirmations; ++value) {
    if (fits(value)) return std::nullopt;
  }
  return inside;
}

bool is_open(const Var& dim) { return dim.low() == 0 && !dim->has_high(); }

bool cannot_be_empty(const Var& dim, const std::vector<Guard>& guards) {
  return std::ranges::any_of(guards, [&](const Guard& guard) {
    return guard.at_least_zero.mentions(dim) &&
           proves(-1 - substitute(guard.at_least_zero, dim, 0));
  });
}

}  // namespace

RangeFinder::RangeFinder(const InputOverrides& overrides, std::set<std::string>& dims,
                         std::set<std::string>& tensors)
    : overrides_(overrides), dims_(dims), tensors_(tensors) {
  for (const auto& [name, dim] : overrides.dims)
    ranges_[name] = {dim.low, dim.high.value_or(Interval::infinity)};
}

void RangeFinder::constrain(const std::string& name, const TensorSpec* declared,
                            const Tensor& tensor) {
  const auto demand = [&](int64_t axis, const DimSpec& wanted) {
    const Dim& dim = tensor.dim(axis);
    const std::string start = fmt::format("dim {} of \"{}\" must be ", axis, name);
    require(dim - wanted.low, start + "at least its lower bound", dim, wanted.low);
    if (!wanted.high) return;
    limits_.emplace_back(dim, *wanted.high);
    require(*wanted.high - dim, start + "at most its upper bound", dim, *wanted.high);
  };
  if (const auto shape = overrides_.shapes.find(name); shape != overrides_.shapes.end()) {
    tensors_.insert(name);
    if (std::ssize(shape->second) != tensor.rank()) {
      throw Error("\"{}\" has rank {}, but the command line gives it rank {}", name, tensor.rank(),
                  shape->second.size());
    }
    for (int64_t axis = 0; const DimSpec& wanted : shape->second) demand(axis++, wanted);
  }
  const bool is_declared =
      declared != nullptr && declared->shape && std::ssize(*declared->shape) == tensor.rank();
  for (int64_t axis = 0; !overrides_.dims.empty() && axis < tensor.rank(); ++axis) {
    for (const std::string& alias :
         {fmt::format("{}.{}", name, axis),
          is_declared ? declared->shape->at(static_cast<size_t>(axis)).name : ""}) {
      const auto wanted = overrides_.dims.find(alias);
      if (wanted == overrides_.dims.end() || input_dims_.contains(alias)) continue;
      dims_.insert(alias);
      demand(axis, wanted->second);
    }
  }
}

bool RangeFinder::lower_high(const Dim& dim, int64_t limit) {
  const std::vector<Var> sources = sources_of(dim.vars()).list();
  const std::optional<int64_t> most =
      sources.size() == 1 ? greatest_within(dim, sources[0], limit) : std::nullopt;
  if (!most || *most >= std::min(ranges_[sources[0]->name].high, sources[0]->range.high))
    return false;
  ranges_[sources[0]->name].high = *most;
  return true;
}

bool RangeFinder::learn(const Graph& graph, const std::vector<Var>& late_dims) {
  bool has_learnt = false;
  for (const auto& [dim, limit] : std::exchange(limits_, {})) has_learnt |= lower_high(dim, limit);
  for (const Var& dim : late_dims) {
    if (overrides_.dims.contains(dim->name)) dims_.insert(dim->name);
  }
  VarSet symbols;
  for (const Tensor& input : graph.inputs) symbols.add(input->dims);
  std::vector<Var> dims = symbols.list();
  // The dims of a loop are empty on the way, and a name that two dims share cannot tell them apart.
  for (const Report& report : graph.reports) {
    const auto is_namesake = [&](const Var& other) { return other->name == report.dim->name; };
    if (graphs_in(report.value).empty() && std::ranges::count_if(late_dims, is_namesake) == 1)
      dims.push_back(report.dim);
  }
  std::erase_if(
      dims, [&](const Var& dim) { return !is_open(dim) || !cannot_be_empty(dim, graph.guards); });
  return rule_out_empty(dims) || has_learnt;
}

bool RangeFinder::rule_out_empty(const std::vector<Var>& dims) {
  limits_.clear();
  bool has_learnt = false;
  for (const Var& dim : dims) {
    if (is_open(dim)) has_learnt |= std::exchange(ranges_[dim->name].low, 1) < 1;
  }
  return has_learnt;
}

}  // namespace kpack
