#include "compiler/ir/tensor.h"

#include <algorithm>
#include <atomic>

#include "compiler/ir/rewrite.h"
#include "compiler/ir/scope.h"
#include "packer/support/error.h"

namespace kpack {
namespace {

/// Adds the symbolic dims among `vars`.
void add_dims(VarSet& dims, const VarSet& vars) {
  for (const Atom* var : vars.atoms()) {
    if (var->kind != Atom::Kind::index) dims.add(var);
  }
}

void find_dims(TensorNode& node) {
  for (const Dim& dim : node.shape) add_dims(node.dims, dim.vars());
  for (const Tensor& operand : node.operands) {
    for (const Dim& dim : operand.shape()) add_dims(node.dims, dim.vars());
  }
  if (const auto* compute = std::get_if<Compute>(&node.definition)) {
    add_dims(node.dims, compute->body->vars);
  } else if (const auto* procedure = std::get_if<Procedure>(&node.definition)) {
    visit(procedure->body, [&](const Expr& x) { add_dims(node.dims, x->vars); });
    for (const Tensor& output : procedure->outputs) node.dims.add(output->dims);
  }
}

}  // namespace

Dim flatten(const Index& index, const Shape& shape) {
  if (index.size() == 1) return index[0];
  Dim position;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    position = position * shape[axis] + index[axis];
  return position;
}

Index unflatten(const Dim& position, const Shape& shape) {
  Index index(shape.size());
  Dim stride = 1;
  Dim quotient = position;
  for (size_t axis = shape.size(); axis-- > 0;) {
    stride = stride * shape[axis];
    const Dim outer = axis == 0 ? 0 : position / stride;
    index[axis] = shape[axis] == 1 ? 0 : quotient - outer * shape[axis];
    quotient = outer;
  }
  return index;
}

Expr inside(const Index& index, const Shape& shape) {
  Expr all = literal(DType::boolean, 1);
  for (size_t axis = 0; axis < shape.size(); ++axis) all = all && inside(index[axis], shape[axis]);
  return all;
}

bool Tensor::is_inside_kernel() const {
  return as<Local>() != nullptr || as<Scratch>() != nullptr || as<Output>() != nullptr;
}

Expr Tensor::stored(const Index& index) const {
  if (index.size() != shape().size() && index.size() != 1)
    throw std::logic_error("an index has the wrong rank");
  if (size() == 0) return literal(dtype(), 0);
  if (const auto* values = as<Array>()) {
    const Dim position = values->size() == 1 ? 0 : flatten(index, shape());
    if (position.is_constant()) {
      const bool valid = position.constant() >= 0 && position.constant() < values->size();
      return {dtype(), valid ? values->at(position.constant()) : Scalar{}};
    }
  }
  ExprNode load;
  load.op = Op::load;
  load.dtype = dtype();
  load.dims = index;
  load.tensor = node_;
  return finish(std::move(load));
}

Tensor make_tensor(DType dtype, Shape shape, Definition definition, std::vector<Tensor> operands,
                   Origin origin) {
  static std::atomic<uint64_t> count = 0;
  if (std::ssize(shape) > max_rank)
    throw Error("rank {} is past the limit of {}", shape.size(), max_rank);
  for (const Dim& dim : shape) {
    if (dim.range().high < 0) throw Error("a dim would be negative: {}", dim.range().high);
  }
  static_cast<void>(volume(shape) * size_of(dtype));  // Throws on overflow.
  if (const auto* compute = std::get_if<Compute>(&definition))
    operands = tensors_read(compute->body);

  TensorNode node;
  node.dtype = dtype;
  node.shape = std::move(shape);
  node.definition = std::move(definition);
  node.operands = std::move(operands);
  node.origin = origin.text.empty() ? Scope::origin() : std::move(origin);
  node.id = ++count;
  find_dims(node);
  node.reads_input =
      !(std::holds_alternative<Array>(node.definition) ||
        std::holds_alternative<Compute>(node.definition) ||
        std::holds_alternative<Procedure>(node.definition) ||
        std::holds_alternative<Result>(node.definition)) ||
      std::ranges::any_of(node.operands, [](const Tensor& t) { return t->reads_input; });
  node.is_constant =
      !node.reads_input && node.dims.empty() &&
      std::ranges::all_of(node.operands, [](const Tensor& t) { return t->is_constant; });
  return Tensor(std::make_shared<const TensorNode>(std::move(node)));
}

Tensor placeholder(DType dtype, Shape shape, const std::string& input_name) {
  return make_tensor(dtype, std::move(shape), Placeholder{input_name}, {}, {0, input_name});
}

Tensor constant(const Array& values) {
  return make_tensor(values.dtype(), {values.shape().begin(), values.shape().end()}, values);
}

Tensor local(DType dtype, int lanes) {
  return make_tensor(dtype, lanes > 1 ? Shape{lanes} : Shape{}, Local{});
}

Tensor compute(DType dtype, const Shape& shape, const std::function<Expr(const Index&)>& element) {
  std::vector<Var> axes = variables_over(shape);
  Expr body = volume(shape) == 0 ? Expr(0) : element({axes.begin(), axes.end()});
  const Expr& narrowest = body.is(Op::cast) && body.dtype() != dtype ? body[0] : body;
  const bool must_round = is_half(dtype) && narrowest.is(Op::cast) && narrowest.dtype() == dtype;
  return make_tensor(dtype, shape, Compute{std::move(axes), cast(dtype, body), must_round});
}

Tensor compute_over(const std::vector<Var>& axes, const Expr& body, Origin origin) {
  return make_tensor(body.dtype(), extents_of(axes), Compute{axes, body}, {}, std::move(origin));
}

Expr reduce_over(Op combiner, const Shape& extents,
                 const std::function<Expr(const Index&)>& element) {
  const std::vector<Var> vars = variables_over(extents);
  return reduce(combiner, vars, element({vars.begin(), vars.end()}));
}

}  // namespace kpack
