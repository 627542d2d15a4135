#include "compiler/ops/tflite/tflite.h"

#include <algorithm>
#include <cmath>

#include "compiler/ir/shape_arithmetic.h"

namespace kpack {
namespace {

Affine affine_of(const TensorSpec* spec) {
  if (spec == nullptr || spec->quantization.scales.empty())
    throw Error("an integer tensor has no scale");
  const auto& [scales, zero_points, axis] = spec->quantization;
  if (std::ranges::min(scales) != std::ranges::max(scales) ||
      std::ranges::min(zero_points) != std::ranges::max(zero_points))
    throw Error("tensor \"{}\" has a scale for each channel, which this op does not support",
                spec->name);
  return {scales[0], zero_points[0]};
}

/// A graph of one op, which has nothing but the declarations of that op's tensors.
class Declarations : public Surroundings {
 public:
  std::string add(DType dtype, const Quantization& quantization) {
    const std::string name = std::to_string(specs_.size());
    specs_[name].dtype = dtype;
    specs_[name].quantization = quantization;
    return name;
  }

  const TensorSpec* declared(const std::string& tensor) const override {
    return &specs_.at(tensor);
  }
  std::optional<Dim> bound_of(const DimSpec&) const override { return std::nullopt; }
  Tensors lower(const ModelGraph&, const Tensors&) override {
    throw std::logic_error("a layer has no subgraph");
  }

 private:
  std::map<std::string, TensorSpec> specs_;
};

}  // namespace

Affine Affine::of_input(const Call& op, size_t input) { return affine_of(op.input_spec(input)); }

Affine Affine::of_output(const Call& op) { return affine_of(op.output_spec(0)); }

DType output_dtype(const Call& op) {
  if (op.output_spec(0) == nullptr || op.output_spec(0)->dtype == DType::none)
    throw Error("the type of its output is not supported");
  return op.output_spec(0)->dtype;
}

Expr activated(const Call& op, const Expr& value, std::optional<int64_t> activation) {
  const int64_t kind = activation.value_or(op.integer("activation", no_activation));
  if (kind > relu_6) throw Error("the fused activation {} is not supported", kind);
  const double low = kind == no_activation ? -HUGE_VAL : kind == relu_1 ? -1 : 0;
  const double high = kind == relu_1 ? 1 : kind == relu_6 ? 6 : HUGE_VAL;
  const DType dtype = output_dtype(op);
  if (is_float(value.dtype()) || size_of(dtype) > 2) return clamp(value, low, high);
  const Affine result = Affine::of_output(op);
  const auto stored = [&](double real) {
    return cast(word, literal(dtype, std::round(static_cast<float>(real / result.scale)) +
                                         static_cast<float>(result.zero)));
  };
  return clamp(value + result.zero, stored(low), stored(high));
}

Dim listed_dim(const Call& op, const Expr& item, size_t output, int64_t axis,
               const std::optional<Dim>& limit) {
  if (const std::optional<Dim> dim = symbolic_value(item)) return *dim;
  const auto declared = op.declared_bound(output, axis);
  if (!declared) return op.output_dim(item, axis, limit, output);
  const Dim given =
      as_dim(select(equal(item, -1), Expr(*declared), item), 0, INT32_MAX, "a listed dim");
  require_equal(given, *declared, "a listed dim and the declared one must be equal");
  return *declared;
}

Shape listed_shape(const Call& op, const Exprs& listed, const Dim& size) {
  Shape shape;
  Expr product(Dim(1));
  for (const Expr& item : listed) product = product * item;
  for (Expr item : listed) {
    if (size != 0 && !symbolic_value(item))
      item = select(equal(item, -1), Expr(size) / max(-product, 1), item);
    shape.push_back(listed_dim(op, item, 0, std::ssize(shape)));
  }
  if (std::ranges::count(shape, Dim(-1)) > 1) throw Error("only one dim may be -1");
  if (const auto rest = std::ranges::find(shape, Dim(-1)); rest != shape.end())
    *rest = size / -volume(shape);
  return shape;
}

Shape listed_dims(const Call& op, size_t input) {
  Shape dims;
  for (const Expr& item : op.values(input)) {
    const std::optional<Dim> dim = symbolic_value(item);
    if (!dim) throw Error("input {} must not depend on values{}", input, advice_for({op[input]}));
    dims.push_back(*dim);
  }
  return dims;
}

int64_t axis_input(const Call& op, size_t input, int64_t rank) {
  const Integers given = op.known_integers(input);
  if (given.size() != 1) throw Error("the axis must be one value");
  return normalise_axis(given[0], rank);
}

Tensor centred(const Call& op, size_t input) {
  return compute(word, op[input].shape(),
                 [&](const Index& i) { return Affine::of_input(op, input).centred(op[input](i)); });
}

Expr stored_zero(const Call& op) {
  const TensorSpec* spec = op.output_spec(0);
  return is_float(op[0].dtype()) || spec == nullptr || spec->quantization.scales.empty()
             ? 0
             : Affine::of_output(op).zero;
}

void require_output_scale(const Call& op, double scale, int64_t zero) {
  constexpr double tolerance = 1e-3;  // As the interpreters allow.
  const Affine given = Affine::of_output(op);
  if (std::abs(given.scale / scale - 1) <= tolerance && given.zero == zero) return;
  throw Error("the output must have the scale {} and the zero point {}, but has {} and {}", scale,
              zero, static_cast<float>(given.scale), given.zero);
}

int64_t fixed_dim(const Dim& dim) {
  if (!dim.is_constant()) throw Error("the shapes of its inputs must be known at compile time");
  return dim.constant();
}

Tensor look_up(const Call& op, const std::function<Expr(const Expr&)>& function) {
  const int64_t lowest = lowest_of(op[0].dtype()).integer;
  const Tensor table = compute(op[0].dtype(), {256}, [&](const Index& i) {
    return function(Affine::of_input(op, 0).centred(to_real(word, i[0]) + lowest));
  });
  return map(op[0], [&](const Expr& x) { return table(to_dim(cast(word, x) - lowest)); });
}

Operand Operand::of_input(const Call& op, size_t input) {
  return op.has(input) ? Operand{op[input], op.input_spec(input)->quantization} : Operand();
}

Tensor apply_layer(const std::string& type, const std::vector<Operand>& operands, DType dtype,
                   const Quantization& quantization,
                   const std::map<std::string, int64_t>& options) {
  Declarations declarations;
  Node node;
  Tensors inputs;
  for (const auto& [values, its_quantization] : operands) {
    node.inputs.push_back(
        declarations.add(values ? values.dtype() : DType::none, its_quantization));
    inputs.push_back(values);
  }
  node.outputs = {declarations.add(dtype, quantization)};
  for (const auto& [name, value] : options) node.attributes[name] = Integers{value};
  const OpDefinition& layer = *OpTable::builtin().find(Dialect::tflite, type);
  layer.check(inputs);
  return layer.lower(Call(node, inputs, declarations))[0];
}

}  // namespace kpack
