#include "compiler/ir/procedure.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/rewrite.h"

namespace kpack {

Tensor ProcedureBuilder::buffer(const Tensor& initial) {
  initial_.push_back(initial);
  return buffer(initial.dtype(), initial.shape());
}

Tensor ProcedureBuilder::buffer(DType dtype, Shape shape) {
  return buffers_.emplace_back(placeholder(dtype, std::move(shape)));
}

Expr ProcedureBuilder::variable(const Expr& initial) {
  Expr variable = local(initial.dtype()).stored({});
  set(variable, initial);
  return variable;
}

void ProcedureBuilder::set(const Expr& target, const Expr& value) {
  const Expr& element = target.is(Op::cast) ? target[0] : target;
  // An element of an empty buffer reads as a literal, and no run gets here.
  if (element.is(Op::load)) stmts_.push_back(write({{element, cast(element.dtype(), value)}}));
}

Stmts ProcedureBuilder::record(const Action& body) {
  Stmts outer = std::exchange(stmts_, {});
  body();
  return std::exchange(stmts_, std::move(outer));
}

void ProcedureBuilder::loop(const Dim& begin, const Dim& end,
                            const std::function<void(const Dim&)>& body) {
  append(stmts_, kpack::loop(begin, end, [&](const Dim& i) { return record([&] { body(i); }); }));
}

void ProcedureBuilder::loop(const Shape& extents, const std::function<void(const Index&)>& body) {
  if (extents.empty()) {
    body({});
    return;
  }
  loop(0, extents[0], [&](const Dim& i) {
    loop(part(extents, 1), [&](const Index& rest) { body(join(i, rest)); });
  });
}

void ProcedureBuilder::branch(const Expr& condition, const Action& body) {
  append(stmts_, kpack::branch(condition, record(body)));
}

void ProcedureBuilder::repeat(const Expr& condition, const Action& body) {
  stmts_.push_back(kpack::repeat(condition, record(body)));
}

std::vector<Tensor> ProcedureBuilder::finish() {
  std::map<Tensor, Tensor> parameters;
  Procedure procedure{{}, buffers_, {}};
  procedure.body = Rewriter([&](const Expr& x) {
    if (!x.is(Op::load)) return x;
    const Tensor tensor = tensor_of(x);
    if (tensor.as<Local>() != nullptr || std::ranges::count(buffers_, tensor) > 0) return x;
    Tensor& parameter = parameters[tensor];
    if (!parameter) parameter = placeholder(tensor.dtype(), tensor.shape());
    return parameter.stored(x->dims);
  })(stmts_);

  std::vector<Tensor> operands;
  for (const auto& [operand, parameter] : parameters) {
    operands.push_back(operand);
    procedure.inputs.push_back(parameter);
  }
  operands.insert(operands.end(), initial_.begin(), initial_.end());
  const Tensor call = make_tensor(DType::none, {}, std::move(procedure), std::move(operands));
  std::vector<Tensor> results;
  for (const Tensor& buffer : buffers_) {
    results.push_back(make_tensor(buffer.dtype(), buffer.shape(), Result{results.size()}, {call}));
  }
  return results;
}

}  // namespace kpack
