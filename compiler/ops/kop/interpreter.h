// Gives the terms of a .kop op their meaning, as expressions and tensors.
#pragma once

#include <cmath>

#include "compiler/frontend/kop_syntax.h"
#include "compiler/ops/call.h"

namespace kpack::kop {

using Value = std::variant<Expr, Tensor>;

/// An Error that names its place already.
struct Located : Error {
  using Error::Error;
};

template <typename Action>
decltype(auto) at_place(const Place& place, const Action& action) {
  try {
    return action();
  } catch (const Located&) {
    throw;
  } catch (const Error& error) {
    throw Located("{}", place.describe(error.what()));
  }
}

/// Those of `vars` that are indices, not dims.
std::vector<Var> indices_in(const VarSet& vars);

/// A single value becomes a tensor of rank 0.
Tensor tensor_of(const Value& value, DType for_literals = DType::float32);

class Interpreter {
 public:
  Interpreter(const Library& library, const Definition& op, Surroundings& surroundings)
      : library_(library), op_(op), surroundings_(surroundings) {}

  Value evaluate(const Term& term);
  /// These refuse a term that is a whole tensor.
  Expr scalar(const Term& term);
  Dim index_of(const Term& term);

  Tensors call_op(const Term& term, size_t output_count);
  DType type_named(const std::string& name) const;

  // What is in scope.
  std::map<std::string, DType> types;
  std::map<std::string, Value> names = {{"true", literal(DType::boolean, 1)},
                                        {"false", literal(DType::boolean, 0)},
                                        {"inf", Expr(HUGE_VAL)}};
  Index batch_index;  ///< What "..." stands for among indices.

 private:
  Expr element(const Term& term);
  Expr reduction(const Term& term);
  Value apply(const Term& term);
  Value list(const Term& term);
  Attribute attribute_of(const Term& term);

  bool is_assumed(const Expr& condition) const;
  Value assuming(const Value& condition, bool holds, const Term& term);
  Expr scalar_given(const Expr& condition, const Term& term);
  Expr hoisted(Expr reduction) const;

  const Library& library_;
  const Definition& op_;
  Surroundings& surroundings_;
  std::vector<Expr> assumed_;  ///< The conditions around the term in hand.
  std::map<Tensor, Tensor> widened_;
  int reducing_ = 0;
};

}  // namespace kpack::kop
