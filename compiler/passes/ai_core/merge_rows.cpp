#include "compiler/passes/ai_core/merge_rows.h"

#include <algorithm>
#include <set>

#include "compiler/codegen/ai_core/vector_math.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/ai_core/launches.h"

namespace kpack {
namespace {

/// A merged kernel may do this much more than its parts, since it saves their launches and stores.
constexpr double max_extra_work = 1.5;
/// This keeps tiles large, since every value takes room in the core.
constexpr int max_nodes = 160;

/// Counts the work of an expression. A part is computed in every loop around it, out to the
/// innermost one whose variable it mentions.
class Work {
 public:
  Work(const Expr& body, const std::vector<Var>& axes) { add(body, axes); }

  int nodes = 0;
  double operations = 0;

 private:
  void add(const Expr& x, std::vector<Var> loops) {
    while (!loops.empty() && !x.mentions(loops.back())) loops.pop_back();
    Fingerprint place = x->fingerprint;
    for (const Var& var : loops) place.add(var->fingerprint);
    if (!seen_.insert(place).second) return;
    loops.insert(loops.end(), x->bound.begin(), x->bound.end());
    double count = 1;
    for (const Var& var : loops) count *= likely(var.extent());
    operations += count;
    ++nodes;
    for (const Expr& operand : x->operands) add(operand, loops);
  }

  FingerprintSet seen_;
};

Expr inlining(const Tensor& part, const Expr& body) {
  return Rewriter([&](const Expr& x) {
    return x.is(Op::load) && tensor_of(x) == part ? element_read_by(x) : x;
  })(body);
}

bool is_computed_index(const Tensor& tensor) {
  const auto* compute = tensor.as<Compute>();
  return compute != nullptr && is_integer(tensor.dtype()) && tensor->dims.empty() &&
         !find_obstacle(compute->body);
}

class Merger {
 public:
  explicit Merger(const Graph& graph) : roots_(roots_of(graph)) {
    const std::vector<Tensor> order = tensors_of(graph);
    for (const Tensor& tensor : order) {
      for (const Tensor& operand : tensor->operands) readers_[operand].insert(tensor);
    }
    for (auto tensor = order.rbegin(); tensor != order.rend(); ++tensor) {
      if (!merged_.contains(*tensor) && suits_ai_core(*tensor)) grow(*tensor);
    }
  }

  /// `tensor` with its parts written into it. It still reads the tensors of the old graph.
  Tensor whole(const Tensor& tensor) const {
    return bodies_.contains(tensor) ? with_body(tensor, bodies_.at(tensor)) : tensor;
  }

 private:
  void grow(const Tensor& kernel) {
    const Compute& compute = *kernel.as<Compute>();
    Expr body = compute.body;
    double apart = Work(body, compute.axes).operations;
    std::set<Tensor> members = {kernel};
    std::set<Tensor> tried;
    // The youngest operand goes first, so that all of a part's readers have had their turn.
    for (std::vector<Tensor> parts = kernel->operands; !parts.empty();) {
      const Tensor part = parts.back();
      parts.pop_back();
      if (!tried.insert(part).second) continue;
      if (is_computed_index(part)) {
        body = inlining(part, body);
      } else {
        if (!suits_ai_core(part) || std::ranges::count(roots_, part) > 0 ||
            !std::ranges::includes(members, readers_[part], std::less<Tensor>()))
          continue;
        const Expr grown = inlining(part, body);
        const Work together(grown, compute.axes);
        const double own = Work(part.as<Compute>()->body, part.as<Compute>()->axes).operations;
        if (together.nodes > max_nodes || together.operations > max_extra_work * (apart + own) ||
            find_obstacle(grown))
          continue;
        body = grown;
        apart += own;
        members.insert(part);
        merged_.insert(part);
      }
      parts = tensors_read(body);
    }
    bodies_[kernel] = body;
  }

  std::vector<Tensor> roots_;
  std::map<Tensor, std::set<Tensor>> readers_;
  std::set<Tensor> merged_;
  std::map<Tensor, Expr> bodies_;
};

}  // namespace

Expr element_read_by(const Expr& load) {
  const Tensor source = tensor_of(load);
  const bool is_flat = load->dims.size() != source.shape().size();
  return element_of(*source.as<Compute>(),
                    is_flat ? unflatten(load->dims[0], source.shape()) : load->dims);
}

Graph merge_rows(Graph graph) {
  const Merger merger(graph);
  std::map<Tensor, Tensor> rebuilt;
  const auto replacement = [&](const Tensor& tensor) { return rebuilt.at(tensor); };
  for (const Tensor& tensor : tensors_of(graph))
    rebuilt[tensor] = with_operands(merger.whole(tensor), replacement);
  replace_roots(graph, replacement);
  return graph;
}

}  // namespace kpack
