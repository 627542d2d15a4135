// Lowers one use of a .kop op: binds its signature to the operands, then runs its statements.
#include "compiler/ops/kop/ops.h"

#include <algorithm>
#include <span>

#include "compiler/ir/evaluate.h"
#include "compiler/ir/print.h"
#include "compiler/ops/kop/functions.h"
#include "compiler/ops/kop/interpreter.h"
#include "compiler/ops/library.h"

namespace kpack::kop {
namespace {

using Kind = Term::Kind;

bool has_ellipsis(std::span<const Term> terms) {
  return !terms.empty() && terms[0].kind == Kind::ellipsis;
}

class Instance {
 public:
  Instance(const Library& library, const Definition& op, const Call& call)
      : op_(op), call_(call), terms_(library, op, call.surroundings()) {}

  Tensors run() {
    if (call_.inputs().size() != op_.inputs.size())
      throw Error("it takes {} inputs, but has {}", op_.inputs.size(), call_.inputs().size());
    for (const Parameter& attribute : op_.attributes)
      at_place(attribute.place, [&] { bind_attribute(attribute); });
    for (size_t i = 0; i < op_.inputs.size(); ++i)
      at_place(op_.inputs[i].place, [&] { bind_signature(op_.inputs[i], call_[i]); });
    for (size_t i = 0; i < op_.outputs.size(); ++i) bind_declared(op_.outputs[i], i);
    for (size_t i = 0; i < op_.inputs.size(); ++i)
      at_place(op_.inputs[i].place, [&] { bind_input(op_.inputs[i], call_[i]); });
    for (const Statement& statement : op_.body)
      at_place(statement.place, [&] { execute(statement); });
    Tensors outputs;
    for (const Parameter& output : op_.outputs)
      outputs.push_back(tensor_of(terms_.names.at(output.name)));
    return outputs;
  }

 private:
  void bind_attribute(const Parameter& attribute) {
    const DType type = attribute.type == "float" ? DType::float64
                       : attribute.type == "int" ? DType::int64
                                                 : DType::boolean;
    const Tensor given =
        attribute.fallback && !call_.has(attribute.name)
            ? convert(type, tensor_of(terms_.evaluate(*attribute.fallback), DType::float64))
            : constant(is_float(type) ? Array::of(type, call_.reals(attribute.name))
                                      : Array::of(type, call_.integers(attribute.name)));
    if (attribute.is_list) {
      terms_.names[attribute.name] =
          constant(evaluate(convert(is_float(type) ? DType::float32 : type, given)));
      return;
    }
    const Expr value = resolve(reshape(given, {})());
    terms_.names[attribute.name] = is_float(type) ? Expr(value->value.real) : value;
  }

  void bind_type(const Parameter& tensor, DType dtype) {
    const auto choices = op_.type_parameters.find(tensor.type);
    const bool is_allowed =
        choices != op_.type_parameters.end() &&
        (choices->second.empty() || std::ranges::count(choices->second, dtype) > 0);
    if (is_allowed) terms_.types.try_emplace(tensor.type, dtype);
    if (dtype_named(tensor.type) == dtype || (is_allowed && terms_.types[tensor.type] == dtype))
      return;
    throw Error("\"{}\" is {}, which {} cannot be here", tensor.name, name_of(dtype), tensor.type);
  }

  /// A dim that stands alone is bound where it first appears.
  void bind_signature(const Parameter& input, const Tensor& x) {
    bind_type(input, x.dtype());
    const int64_t skipped = has_ellipsis(input.dims) ? 1 : 0;
    const int64_t leading = x.rank() - std::ssize(input.dims) + skipped;
    if (leading < 0 || (leading > 0 && skipped == 0))
      throw Error("\"{}\" has the shape {}, which is of another rank", input.name,
                  to_string(x.shape()));
    batch_ = broadcast_shapes(batch_, part(x.shape(), 0, leading));
    for (int64_t axis = leading;
         const Term& dim : std::span(input.dims).subspan(static_cast<size_t>(skipped))) {
      if (dim.kind == Kind::name) terms_.names.try_emplace(dim.text, Expr(x.dim(axis)));
      ++axis;
    }
  }

  /// What only an output mentions comes from the file's description of that output.
  void bind_declared(const Parameter& output, size_t index) {
    const TensorSpec* spec = call_.output_spec(index);
    if (spec == nullptr || spec->dtype == DType::none) return;
    if (!terms_.types.contains(output.type))
      at_place(output.place, [&] { bind_type(output, spec->dtype); });
    for (size_t axis = 0;
         spec->shape && spec->shape->size() == output.dims.size() && axis < output.dims.size();
         ++axis) {
      const DimSpec& dim = (*spec->shape)[axis];
      if (output.dims[axis].kind == Kind::name && dim.is_fixed())
        terms_.names.try_emplace(output.dims[axis].text, Expr(Dim(dim.low)));
    }
  }

  void bind_input(const Parameter& input, const Tensor& x) {
    const Shape shape = shape_of(input.dims);
    const Shape trailing = part(shape, has_ellipsis(input.dims) ? std::ssize(batch_) : 0);
    terms_.names[input.name] =
        broadcast_to(conform(x, join(part(x.shape(), 0, x.rank() - std::ssize(trailing)), trailing),
                             '"' + input.name + '"'),
                     shape);
  }

  Shape shape_of(const std::vector<Term>& dims) {
    Shape shape;
    for (const Term& dim : dims) {
      if (dim.kind == Kind::ellipsis) {
        shape = batch_;
        continue;
      }
      const Dim& extent =
          shape.emplace_back(terms_.index_of(dim.kind == Kind::range ? dim.operands[0] : dim));
      if (extent.reads_data() || !indices_in(extent.vars()).empty())
        throw Error("a dim must follow from dims and attributes alone");
      require(extent, "a dim must be at least 0", extent, 0);
    }
    return shape;
  }

  void execute(const Statement& statement) {
    Tensors results;
    if (statement.indices) {
      results = {define(statement)};
    } else if (statement.targets.size() > 1) {
      if (statement.value.kind != Kind::call || is_function(statement.value.text))
        throw Error("only a call to an op has several results");
      results = at_place(statement.value.place,
                         [&] { return terms_.call_op(statement.value, statement.targets.size()); });
    } else {
      const Value value = terms_.evaluate(statement.value);
      terms_.names[statement.targets[0]] = value;
      if (output_named(statement.targets[0]) == nullptr) return;
      results = {tensor_of(value, DType::float64)};
    }
    for (size_t i = 0; const std::string& name : statement.targets) {
      const Tensor& result = results[i++];
      const Parameter* output = output_named(name);
      terms_.names[name] = output != nullptr ? convert(terms_.type_named(output->type),
                                                       broadcast_to(result, shape_of(output->dims)))
                                             : result;
    }
  }

  const Parameter* output_named(const std::string& name) const {
    const auto found = std::ranges::find(op_.outputs, name, &Parameter::name);
    return found != op_.outputs.end() ? &*found : nullptr;
  }

  /// `name[indices] = value`
  Tensor define(const Statement& statement) {
    const std::vector<Term>& indices = statement.indices.value();
    const Parameter* output = output_named(statement.targets[0]);
    const Shape shape = shape_of(output != nullptr ? output->dims : indices);
    const size_t leading = has_ellipsis(indices) ? batch_.size() : 0;
    const auto named = std::span(indices).subspan(has_ellipsis(indices) ? 1 : 0);
    if (leading + named.size() != shape.size())
      throw Error("\"{}\" has the shape {}, so these are not its indices", statement.targets[0],
                  to_string(shape));
    std::vector<Var> axes;
    for (const Dim& extent : shape) axes.push_back(Var::index(extent));
    terms_.batch_index = {axes.begin(), axes.begin() + static_cast<ptrdiff_t>(leading)};
    for (size_t i = 0; i < named.size(); ++i)
      terms_.names[named[i].text] = Expr(Dim(axes[leading + i]));
    const Expr body = settled(terms_.scalar(statement.value));
    return make_tensor(body.dtype(), shape, Compute{axes, body});
  }

  const Definition& op_;
  const Call& call_;
  Interpreter terms_;
  Shape batch_;  ///< What "..." stands for: the leading dims of all inputs, broadcast together.
};

}  // namespace

Tensors instantiate(const Library& library, const Definition& op, const Call& call) {
  return Instance(library, op, call).run();
}

KnownAttributes attributes_of(const Definition& op) {
  KnownAttributes known;
  for (const Parameter& attribute : op.attributes) known.try_emplace(attribute.name);
  return known;
}

}  // namespace kpack::kop
