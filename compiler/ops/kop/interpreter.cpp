#include "compiler/ops/kop/interpreter.h"

#include <algorithm>
#include <charconv>
#include <span>

#include "compiler/ir/evaluate.h"
#include "compiler/ir/print.h"
#include "compiler/ir/rewrite.h"
#include "compiler/ops/kop/functions.h"
#include "compiler/ops/kop/ops.h"
#include "compiler/ops/library.h"

namespace kpack::kop {
namespace {

using Kind = Term::Kind;

/// A function of single values works on whole tensors too, with broadcasting.
Value lifted(const std::vector<Value>& arguments,
             const std::function<Expr(const Exprs&)>& function) {
  std::optional<Shape> shape;
  for (const Value& argument : arguments) {
    const auto* tensor = std::get_if<Tensor>(&argument);
    if (tensor != nullptr && tensor->rank() > 0)
      shape = broadcast_shapes(shape.value_or(Shape()), tensor->shape());
  }
  std::vector<Var> axes;
  for (const Dim& extent : shape.value_or(Shape())) axes.push_back(Var::index(extent));
  Exprs values;
  for (const Value& argument : arguments) {
    const auto* tensor = std::get_if<Tensor>(&argument);
    if (tensor == nullptr && shape && !indices_in(std::get<Expr>(argument)->vars).empty())
      throw Error("a tensor needs indices here");
    values.push_back(tensor != nullptr
                         ? broadcast_element(*tensor, shape.value_or(Shape()), join(axes))
                         : std::get<Expr>(argument));
  }
  const Expr result = function(values);
  return shape ? Value(make_tensor(settled(result).dtype(), *shape, Compute{axes, settled(result)}))
               : result;
}

template <typename Number>
Number number(const std::string& text) {
  Number value = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc())
    throw Error("the number is out of range");
  return value;
}

}  // namespace

std::vector<Var> indices_in(const VarSet& vars) {
  std::vector<Var> indices = vars.list();
  std::erase_if(indices, [](const Var& var) { return var->kind != Atom::Kind::index; });
  return indices;
}

Tensor tensor_of(const Value& value, DType for_literals) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) return *tensor;
  const Expr& x = std::get<Expr>(value);
  if (!indices_in(x->vars).empty())
    throw Error("an op takes whole tensors, but this depends on an index");
  return fill(x.dtype() == DType::none ? for_literals : x.dtype(), {}, x);
}

DType Interpreter::type_named(const std::string& name) const {
  if (!dtype_named(name) && !types.contains(name)) throw Error("nothing tells the type {}", name);
  return types.contains(name) ? types.at(name) : dtype_named(name).value();
}

Expr Interpreter::scalar(const Term& term) {
  const Value value = evaluate(term);
  const auto* tensor = std::get_if<Tensor>(&value);
  if (tensor != nullptr && tensor->rank() > 0)
    throw Located("{}", term.place.describe("this is a tensor, and needs indices here"));
  return tensor != nullptr ? (*tensor)() : std::get<Expr>(value);
}

Dim Interpreter::index_of(const Term& term) {
  const Expr value = scalar(term);
  if (!is_integer(value.dtype()))
    throw Located("{}", term.place.describe("an index or a dim must be an integer"));
  return to_dim(value);
}

/// An index is proved in range, by its bounds or by the conditions around it, or else checked.
Expr Interpreter::element(const Term& term) {
  Tensor tensor = tensor_of(evaluate(term.operands[0]));
  Index index;
  for (const Term& item : std::span(term.operands).subspan(1))
    index = item.kind == Kind::ellipsis ? batch_index : join(index, index_of(item));
  if (std::ssize(index) != tensor.rank())
    throw Error("it has the shape {}, but {} indices", to_string(tensor.shape()), index.size());
  Expr valid = literal(DType::boolean, 1);
  for (size_t axis = 0; axis < index.size(); ++axis) {
    const Dim& extent = tensor.shape()[axis];
    const Expr in_range = index[axis].reads_data()
                              ? Expr(index[axis]) >= 0 && Expr(index[axis]) < Expr(extent)
                              : inside(index[axis], extent);
    if (in_range.is_value(0) && assumed_.empty() && extent != 0)
      throw Error("index {} is always out of range", axis);
    for (const Expr& part : conjuncts(in_range)) {
      if (!is_assumed(part)) valid = valid && part;
    }
  }
  // Widening a product's operands on their own lets that happen once, not once for each use.
  if (reducing_ > 0 && std::ranges::none_of(index, &Dim::reads_data))
    tensor = widened_.try_emplace(tensor, widen(tensor)).first->second;
  return when(
      check(valid, fmt::format("{}: an index into {} is out of range", Scope::label(), term.text)),
      tensor(index), 0);
}

bool Interpreter::is_assumed(const Expr& condition) const {
  return std::ranges::any_of(assumed_, [&](const Expr& each) {
    return std::ranges::any_of(conjuncts(each),
                               [&](const Expr& part) { return part.same_as(condition); });
  });
}

Value Interpreter::assuming(const Value& condition, bool holds, const Term& term) {
  const auto* known = std::get_if<Expr>(&condition);
  if (known == nullptr || known->dtype() != DType::boolean) return evaluate(term);
  assumed_.push_back(holds ? *known : !*known);
  Value value = evaluate(term);
  assumed_.pop_back();
  return value;
}

/// A reduction is a tensor over just the indices that it uses, so none is ever repeated.
Expr Interpreter::hoisted(Expr reduction) const {
  for (size_t i = assumed_.size(); i-- > 0;) reduction = when(assumed_[i], reduction, 0);
  const std::vector<Var> indices = indices_in(reduction->vars);
  Shape shape;
  for (const Var& index : indices) shape.push_back(index.extent());
  return compute(reduction.dtype(), shape, [&](const Index& i) {
    return Rewriter().replace(indices, i)(reduction);
  })(indices);
}

Expr Interpreter::reduction(const Term& term) {
  std::vector<Var> vars;
  Expr exists = literal(DType::boolean, 1);
  for (const Term& range : std::span(term.operands).first(term.operands.size() - 1)) {
    const Dim extent = index_of(range.operands[0]);
    const auto most = capacity_of(extent);
    if (!most) throw Error("nothing bounds the range of {}; write min(..., N)", range.text);
    const Var& var = vars.emplace_back(Var::index(
        max(indices_in(extent.vars()).empty() && !extent.reads_data() ? extent : *most, 0)));
    names[range.text] = Expr(Dim(var));
    exists = exists && Expr(Dim(var)) < Expr(extent);
  }
  ++reducing_;
  Expr body = settled(scalar_given(exists, term.operands.back()));
  --reducing_;
  const Op combiner = term.text == "sum"           ? Op::add
                      : term.text == "product"     ? Op::multiply
                      : term.text.ends_with("max") ? Op::maximum
                                                   : Op::minimum;
  if (body.dtype() == DType::boolean) body = cast(DType::int32, body);
  const Expr result =
      hoisted(reduce(combiner, vars, when(exists, body, identity_of(combiner, body.dtype()))));
  if (!term.text.starts_with("arg")) return result;
  if (vars.size() != 1) throw Error("{} takes one range", term.text);
  const Expr none = identity_of(Op::minimum, DType::int64);
  return hoisted(reduce(
      Op::minimum, vars,
      when(exists, select(equal(body, result) || is_nan(body), Expr(Dim(vars[0])), none), none)));
}

Expr Interpreter::scalar_given(const Expr& condition, const Term& term) {
  if (condition.is_value(1)) return scalar(term);
  assumed_.push_back(condition);
  Expr value = scalar(term);
  assumed_.pop_back();
  return value;
}

Attribute Interpreter::attribute_of(const Term& term) {
  if (term.kind == Kind::string) return std::vector{term.text.substr(1, term.text.size() - 2)};
  const Tensor given = tensor_of(evaluate(term), DType::float64);
  if (!given->is_constant)
    throw Located("{}", term.place.describe("an attribute must be a constant"));
  const Array array = kpack::evaluate(given);
  std::vector<double> reals;
  for (int64_t i = 0; i < array.size(); ++i) reals.push_back(array.real(i));
  return is_float(array.dtype()) ? Attribute(reals) : Integers(reals.begin(), reals.end());
}

Tensors Interpreter::call_op(const Term& term, size_t output_count) {
  constexpr int64_t opset = 21;
  Node node;
  node.type = term.text;
  node.opset = opset;
  node.outputs.resize(output_count);
  Tensors inputs;
  for (const Term& argument : term.operands) {
    if (argument.kind == Kind::argument) {
      node.attributes[argument.text] = attribute_of(argument.operands[0]);
    } else {
      inputs.push_back(tensor_of(evaluate(argument)));
    }
  }
  node.inputs.resize(inputs.size());
  const Call call(node, inputs, surroundings_);
  const OpDefinition* builtin = library_.contains(node.type) ? nullptr : find_builtin(node.type);
  if (builtin == nullptr && !library_.contains(node.type))
    throw Error("{} is not an op", node.type);
  if (builtin != nullptr) builtin->check(inputs);
  if (builtin == nullptr || builtin->dialect != Dialect::ascend) {
    const auto faults = unknown_attributes(
        node, builtin != nullptr ? builtin->attributes : attributes_of(library_.at(node.type)));
    if (!faults.empty()) throw Error("{}: {}", node.type, faults[0]);
  }
  const Tensors results = builtin != nullptr ? Tensors(builtin->lower(call))
                                             : instantiate(library_, library_.at(node.type), call);
  if (results.size() < output_count)
    throw Error("{} has {} results, not {}", node.type, results.size(), output_count);
  return results;
}

Value Interpreter::apply(const Term& term) {
  const bool is_cast = dtype_named(term.text) || op_.type_parameters.contains(term.text);
  if (term.kind == Kind::call && !is_cast && !is_function(term.text)) return call_op(term, 1)[0];
  std::vector<Value> arguments;
  for (const Term& operand : term.operands) {
    arguments.push_back(term.text == "if" && !arguments.empty()
                            ? assuming(arguments[0], arguments.size() == 1, operand)
                            : evaluate(operand));
  }
  if (!is_cast)
    return lifted(arguments,
                  [&](const Exprs& values) { return apply_function(term.text, values); });
  if (arguments.size() != 1) throw Error("a cast takes one argument");
  const DType type = type_named(term.text);
  if (const auto* tensor = std::get_if<Tensor>(arguments.data())) return convert(type, *tensor);
  return cast(widened(type), cast(type, std::get<Expr>(arguments[0])));
}

Value Interpreter::list(const Term& term) {
  Tensors items;
  for (const Term& item : term.operands) items.push_back(tensor_of(scalar(item), DType::float64));
  const bool is_real =
      std::ranges::any_of(items, [](const Tensor& item) { return is_float(item.dtype()); });
  for (Tensor& item : items) item = convert(is_real ? DType::float32 : DType::int64, item);
  return items.empty() ? fill(DType::int64, {0}, 0) : stack(items, 0);
}

Value Interpreter::evaluate(const Term& term) {
  return at_place(term.place, [&]() -> Value {
    switch (term.kind) {
      case Kind::integer: return Expr(Dim(number<int64_t>(term.text)));
      case Kind::real: return Expr(number<double>(term.text));
      case Kind::name:
        if (!names.contains(term.text)) throw Error("no input tells the value of {}", term.text);
        return names.at(term.text);
      case Kind::list: return list(term);
      case Kind::index: return element(term);
      case Kind::reduction: return reduction(term);
      case Kind::operation:
      case Kind::call: return apply(term);
      default: throw Error("only a call to an op takes strings and attributes");
    }
  });
}

}  // namespace kpack::kop
