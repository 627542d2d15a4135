#include "compiler/ir/scope.h"

#include <algorithm>
#include <atomic>

#include "compiler/ir/print.h"
#include "compiler/ir/rewrite.h"
#include "compiler/ir/shape_arithmetic.h"
#include "packer/support/error.h"

namespace kpack {
namespace {

thread_local Scope* innermost = nullptr;

}  // namespace

struct Scope::Shared {
  DimRanges ranges;
  std::vector<Var> late_dims;
  FingerprintMap<Var> derived_dims;
  Var seed;
  uint32_t draw_count = 0;
};

Scope::Scope(DimRanges ranges)
    : outer_(innermost),
      shared_(outer_ != nullptr ? outer_->shared_ : std::make_shared<Shared>()),
      start_(placeholder(DType::none, {})),
      place_(outer_ != nullptr ? outer_->place_ : Place()) {
  shared_->ranges.merge(ranges);
  innermost = this;
}

Scope::Scope(const Var& counter) : Scope() { counter_ = counter; }

Scope::~Scope() { innermost = outer_; }

bool Scope::exists() { return innermost != nullptr; }

Scope& Scope::current() {
  if (innermost == nullptr) throw std::logic_error("no graph is being built");
  return *innermost;
}

Origin Scope::origin() { return innermost != nullptr ? innermost->place_.origin : Origin(); }

void Scope::start_op(std::string label, std::vector<std::string> outputs) {
  static std::atomic<uint64_t> count = 0;
  place_ = {{++count, std::move(label)}, std::move(outputs)};
}

std::string Scope::dim_name(size_t output, int64_t axis) const {
  const std::vector<std::string>& outputs = place_.outputs;
  if (output < outputs.size() && !outputs[output].empty())
    return fmt::format("{}.{}", outputs[output], axis);
  const auto named = std::ranges::find_if_not(outputs, &std::string::empty);
  return fmt::format("{}.{}.{}", named != outputs.end() ? *named : "", output, axis);
}

void Scope::clear() {
  graph_ = {};
  guarded_.clear();
  dims_.clear();
}

Interval Scope::range_named(const std::string& name) const {
  const auto known = shared_->ranges.find(name);
  return known != shared_->ranges.end() ? known->second : Interval();
}

Var Scope::late_dim(const std::string& name, Dim low, std::optional<Dim> high) {
  const Interval range = range_named(name);
  if (range.low > low.range().low) low = max(low, range.low);
  if (range.high != Interval::infinity) high = high ? min(*high, range.high) : range.high;
  return shared_->late_dims.emplace_back(high ? Atom::Kind::late : Atom::Kind::growing, name, low,
                                         high.value_or(Interval::infinity));
}

const std::vector<Var>& Scope::late_dims() const { return shared_->late_dims; }

Var Scope::derived_dim(const Expr& formula, const Dim& low, const Dim& high) {
  Var& dim = shared_->derived_dims[formula->fingerprint];
  if (!dim) dim = Var(Atom::Kind::derived, "", low, high, 1, formula.node());
  return dim;
}

std::optional<Dim> Scope::dim_of(const Expr& integer) const {
  if (const auto known = dims_.find(integer->fingerprint); known != dims_.end())
    return known->second;
  return outer_ != nullptr ? outer_->dim_of(integer) : std::nullopt;
}

std::optional<bool> Scope::assumed(const Dim& condition) const {
  if (condition.is_constant()) return condition != 0;
  const auto known = assumed_.find(condition.fingerprint());
  if (known != assumed_.end()) return known->second;
  return outer_ != nullptr ? outer_->assumed(condition) : std::nullopt;
}

Scope::Draw Scope::draw() {
  if (!shared_->seed) shared_->seed = Var(Atom::Kind::symbol, "seed", INT32_MIN, INT32_MAX);
  Draw draw{shared_->seed, shared_->draw_count++, {}};
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    if (scope->counter_) draw.counters.push_back(scope->counter_);
  }
  return draw;
}

Var Scope::seed() const { return shared_->seed; }

void Scope::add(Guard guard) {
  if (guarded_.insert(guard.at_least_zero.fingerprint()).second)
    graph_.guards.push_back(std::move(guard));
}

Graph Scope::finish(std::vector<Tensor> inputs, std::vector<Tensor> outputs) {
  graph_.inputs = std::move(inputs);
  graph_.outputs = std::move(outputs);
  return std::move(graph_);
}

Graph Scope::finish_nested(std::vector<Tensor> inputs, std::vector<Tensor> outputs,
                           std::vector<Tensor>& captured) {
  Graph graph = finish(std::move(inputs), std::move(outputs));
  std::map<Tensor, Tensor> inside;
  const auto capture = [&](const Tensor& outer) {
    graph.inputs.push_back(placeholder(outer.dtype(), outer.shape()));
    return inside[outer] = graph.inputs.back();
  };
  for (const Tensor& outer : captured) capture(outer);
  const std::function<Tensor(const Tensor&)> enclose = [&](const Tensor& tensor) {
    if (!tensor->reads_input) return tensor;
    if (const auto known = inside.find(tensor); known != inside.end()) return known->second;
    if (start_ < tensor) return inside[tensor] = with_operands(tensor, enclose);
    captured.push_back(tensor);
    return capture(tensor);
  };
  replace_roots(graph, enclose);
  return graph;
}

void require(const Dim& at_least_zero, const std::string& message, const Dim& first,
             const Dim& second) {
  const Expr condition = holds(at_least_zero);
  if (condition.is_value(1)) return;
  if (condition.is_value(0))
    throw Error("{}, but they are {} and {}", message, to_string(first), to_string(second));
  Scope::current().add(
      {at_least_zero, fmt::format("{}: {}", Scope::label(), message), first, second});
}

Dim require_equal(const Dim& a, const Dim& b, const std::string& message) {
  if (a == b) return a;
  require(min(a - b, b - a), message, a, b);
  return b.is_constant() || (b.as_atom() != nullptr && b.as_atom()->is_var() &&
                             a.as_atom() == nullptr && !a.is_constant())
             ? b
             : a;
}

Dim as_dim(const Expr& value, const Dim& low, const std::optional<Dim>& high,
           const std::string& what, std::string name) {
  const Expr resolved = resolve(cast(DType::int64, value));
  if (auto dim = symbolic_value(resolved)) {
    if (dim->is_constant()) return *dim;
    if (low != -Interval::infinity)
      require(*dim - low, what + " must be at least its lower bound", *dim, low);
    if (high) require(*high - *dim, what + " must be at most its upper bound", *dim, *high);
    return *std::move(dim);
  }
  Scope& scope = Scope::current();
  // A Range of n is max(n, 0) long, and n often sizes something else too.
  if (const auto known = scope.dim_of(max(resolved, 0)); known && low == 0) {
    as_dim(min(resolved, 0), 0, 0, what);
    scope.note_dim(resolved, *known);
    return *known;
  }
  if (name.empty()) name = fmt::format("{} of {}", what, scope.dim_name(0, 0));
  const Var dim = scope.late_dim(name, low, high);
  scope.add({dim, compute(DType::int64, {}, [&](const Index&) { return resolved; }),
             fmt::format("{}: {}", Scope::label(), what)});
  // A bound that only keeps arithmetic safe must not come to size a buffer.
  if (!high || !high->is_constant() || high->constant() < INT32_MAX) scope.note_dim(resolved, dim);
  return dim;
}

}  // namespace kpack
