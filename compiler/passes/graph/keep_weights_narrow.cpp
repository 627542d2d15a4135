// A product's weights are `(code - zero) * scale`, and it takes the cheapest of three forms:
//
//   with one scale in all:    scale * sum(k: x[k] * (code[k] - zero))
//   if x is `byte * step`:    sum(b: step[b] * scale[b] * sum(j: byte[b, j] * code[b, j]))
//   otherwise:                sum(k: x[k] * (code[k] - zero) * scale[k / block])
//
// The inner sum of the second is in integers, which `use_dots` takes several at a time.
#include "compiler/passes/graph/keep_weights_narrow.h"

#include <algorithm>
#include <numeric>

#include "compiler/ir/rewrite.h"
#include "compiler/passes/analysis/sum_of_products.h"
#include "compiler/passes/graph/quantised.h"
#include "compiler/passes/graph/store_codes.h"

namespace kpack {
namespace {

constexpr DType real = DType::float32;
/// The code that would widen a smaller constant may take more bytes than that saves.
constexpr int64_t least_elements = 256;
/// An integer sum is at most this long, so that registers hold all its codes for several rows.
constexpr int64_t longest_group = 32;

Index index_of(const Expr& load) {
  const Shape& shape = load->tensor->shape;
  return load->dims.size() == shape.size() ? load->dims : unflatten(load->dims[0], shape);
}

/// The longest axis of the weights that the sum runs along.
size_t summed_axis(const SumOfProducts& product) {
  const Index index = index_of(product.weights);
  const auto length = [&](size_t axis) {
    return mentioned(product.loops, index[axis]).empty()
               ? 0
               : product.weights->tensor->shape[axis].constant();
  };
  size_t longest = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    if (length(axis) >= length(longest)) longest = axis;
  }
  return longest;
}

/// The inputs of a plain product, if they are signed bytes with no zero point.
std::optional<Quantised> bytes_in(const SumOfProducts& product) {
  const std::optional<Quantised> x = Quantised::match(product.inputs, {});
  const bool suits = x && x->stored.dtype() == DType::int8 && x->zero.is_value(0) &&
                     product.loops.size() == 1 && product.covered.is_value(1);
  return suits ? x : std::nullopt;
}

/// The zero point comes off a whole group at once, by the sum of the group's inputs.
Expr in_integers(const Var& loop, int64_t length, const Quantised& x, const StoredCodes& w,
                 const Tensor& owner) {
  const Var group = Var::index(loop.extent() / length);
  const Var member = Var::index(length);
  Rewriter split;
  split.replace(loop, group * length + member);
  const Expr input = cast(DType::int32, split(x.stored));
  const Expr products = reduce(Op::add, {member}, input * split(w.code));
  const auto for_each_group = [&](const Expr& value) {
    std::vector<Var> axes = mentioned(owner.as<Compute>()->axes, value);
    axes.push_back(group);
    const std::vector<Var> fresh = variables_over(extents_of(axes));
    return compute_over(fresh, Rewriter().replace(axes, join(fresh))(value),
                        owner->origin.noting("sums"))(axes);
  };
  const Expr inputs = reduce(Op::add, {member}, input);
  const Expr whole_zero = cast(DType::int32, w.zero);
  const Expr centred =
      cast(real, whole_zero).same_as(w.zero)
          ? cast(real, products + for_each_group(inputs * -whole_zero))
          : fma(split(w.zero), for_each_group(cast(real, -inputs)), cast(real, products));
  return reduce(Op::add, {group}, centred * (split(x.scale) * split(w.scale)));
}

/// A loop that ends within a word or a block could not be split into them, so it is lengthened.
Expr in_floats(SumOfProducts product, const Dim& position, StoredCodes w) {
  Expr scale = literal(real, 1);
  if (w.offset.is_value(0) && mentioned(product.loops, w.scale).empty()) std::swap(scale, w.scale);
  Expr term = when(product.covered, product.inputs * w.value(), 0);
  for (Var& loop : product.loops) {
    if (Dim(loop) != position || !loop.extent().is_constant()) continue;
    const int64_t extent = loop.extent().constant();
    const int64_t unit = std::lcm(w.per_word, w.block < extent ? w.block : 1);
    if (extent % unit == 0) continue;
    const Var longer = Var::index(round_up(extent, unit));
    term = when(longer < Dim(extent), substitute(term, loop, longer), 0);
    loop = longer;
  }
  return reduce(Op::add, product.loops, term) * scale;
}

class Keeper {
 public:
  Expr operator()(const Tensor& owner, const Compute& compute) {
    if (owner->is_constant || std::ranges::none_of(owner->operands, may_be_coded))
      return compute.body;
    Rewriter rewrite([&](const Expr& x) {
      const auto stored = x.is(Op::load) ? codes_for(x, x->tensor->shape.size() - 1) : std::nullopt;
      return stored ? cast(x.dtype(), stored->value()) : x;
    });
    Rewriter products;
    for (const Expr& sum : find_all(compute.body, Op::reduce)) {
      if (!is_outside_reductions(sum, compute)) continue;
      if (const std::optional<Expr> product = narrowed(sum, owner)) products.replace(sum, *product);
    }
    return rewrite(products(compute.body));
  }

 private:
  static bool may_be_coded(const Tensor& tensor) {
    return tensor->is_constant && tensor.as<Compute>() != nullptr &&
           tensor.size().constant() >= least_elements;
  }

  std::optional<StoredCodes> codes_for(const Expr& load, size_t axis, bool wants_words = false) {
    const Tensor tensor = tensor_of(load);
    if (!may_be_coded(tensor)) return std::nullopt;
    const auto [entry, is_new] = stored_.try_emplace({tensor, axis, wants_words});
    std::optional<StoredCodes>& stored = entry->second;
    if (const auto coded = is_new ? Coded::match(tensor) : std::nullopt)
      stored = store_codes(*coded, tensor, axis, wants_words);
    return stored ? std::optional(stored->at(index_of(load))) : std::nullopt;
  }

  std::optional<Expr> narrowed(const Expr& sum, const Tensor& owner) {
    std::optional<SumOfProducts> product = SumOfProducts::match(sum);
    if (!product || sum.dtype() != real) return std::nullopt;
    const auto is_weights = [](const Expr& x) {
      return x.is(Op::load) && may_be_coded(tensor_of(x));
    };
    if (is_weights(product->inputs)) std::swap(product->inputs, product->weights);
    if (!is_weights(product->weights)) return std::nullopt;

    const size_t axis = summed_axis(*product);
    const std::optional<Quantised> x = bytes_in(*product);
    const std::optional<StoredCodes> w = codes_for(product->weights, axis, x.has_value());
    if (!w) return std::nullopt;
    const Dim position = index_of(product->weights)[axis];
    const Var& loop = product->loops[0];
    if (x && w->per_word > 1 && !w->table && w->offset.is_value(0) && Dim(loop) == position &&
        loop.extent().is_constant()) {
      const int64_t length = std::gcd(std::gcd(longest_group, loop.extent().constant()),
                                      std::gcd(w->block, block_length(x->scale, loop)));
      if (length % w->per_word == 0) return in_integers(loop, length, *x, *w, owner);
    }
    return in_floats(*product, position, *w);
  }

  std::map<std::tuple<Tensor, size_t, bool>, std::optional<StoredCodes>> stored_;
};

}  // namespace

Graph keep_weights_narrow(Graph graph) { return rewrite_bodies(std::move(graph), Keeper()); }

}  // namespace kpack
