#pragma once

#include <algorithm>
#include <utility>

#include "compiler/ir/tensor.h"

namespace kpack {

struct AttentionForm;

/// An axis of a stage that is cut into bands. Step `i` of the chain's result needs `window` steps
/// of it, from `stride * i + offset`.
struct Cut {
  Var axis;
  int64_t stride = 1;
  int64_t offset = 0;
  int64_t window = 1;

  bool slides() const { return stride != 1 || offset != 0 || window != 1; }
  /// How many of its steps a band of the result needs.
  Dim span(const Dim& steps) const {
    return slides() ? min(stride * (steps - 1) + window, axis.extent()) : steps;
  }
};

struct Stage {
  Tensor tensor;           ///< A Compute.
  std::vector<Cut> cuts;   ///< Every stage has them in one order.
  Tensor stored_as = {};   ///< The graph's tensor, if something outside the chain reads it.
  Tensor overwriter = {};  ///< A later stage that takes over its memory, if any.

  /// The shape of one of its bands, where the result's has `lengths` along the cuts.
  Shape band_shape(const Shape& lengths) const {
    return at_cuts(tensor.shape(), [&](size_t i, const Dim&) { return cuts[i].span(lengths[i]); });
  }

  /// `dims`, which has an item for each axis, with `change` made to those that are cut.
  Index at_cuts(Index dims, const std::function<Dim(size_t cut, const Dim& dim)>& change) const {
    for (size_t i = 0; i < cuts.size(); ++i) {
      Dim& dim = dims[std::ranges::find(axes(), cuts[i].axis) - axes().begin()];
      dim = change(i, dim);
    }
    return dims;
  }

  const std::vector<Var>& axes() const { return tensor.as<Compute>()->axes; }
  bool is_cut(const Var& axis) const { return std::ranges::count(cuts, axis, &Cut::axis) > 0; }
  bool slides() const { return std::ranges::any_of(cuts, &Cut::slides); }
};

/// Computes that one kernel runs in turn, a band at a time. A band needs only one band of each
/// earlier stage, so these live in a little scratch memory that stays in the cache, and threads
/// never wait between them.
struct Chain {
  std::vector<Stage> stages;        ///< Producers first. The last is the result.
  std::vector<int64_t> steps = {};  ///< In a band of the result, along each cut.
  /// If it is set, the stages have no cuts, and the kernel is made from this.
  std::shared_ptr<const AttentionForm> attention = {};

  const Stage* find(const Tensor& tensor) const {
    const auto stage = std::ranges::find(stages, tensor, &Stage::tensor);
    return stage != stages.end() ? &*stage : nullptr;
  }

  /// With only these cuts, in this order, and one step along each.
  Chain with_cuts(const std::vector<size_t>& picked) const {
    Chain chain{stages, std::vector<int64_t>(picked.size(), 1)};
    for (Stage& stage : chain.stages) {
      const std::vector<Cut> all = std::exchange(stage.cuts, {});
      for (const size_t i : picked) stage.cuts.push_back(all[i]);
    }
    return chain;
  }

  /// What its kernel writes: the result first.
  std::vector<Tensor> stored() const {
    std::vector<Tensor> tensors;
    for (const Stage& stage : stages) {
      if (stage.stored_as) tensors.insert(tensors.begin(), stage.stored_as);
    }
    return tensors;
  }
};

}  // namespace kpack
