#include "compiler/passes/graph/merge_repeats.h"

#include <set>

#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

/// Gives equal Computes equal fingerprints, by writing them all in the same variables.
class Canon {
 public:
  Fingerprint of(const Tensor& tensor) {
    const Compute& compute = *tensor.as<Compute>();
    const std::vector<Var> axes = twins(compute.axes, 0);
    const Expr body = Rewriter([&](const Expr& x) {
      if (x.is(Op::check)) return check(x[0], {});
      if (!x.is(Op::reduce)) return x;
      const std::vector<Var> loops = twins(x->bound, find_all(x, Op::reduce).size());
      return reduce(x->combiner, loops, Rewriter().replace(x->bound, join(loops))(x[0]));
    })(element_of(compute, join(axes)));
    Fingerprint key = body->fingerprint;
    for (const Var& axis : axes) key.add(axis->id);
    return key;
  }

 private:
  /// A reduction has a higher `level` than any inside it.
  std::vector<Var> twins(std::vector<Var> vars, size_t level) {
    for (size_t i = 0; Var& var : vars) {
      Var& twin = vars_[var.extent().fingerprint().add(level).add(i++)];
      if (!twin) twin = Var::index(var.extent());
      var = twin;
    }
    return vars;
  }

  FingerprintMap<Var> vars_;
};

}  // namespace

Graph merge_repeats(Graph graph) {
  const std::vector<Tensor> listed = roots_of(graph);
  const std::set<Tensor> roots(listed.begin(), listed.end());
  Canon canon;
  FingerprintMap<Tensor> known;
  return rewrite_graph(std::move(graph), [&](const Tensor& old, const Tensor& now) {
    if (now.as<Compute>() == nullptr || now->is_constant || roots.contains(old)) return now;
    return known.try_emplace(canon.of(now), now).first->second;
  });
}

}  // namespace kpack
