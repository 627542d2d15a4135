// sum (x - z) * w = sum x * w - z * sum w. The last sum leaves out the taps that fall in the
// padding, so it is tabulated for each kind of position: those near a border, and the interior.
#include "compiler/passes/graph/narrow_products.h"

#include <algorithm>

#include "compiler/ir/evaluate.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/graph/quantised.h"

namespace kpack {
namespace {

constexpr DType word = DType::int32;
/// A longer sum of bytes might overflow, which a float one must not.
constexpr int64_t most_float_terms = INT32_MAX / (255 * 255);
/// A float32 sum of this many is exact. One of a quarter as many can be read from its bits.
constexpr int64_t most_exact_terms = (1 << 24) / (255 * 255);

std::vector<Var> mentioned(std::vector<Var> vars, const Expr& x) {
  std::erase_if(vars, [&](const Var& var) { return !x.mentions(var); });
  return vars;
}

Shape extents_of(const std::vector<Var>& vars) {
  Shape shape;
  for (const Var& var : vars) shape.push_back(var.extent());
  return shape;
}

/// The positions along an axis that have the same taps in the padding are of one kind.
struct Kinds {
  Dim count() const { return axis.extent() - skipped; }
  Dim of(const Dim& position) const {
    return min(position, interior) + max(position - interior - skipped, 0);
  }
  Dim example(const Dim& kind) const { return kind + clamp(kind - interior, 0, 1) * skipped; }

  Var axis;
  Dim interior = 0;  ///< Its first position.
  Dim skipped = 0;   ///< How many more it has.
};

std::optional<Kinds> kinds_along(const Var& axis, const Expr& covered) {
  if (!axis.extent().is_constant()) return std::nullopt;
  Interval interior = {0, axis.extent().constant() - 1};
  for (const Expr& condition : conjuncts(covered)) {
    if (!condition.mentions(axis)) continue;
    if (!condition.is(Op::holds)) return std::nullopt;
    const Dim stride = stride_of(condition->dims[0], axis).value_or(0);
    const int64_t margin = (condition->dims[0] - stride * axis).range().low;
    if (stride == 0 || !stride.is_constant() || margin == -Interval::infinity) return std::nullopt;
    if (stride.constant() > 0) {
      interior.low = std::max(interior.low, -floor_divide(margin, stride.constant()));
    } else {
      interior.high = std::min(interior.high, floor_divide(margin, -stride.constant()));
    }
  }
  if (interior.high < interior.low) return Kinds{axis};
  return Kinds{axis, interior.low, interior.high - interior.low};
}

/// One such sum, within a Compute.
class Product {
 public:
  static std::optional<Product> match(const Expr& sum, const Tensor& owner, const Uses& uses) {
    if (sum->combiner != Op::add || (sum.dtype() != word && sum.dtype() != DType::float32))
      return std::nullopt;
    const bool is_padded = sum[0].is(Op::when) && sum[0][2].is_value(0);
    const Expr& term = is_padded ? sum[0][1] : sum[0];
    if (!term.is(Op::multiply)) return std::nullopt;
    const auto x = Quantised::match(term[0], uses);
    const auto w = Quantised::match(term[1], uses);
    if (!x || !w || x->stored->tensor->is_constant) return std::nullopt;

    Product product(sum, owner, is_padded ? sum[0][0] : literal(DType::boolean, 1), *x, *w);
    const Expr outside = cast(word, x->scale * w->scale) + x->zero;
    const bool overflows =
        is_float(sum.dtype()) && volume(extents_of(sum->bound)).range().high > most_float_terms;
    if (!mentioned(sum->bound, outside).empty() || overflows || !product.narrow_weights())
      return std::nullopt;
    return product;
  }

  /// The sum plus `bias`, which is an int32 made of constants.
  Expr rewrite(const Target& target, const Expr& bias, NarrowCopies& copies) const {
    if (suits_floats(target)) return in_floats(bias, copies);
    const auto [type, offset] = storage_for(target);
    const Expr input = cast(word, copies.of(x_, type, offset));
    const Expr zero = x_.zero - offset;
    Expr total = sum_of(input) + bias;
    if (!zero.is_value(0)) {
      const auto table = zero.is(Op::literal) ? tabulate(bias + sum_of(-zero))
                                              : tabulate(sum_of(literal(word, 1)));
      total = !table                 ? sum_of(input - zero) + bias
              : zero.is(Op::literal) ? sum_of(input) + *table
                                     : total - zero * *table;
    }
    return is_float(sum_.dtype()) ? cast(sum_.dtype(), total) * (x_.scale * w_.scale) : total;
  }

 private:
  Product(Expr sum, Tensor owner, Expr covered, Quantised x, Quantised w)
      : sum_(std::move(sum)),
        owner_(std::move(owner)),
        covered_(std::move(covered)),
        x_(std::move(x)),
        w_(std::move(w)) {}

  const std::vector<Var>& axes() const { return owner_.as<Compute>()->axes; }

  Expr sum_of(const Expr& input) const {
    return reduce(Op::add, sum_->bound, when(covered_, input * cast(word, weight_), 0));
  }

  /// A tensor of `value` over `vars`.
  Tensor spread(const std::vector<Var>& vars, const Expr& value) const {
    return make_tensor(value.dtype(), extents_of(vars), Compute{vars, value}, {}, owner_->origin);
  }

  /// Takes the zero point off the weights, and keeps them in as few bytes as then hold them.
  bool narrow_weights() {
    const Expr centred = cast(DType::int16, cast(word, w_.stored) - w_.zero);
    std::vector<Var> vars = mentioned(axes(), centred);
    std::ranges::copy(mentioned(sum_->bound, centred), std::back_inserter(vars));
    const Tensor source = tensor_of(w_.stored);
    const Dim size = volume(extents_of(vars));
    if (!size.is_constant() || size.constant() > estimate(source.size()) ||
        !inside(position_of(w_.stored), source.size()).is_value(1))
      return false;
    const Tensor wide = spread(vars, centred);
    if (!wide->is_constant) return false;

    const Array values = evaluate(wide);
    const Array bytes(DType::int8, values.shape());
    bool fits = true;
    for (int64_t i = 0; i < values.size(); ++i) {
      bytes.set(i, values.at(i));
      fits = fits && bytes.at(i).integer == values.at(i).integer;
    }
    weight_ = constant(fits ? bytes : values).stored({vars.begin(), vars.end()});
    return true;
  }

  bool shares_inputs() const {
    return std::ranges::any_of(axes(), [&](const Var& axis) {
      return weight_.mentions(axis) && !x_.stored.mentions(axis);
    });
  }

  int64_t terms() const { return volume(extents_of(sum_->bound)).range().high; }

  /// Whether it slides a window over too few channels to fill a dot product, as on an image.
  bool is_shallow() const {
    std::vector<Var> channels = sum_->bound;
    std::erase_if(channels, [&](const Var& var) {
      return std::ranges::count(x_.stored->dims, Dim(var)) == 0;
    });
    return channels.size() < sum_->bound.size() && estimate(volume(extents_of(channels))) < 4;
  }

  /// No dot product helps a depthwise or a shallow layer. A float multiply-add is one instruction
  /// with no widening, and is exact on so short a sum.
  bool suits_floats(const Target& target) const {
    return target.has_fma && !target.is_microcontroller && (!shares_inputs() || is_shallow()) &&
           x_.zero->vars.empty() && terms() <= most_exact_terms;
  }

  Expr in_floats(const Expr& bias, NarrowCopies& copies) const {
    const std::vector<Var> vars = weight_->vars.list();
    const Tensor weights = spread(vars, cast(DType::float32, weight_));
    const Expr term =
        copies.of(x_, DType::float32, x_.zero) * weights(Index(vars.begin(), vars.end()));
    const Expr sum = reduce(Op::add, sum_->bound, when(covered_, term, 0));
    if (is_float(sum_.dtype())) return sum * (x_.scale * w_.scale);
    if (terms() > most_exact_terms / 4) return cast(word, sum) + bias;
    // Adding this leaves an integer in the low bits.
    const Expr shifter = literal(DType::float32, 0x1.8p23);
    return bitcast(word, sum + shifter) - bitcast(word, shifter) + bias;
  }

  /// The type to keep the input in, and what to take off it first.
  std::pair<DType, Expr> storage_for(const Target& target) const {
    const DType stored = x_.stored.dtype();
    const Expr to_unsigned = cast(word, Expr(stored, lowest_of(stored)));
    const std::vector<DType>& wanted = target.dot.input_types;
    if (shares_inputs() && wanted.size() == 1) {
      if (wanted[0] == DType::int16)
        return {DType::int16, x_.zero->vars.empty() ? x_.zero : literal(word, 0)};
      return {wanted[0], to_unsigned + (wanted[0] == DType::int8 ? 128 : 0)};
    }
    // After a ReLU, the producer can store what needs no correction, at no cost.
    if (x_.is_private && x_.zero.same_as(to_unsigned)) return {DType::uint8, to_unsigned};
    return {stored, literal(word, 0)};
  }

  /// Looks `value` up, by channel and kind of position, if it is made of constants.
  std::optional<Expr> tabulate(const Expr& value) const {
    std::vector<Var> kinds;
    Index index;
    Rewriter examples;
    for (const Var& axis : mentioned(axes(), covered_)) {
      const auto along = kinds_along(axis, covered_);
      if (!along || weight_.mentions(axis)) return std::nullopt;
      examples.replace(axis, along->example(kinds.emplace_back(Var::index(along->count()))));
      index.push_back(along->of(axis));
    }
    const Expr example = examples(value);
    for (const Var& channel : mentioned(axes(), example)) {
      kinds.push_back(channel);
      index.emplace_back(channel);
    }
    const Tensor table = spread(kinds, example);
    if (!table->is_constant) return std::nullopt;
    return constant(evaluate(table)).stored(index);
  }

  Expr sum_;
  Tensor owner_;
  Expr covered_;  ///< False in the padding.
  Quantised x_;
  Quantised w_;
  Expr weight_;  ///< A load of the narrowed weights.
};

/// Whether it is a constant with one value for each channel.
bool is_bias(const Expr& x) {
  return x.dtype() == word && x.is(Op::load) && x->tensor->is_constant &&
         x->vars.atoms().size() <= 1;
}

}  // namespace

Graph narrow_products(Graph graph, const Target& target) {
  Uses uses;
  for (const Tensor& root : roots_of(graph)) ++uses[root];
  for (const Tensor& tensor : tensors_of(graph)) {
    for (const Tensor& operand : tensor->operands) ++uses[operand];
  }
  NarrowCopies copies;
  const auto narrow = [&](const Tensor& tensor) {
    const auto* compute = tensor.as<Compute>();
    if (compute == nullptr || !compute->body->has_reduce || tensor->is_constant) return tensor;
    Rewriter rewrite;
    FingerprintSet done;
    visit(compute->body, [&](const Expr& x) {
      const bool is_biased = x.is(Op::add) && is_bias(x[1]);
      const Expr& sum = is_biased ? x[0] : x;
      if (!sum.is(Op::reduce) || !is_outside_reductions(sum, *compute) ||
          !done.insert(sum->fingerprint).second)
        return;
      if (const auto product = Product::match(sum, tensor, uses))
        rewrite.replace(x, product->rewrite(target, is_biased ? x[1] : literal(word, 0), copies));
    });
    return with_body(tensor, rewrite(compute->body));
  };
  return rewrite_graph(std::move(graph), [&](const Tensor& old, const Tensor& now) {
    Tensor narrowed = narrow(now);
    uses[narrowed] = uses[old];
    return narrowed;
  });
}

}  // namespace kpack
