// The search starts from a sum of products, and reads one factor backwards through the stored steps
// of a softmax to the product behind the scores. All those steps are then written as one
// expression, in the result's own axes. What each axis is for shows in which operands mention it.
#include "compiler/passes/chains/find_attention.h"

#include <algorithm>
#include <set>

#include "compiler/ir/rewrite.h"
#include "compiler/passes/analysis/accesses.h"
#include "compiler/passes/analysis/sum_of_products.h"

namespace kpack {
namespace {

/// A mask that takes no more instructions than this is made where it is used, and not stored.
constexpr int64_t max_mask_instructions = 12;
/// An axis up to this long fits into a tile whole, so it serves as a group rather than as queries.
constexpr int64_t max_lone_group = 8;
constexpr int64_t max_group = 16;

/// Null unless it loads from a Compute that only a run can evaluate.
const Compute* compute_behind(const Expr& x) {
  const auto* compute =
      x.is(Op::load) && !x->tensor->is_constant ? tensor_of(x).as<Compute>() : nullptr;
  return compute != nullptr && x->dims.size() == compute->axes.size() ? compute : nullptr;
}

/// A float32 sum over one variable, of products that no condition covers.
std::optional<SumOfProducts> plain_product(const Expr& sum) {
  const std::optional<SumOfProducts> product = SumOfProducts::match(sum);
  const bool is_plain = product && sum.dtype() == DType::float32 && product->loops.size() == 1 &&
                        product->covered.is_value(1) && !sum[0]->has_reduce;
  return is_plain ? product : std::nullopt;
}

/// The only reduction in `x`, if nothing makes it conditional.
Expr lone_reduction(const Expr& x) {
  const std::vector<Expr> all = find_all(x, Op::reduce);
  const bool is_conditional = std::ranges::any_of(
      find_all(x, Op::when), [](const Expr& choice) { return choice->has_reduce; });
  return all.size() == 1 && !is_conditional ? all[0] : Expr();
}

bool is_cheap_mask(const Expr& x) {
  int64_t instructions = 0;
  bool is_plain = !x->has_reduce;
  visit(x, [&](const Expr& part) {
    instructions += instructions_in(part);
    is_plain &= !part.is(Op::check) && std::ranges::none_of(part->dims, &Dim::reads_data);
  });
  return is_plain && instructions <= max_mask_instructions;
}

/// What a score would be if its product, with its scale and its cap, were 0.
Expr mask_of(const Expr& x) {
  if (!x->has_reduce) return x;
  if (x.is(Op::add) || x.is(Op::maximum) || (x.is(Op::subtract) && !x[1]->has_reduce))
    return binary(x->op, mask_of(x[0]), mask_of(x[1]));
  if (x.is(Op::select) && !x[0]->has_reduce) return select(x[0], mask_of(x[1]), mask_of(x[2]));
  return x.is(Op::cast) ? cast(x.dtype(), mask_of(x[0])) : literal(x.dtype(), 0);
}

/// Gives each axis its role. False if some axis has none, or the features have not just one.
bool assign_axes(AttentionForm& form, const std::vector<Var>& axes) {
  std::vector<Var> shared;
  for (const Var& axis : axes) {
    if (axis.extent() == 1) continue;
    if (!form.score.mentions(axis)) {
      if (form.feature || !form.values.mentions(axis)) return false;
      form.feature = axis;
    } else {
      (form.keys.mentions(axis) || form.values.mentions(axis) ? form.batch : shared)
          .push_back(axis);
    }
  }
  const auto is_within = [](const Var& axis, int64_t most) {
    return axis.extent().is_constant() && axis.extent().constant() <= most;
  };
  std::ranges::stable_sort(shared, {}, [](const Var& axis) {
    return axis.extent().is_constant() ? axis.extent().constant() : INT64_MAX;
  });
  const auto take_last = [&](bool suits) {
    const Var axis = suits ? shared.back() : Var::index(1);
    if (suits) shared.pop_back();
    return axis;
  };
  form.query =
      take_last(shared.size() > 1 || (shared.size() == 1 && !is_within(shared[0], max_lone_group)));
  form.group = take_last(!shared.empty() && is_within(shared.back(), max_group));
  form.batch.insert(form.batch.end(), shared.begin(), shared.end());
  return form.feature && form.feature.extent().is_constant() && form.depth.extent().is_constant();
}

class Matcher {
 public:
  Matcher(const Uses& uses, Tensor result) : uses_(uses), result_(std::move(result)) {}

  /// `sum` is the result's reduction, and its term is `weight * value`.
  std::optional<AttentionForm> match(const Expr& sum, const Expr& weight, const Expr& value) {
    form_.key = sum->bound[0];
    const Expr logit = logit_of(weight);
    const Expr score = logit.defined() ? with_product(logit) : Expr();
    if (!score.defined() || !has_steps_to_itself()) return std::nullopt;

    const Expr products = lone_reduction(score);
    form_.depth = products->bound[0];
    const bool has_keys_first = products[0][0].mentions(form_.key);
    Expr scale = literal(DType::float32, 1);
    const Expr keys = uncopied(products[0][has_keys_first ? 0 : 1], &scale);
    const Expr queries = uncopied(products[0][has_keys_first ? 1 : 0], &scale);
    const Expr values = uncopied(value, nullptr);
    const Expr whole =
        Rewriter().replace(products, reduce(Op::add, {form_.depth}, queries * scale * keys))(
            with_masks_inlined(score));
    const Compute& compute = *result_.as<Compute>();
    const Expr mean = reduce(Op::add, {form_.key}, whole * values);
    return describe(with_divided_axes_split(
        compute_over(compute.axes, Rewriter().replace(sum, mean)(compute.body), result_->origin)));
  }

 private:
  /// What is stored where `x` loads, if that is a step of the softmax.
  Expr step(const Expr& x) {
    const Compute* compute = compute_behind(x);
    if (compute == nullptr) return x;
    steps_.insert(tensor_of(x));
    return element_of(*compute, x->dims);
  }

  /// Whether `reduction` combines `term` over all the keys.
  bool spans_keys(const Expr& reduction, Op combiner, const Expr& term) {
    if (!reduction.is(Op::reduce) || reduction->combiner != combiner ||
        reduction.mentions(form_.key) || extents_of(reduction->bound) != Shape{form_.key.extent()})
      return false;
    const Expr own = substitute(reduction[0], reduction->bound[0], form_.key);
    return own.same_as(term) || step(own).same_as(step(term));
  }

  /// The x of a weight that is `exp(x - max(x)) / sum(exp(x - max(x)))`.
  Expr logit_of(const Expr& stored) {
    Expr weight = step(stored);
    if (weight.is(Op::select) && weight[0].same_as(is_nan(weight[2])) && weight[1].is_value(0)) {
      form_.has_zeros_for_nan = true;
      weight = step(weight[2]);
    }
    if (!weight.is(Op::multiply)) return {};
    const Expr inverse = step(weight[1]);
    const Expr power = step(weight[0]);
    const bool is_softmax = inverse.is(Op::divide) && inverse[0].is_value(1) &&
                            power.is(Op::exp_normal) && power[0].is(Op::subtract) &&
                            spans_keys(step(inverse[1]), Op::add, weight[0]) &&
                            spans_keys(step(power[0][1]), Op::maximum, power[0][0]);
    return is_softmax ? power[0][0] : Expr();
  }

  /// `x`, with as many stored steps written into it as bring the product of the keys to light.
  Expr with_product(const Expr& x) {
    if (x->has_reduce) {
      const Expr sum = lone_reduction(x);
      const auto product = sum.defined() ? plain_product(sum) : std::nullopt;
      const bool suits =
          product && product->inputs.mentions(form_.key) != product->weights.mentions(form_.key);
      return suits ? x : Expr();
    }
    for (const Expr& load : find_all(x, Op::load)) {
      const Compute* compute = compute_behind(load);
      const bool is_whole = std::ranges::all_of(x->vars.list(), [&](const Var& var) {
        return var->kind != Atom::Kind::index || load.mentions(var);
      });
      if (compute == nullptr || !is_whole) continue;
      const Expr inner = with_product(element_of(*compute, load->dims));
      if (!inner.defined()) continue;
      const Expr score = Rewriter().replace(load, inner)(x);
      if (!lone_reduction(score).defined()) continue;
      steps_.insert(tensor_of(load));
      return score;
    }
    return {};
  }

  bool has_steps_to_itself() const {
    std::map<Tensor, int> inside;
    for (const Tensor& operand : result_->operands) ++inside[operand];
    for (const Tensor& step : steps_) {
      for (const Tensor& operand : step->operands) ++inside[operand];
    }
    return std::ranges::all_of(steps_, [&](const Tensor& t) { return inside[t] == uses_.at(t); });
  }

  /// Looks through copies of queries, keys or values. If `scale` is given, it collects their
  /// factors.
  Expr uncopied(const Expr& x, Expr* scale) {
    const auto is_factor = [&](const Expr& y) {
      return scale != nullptr && y.is(Op::multiply) && !y[1].mentions(form_.key) &&
             !y[1].mentions(form_.depth) && !y[1]->has_reduce;
    };
    if (is_factor(x)) {
      *scale = *scale * x[1];
      return uncopied(x[0], scale);
    }
    if (x.is(Op::cast)) return cast(x.dtype(), uncopied(x[0], nullptr));
    const Compute* compute = compute_behind(x);
    if (compute == nullptr) return x;
    const Expr element = element_of(*compute, x->dims);
    Expr source = is_factor(element) ? element[0] : element;
    if (source.is(Op::cast) && is_half(source[0].dtype())) source = source[0];
    if (!source.is(Op::load) || !stride_of(position_of(source), form_.key)) return x;
    copies_.insert(tensor_of(x));
    return uncopied(element, scale);
  }

  Expr with_masks_inlined(const Expr& x) {
    if (x.is(Op::reduce)) return x;
    if (x->has_reduce) {
      Rewriter parts;
      for (const Expr& operand : x->operands) parts.replace(operand, with_masks_inlined(operand));
      return parts(x);
    }
    for (const Expr& load : find_all(x, Op::load)) {
      const Compute* compute = compute_behind(load);
      if (compute == nullptr) continue;
      const Expr longer = Rewriter().replace(load, element_of(*compute, load->dims))(x);
      if (!is_cheap_mask(longer)) continue;
      copies_.insert(tensor_of(load));
      return with_masks_inlined(longer);
    }
    return x;
  }

  /// `whole` is the result, with a reduction over `score * values` standing for the mean.
  std::optional<AttentionForm> describe(const Tensor& whole) {
    const Nest nest = nest_of(whole);
    const std::vector<Expr> sums = find_all(nest.value, Op::reduce);
    if (sums.size() != 2 || !sums[0][0].is(Op::multiply) || !sums[1][0].is(Op::multiply))
      return std::nullopt;
    form_.result = nest.value;
    form_.position = nest.position;
    form_.mean = sums[0];
    form_.score = sums[0][0][0];
    form_.values = sums[0][0][1];
    form_.products = sums[1];
    form_.queries = sums[1][0][0];
    form_.keys = sums[1][0][1];
    if (const Expr mask = mask_of(form_.score); mask.mentions(form_.key)) form_.mask = mask;
    steps_.merge(copies_);
    form_.parts = {steps_.begin(), steps_.end()};
    form_.parts.push_back(result_);
    // Constant keys or values are weights, which do better packed.
    const auto varies = [](const Expr& x) {
      return std::ranges::any_of(tensors_read(x), [](const Tensor& t) { return t->reads_input; });
    };
    return varies(form_.keys) && varies(form_.values) && assign_axes(form_, nest.axes)
               ? std::optional(form_)
               : std::nullopt;
  }

  const Uses& uses_;
  Tensor result_;
  AttentionForm form_;
  std::set<Tensor> steps_;   ///< From the scores to the weights.
  std::set<Tensor> copies_;  ///< Of keys, values and masks. Something else may still need them.
};

}  // namespace

std::map<Tensor, AttentionForm> find_attention(const Graph& graph) {
  const Uses uses = count_uses(graph);
  std::map<Tensor, AttentionForm> found;
  for (const Tensor& tensor : tensors_of(graph)) {
    const auto* compute = tensor.as<Compute>();
    const Expr sum = compute != nullptr && compute->body->has_reduce && tensor.size() != 0
                         ? lone_reduction(compute->body)
                         : Expr();
    if (!sum.defined() || !plain_product(sum)) continue;
    for (const size_t side : {0, 1}) {
      if (auto form = Matcher(uses, tensor).match(sum, sum[0][side], sum[0][1 - side]))
        found.emplace(tensor, *std::move(form));
    }
  }
  return found;
}

}  // namespace kpack
