#pragma once

#include <map>

#include "compiler/ir/tensor.h"

namespace kpack {

/// A mean of values, which the softmax of some scores weighs:
///
///   products = sum(depth: queries * keys)
///   mean     = sum(key: softmax(score of products) * values)
///
/// However a model spells attention, it comes to this. An axis that it lacks has an extent of 1.
struct AttentionForm {
  std::vector<Var> batch;  ///< Each has keys and values of its own.
  Var group;               ///< A few heads that share them.
  Var query;
  Var feature;  ///< Of a value.
  Var key;
  Var depth;

  Expr queries;
  Expr keys;
  Expr values;
  Expr products;
  Expr score;  ///< It has `products` in it.
  Expr mask;   ///< The score without what `products` adds to it, if that varies by key.
  bool has_zeros_for_nan = false;  ///< A softmax that is not a number gives weights of 0.

  Expr mean;
  Expr result;  ///< It has `mean` in it.
  Dim position;

  std::vector<Tensor> parts;  ///< The Computes that it stands for, oldest first.
};

/// Each attention of a graph, by its result. Nothing else reads its scores or its weights. Its keys
/// and values are traced back through any copies that only repeat, turn, widen or scale them.
std::map<Tensor, AttentionForm> find_attention(const Graph& graph);

}  // namespace kpack
