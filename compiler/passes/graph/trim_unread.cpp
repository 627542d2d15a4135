// Decisions go from the outputs backwards, since a tensor's own reads narrow only once it has been
// trimmed. The graph is then rebuilt forwards.
#include "compiler/passes/graph/trim_unread.h"

#include <algorithm>

#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

/// For each axis, the only step that is read, if there is just one.
using Steps = std::vector<std::optional<Dim>>;

/// The index, if no loop changes it.
std::optional<Dim> fixed_step(const Dim& index) {
  Rewriter first;
  for (const Var& var : index.vars().list()) {
    if (var->kind != Atom::Kind::index) continue;
    if (!proves(-var.high())) return std::nullopt;
    first.replace(var, 0);
  }
  // It will be evaluated without the conditions that its reader has, so its own loads may need
  // none.
  const Dim step = first(index);
  const bool is_safe = !step.reads_data() ||
                       std::ranges::all_of(find_all(Expr(step), Op::load), [](const Expr& load) {
                         return inside(position_of(load), tensor_of(load).size()).is_value(1);
                       });
  return is_safe ? std::optional(step) : std::nullopt;
}

class Trimmer {
 public:
  explicit Trimmer(const Graph& graph) {
    for (const Tensor& root : roots_of(graph)) keep_whole(root);
    const std::vector<Tensor> order = tensors_of(graph);
    for (auto tensor = order.rbegin(); tensor != order.rend(); ++tensor) decide(*tensor);
    for (const Tensor& tensor : order) rebuilt(tensor);
  }

  Tensor rebuilt(const Tensor& tensor) {
    if (const auto known = rebuilt_.find(tensor); known != rebuilt_.end()) return known->second;
    const auto* compute = tensor.as<Compute>();
    if (compute == nullptr)
      return rebuilt_[tensor] = with_operands(tensor, [&](const Tensor& t) { return rebuilt(t); });
    const auto trimmed = trimmed_.find(tensor);
    const bool is_same =
        std::ranges::all_of(tensor->operands, [&](const Tensor& t) { return rebuilt(t) == t; });
    if (trimmed == trimmed_.end() && is_same) return rebuilt_[tensor] = tensor;
    Compute now = trimmed != trimmed_.end() ? trimmed->second : *compute;
    now.body = Rewriter([&](const Expr& x) { return x.is(Op::load) ? reread(x) : x; })(now.body);
    return rebuilt_[tensor] =
               make_tensor(tensor.dtype(), extents_of(now.axes), now, {}, tensor->origin);
  }

 private:
  void keep_whole(const Tensor& tensor) { steps_[tensor] = Steps(tensor.shape().size()); }

  void note(const Expr& load) {
    const Tensor tensor = tensor_of(load);
    if (load->dims.size() != tensor.shape().size()) return keep_whole(tensor);
    const auto [known, is_new] = steps_.try_emplace(tensor, load->dims.size());
    for (size_t i = 0; std::optional<Dim>& step : known->second) {
      const Dim& index = load->dims[i];
      const Dim& extent = tensor.shape()[i++];
      if (!(is_new || step) || proves(1 - extent)) continue;
      const std::optional<Dim> own = fixed_step(index);
      step = is_new || own == step ? own : std::nullopt;
    }
  }

  /// The readers may have had a condition that kept their step in range. It is clamped only once,
  /// so that it has one form however far back it is handed.
  Dim in_range(const Dim& step, const Dim& extent) {
    if (clamped_.contains(step.fingerprint().add(extent.fingerprint()))) return step;
    Dim clamped = clamp(step, 0, max(extent - 1, 0));
    clamped_.insert(clamped.fingerprint().add(extent.fingerprint()));
    return clamped;
  }

  void decide(const Tensor& tensor) {
    const auto* whole = tensor.as<Compute>();
    if (whole == nullptr) {
      for (const Tensor& operand : tensor->operands) keep_whole(operand);
      return;
    }
    Compute compute = *whole;
    Rewriter narrow;
    for (size_t i = 0; i < compute.axes.size() && !tensor->is_constant; ++i) {
      const std::optional<Dim>& step = steps_.at(tensor)[i];
      if (!step) continue;
      const Dim extent = compute.axes[i].extent();
      narrow.replace(compute.axes[i], in_range(*step, extent));
      compute.axes[i] = Var::index(min(extent, 1));
    }
    if (compute.axes != whole->axes) {
      compute.body = narrow(compute.body);
      trimmed_[tensor] = compute;
    }
    for (const Expr& load : find_all(compute.body, Op::load)) note(load);
    // What the narrower body no longer reads is still walked, and then dropped.
    for (const Tensor& operand : tensor->operands) steps_.try_emplace(operand, operand.rank());
  }

  Expr reread(const Expr& load) {
    const Tensor tensor = tensor_of(load);
    Index index = load->dims;
    if (trimmed_.contains(tensor)) {
      for (size_t i = 0; i < index.size(); ++i) index[i] = steps_.at(tensor)[i] ? 0 : index[i];
    }
    return rebuilt(tensor).stored(index);
  }

  std::map<Tensor, Steps> steps_;
  FingerprintSet clamped_;
  std::map<Tensor, Compute> trimmed_;  ///< Their bodies still read the old tensors.
  std::map<Tensor, Tensor> rebuilt_;
};

}  // namespace

Graph trim_unread(Graph graph) {
  Trimmer trimmer(graph);
  replace_roots(graph, [&](const Tensor& root) { return trimmer.rebuilt(root); });
  return graph;
}

}  // namespace kpack
