#include "compiler/passes/graph/widen_halves.h"

#include <algorithm>

#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

constexpr DType wide = DType::float32;
/// A larger constant is a weight, and would only double the pack.
constexpr int64_t max_wide_constant = 4096;

class Widener {
 public:
  explicit Widener(const Graph& graph) : roots_(roots_of(graph)) {}

  Tensor operator()(const Tensor& old, const Tensor& now) {
    const auto* compute = now.as<Compute>();
    if (compute == nullptr) return now;
    const Expr body = originals_.empty() ? compute->body : Rewriter([&](const Expr& x) {
      return x.is(Op::cast) && x.dtype() == wide && x[0].is(Op::load) ? unrounded(x[0]).value_or(x)
                                                                      : x;
    })(compute->body);
    // An output that only moves data, such as a cache of keys, is not worth a second copy.
    const bool stays = !is_half(now.dtype()) || compute->must_round ||
                       (now->is_constant && now.size().constant() > max_wide_constant) ||
                       (!body.is(Op::cast) && std::ranges::count(roots_, old) > 0);
    const std::optional<Expr> value = stays ? std::nullopt : unrounded(body);
    if (!value) return with_body(now, body);
    const Tensor original = compute_over(compute->axes, *value, now->origin);
    const std::vector<Var> axes = variables_over(now.shape());
    const Tensor rounded = compute_over(axes, cast(now.dtype(), original(axes)), now->origin);
    originals_[rounded] = original;
    return rounded;
  }

 private:
  /// A 16-bit float as it was before it was rounded, if it was.
  std::optional<Expr> unrounded(const Expr& x) const {
    if (x.is(Op::cast)) return cast(wide, x[0]);
    if (x.is(Op::load) && originals_.contains(tensor_of(x)))
      return originals_.at(tensor_of(x)).stored(x->dims);
    if (!x.is(Op::when) && !x.is(Op::select)) return std::nullopt;
    const std::optional<Expr> then = unrounded(x[1]);
    const std::optional<Expr> otherwise = unrounded(x[2]);
    if (!then && !otherwise) return std::nullopt;
    const Expr a = then.value_or(cast(wide, x[1]));
    const Expr b = otherwise.value_or(cast(wide, x[2]));
    return x.is(Op::when) ? when(x[0], a, b) : select(x[0], a, b);
  }

  std::vector<Tensor> roots_;
  std::map<Tensor, Tensor> originals_;
};

}  // namespace

Graph widen_halves(Graph graph) {
  const Widener widener(graph);
  return rewrite_graph(std::move(graph), widener);
}

}  // namespace kpack
