#include "compiler/ops/call.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "compiler/frontend/onnx_tensor.h"
#include "compiler/ir/evaluate.h"
#include "compiler/ir/print.h"
#include "compiler/ir/rewrite.h"
#include "compiler/ir/shape_arithmetic.h"

namespace kpack {
namespace {

/// Lists of values are about as long as a rank, or as a Split has outputs.
constexpr int64_t max_listed_values = 4096;

template <typename Item>
Item only(const std::vector<Item>& items, const std::string& name) {
  if (items.size() != 1)
    throw Error("attribute \"{}\" must be one value, not {}", name, items.size());
  return items[0];
}

}  // namespace

std::string advice_for(const Tensors& tensors) {
  std::string flags;
  VarSet dims;
  for (const Tensor& source : tensors_of(tensors)) {
    dims.add(sources_of(source->dims));
    if (const auto* input = source.as<Placeholder>(); input && !input->input_name.empty())
      flags += fmt::format(" --const {}=FILE", shell_word(input->input_name));
  }
  if (!flags.empty()) return "\n  make it a constant with" + flags;
  for (const Atom* dim : dims.atoms()) {
    if (dim->kind == Atom::Kind::symbol) flags += fmt::format(" --dim {}=N", shell_word(dim->name));
  }
  return "\n  fix the dims that it depends on with" + (flags.empty() ? " --dim" : flags);
}

int64_t normalise_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) throw Error("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Integers normalise_axes(Integers axes, int64_t rank) {
  for (int64_t& axis : axes) axis = normalise_axis(axis, rank);
  if (std::set(axes.begin(), axes.end()).size() != axes.size())
    throw Error("an axis is repeated in [{}]", fmt::join(axes, ", "));
  return axes;
}

const Tensor& Call::operator[](size_t input) const {
  if (!has(input)) throw Error("input {} is missing", input);
  return inputs_[input];
}

const Tensor& Call::ranked(size_t input, int64_t least, std::optional<int64_t> most) const {
  const Tensor& tensor = (*this)[input];
  if (tensor.rank() >= least && tensor.rank() <= most.value_or(least)) return tensor;
  throw Error("input {} must have rank {}{}, but its shape is {}", input, least,
              !most               ? ""
              : *most == max_rank ? " or more"
                                  : fmt::format(" to {}", *most),
              to_string(tensor.shape()));
}

Expr Call::scalar(size_t input) const {
  const Tensor& tensor = (*this)[input];
  require_equal(tensor.size(), 1,
                fmt::format("the size of input {} and that of a scalar must be equal", input));
  return resolve(tensor(Index(tensor.shape().size(), 0)));
}

Exprs Call::values(size_t input) const {
  Tensor tensor = (*this)[input];
  // A loop picks a bound out of a list with a slice, which only a run can tell is not empty.
  const Dim size =
      tensor.size().range().high == 1
          ? require_equal(tensor.size(), 1, "a list's length and its most must be equal")
          : tensor.size();
  if (!size.is_constant() || size.constant() > max_listed_values) {
    throw Error("input {} must be a list of a known length up to {}, but its shape is {}", input,
                max_listed_values, to_string(tensor.shape()));
  }
  if (tensor->is_constant) tensor = constant(evaluate(tensor));
  Exprs values;
  for (int64_t i = 0; i < size.constant(); ++i) {
    const Expr value = when(Dim(i) < tensor.size(), tensor(unflatten(i, tensor.shape())), 0);
    values.push_back(resolve(is_float(tensor.dtype()) ? value : cast(DType::int64, value)));
  }
  return values;
}

Array Call::known(size_t input) const {
  const Tensor& tensor = (*this)[input];
  if (tensor->is_constant) return evaluate(tensor);
  // Part of a shape can be known although the rest is symbolic.
  const Exprs items = values(input);
  const Array array(tensor.dtype(), {std::ssize(items)});
  for (int64_t i = 0; const Expr& item : items) {
    if (!item.is(Op::literal))
      throw Error("input {} \"{}\" must be known at compile time{}", input, node_.inputs[input],
                  advice_for({tensor}));
    array.set(i++, cast(tensor.dtype(), item)->value);
  }
  return array;
}

Integers Call::known_integers(size_t input) const {
  const Array array = known(input);
  Integers values;
  for (int64_t i = 0; i < array.size(); ++i)
    values.push_back(convert(Op::cast, array.dtype(), DType::int64, array.at(i)).integer);
  return values;
}

template <typename Kind>
const Kind& Call::attribute(const std::string& name, std::string_view kind) const {
  if (!has(name)) throw Error("attribute \"{}\" is missing", name);
  const auto* value = std::get_if<Kind>(&node_.attributes.at(name));
  if (value == nullptr) throw Error("attribute \"{}\" must hold {}", name, kind);
  return *value;
}

Integers Call::integers(const std::string& name, std::optional<Integers> fallback) const {
  if (fallback && !has(name)) return std::move(*fallback);
  return attribute<Integers>(name, "integers");
}

std::vector<double> Call::reals(const std::string& name,
                                std::optional<std::vector<double>> fallback) const {
  if (fallback && !has(name)) return std::move(*fallback);
  if (const auto* whole = has(name) ? std::get_if<Integers>(&node_.attributes.at(name)) : nullptr)
    return {whole->begin(), whole->end()};
  return attribute<std::vector<double>>(name, "numbers");
}

std::vector<std::string> Call::texts(const std::string& name,
                                     std::vector<std::string> fallback) const {
  if (has(name)) return attribute<std::vector<std::string>>(name, "strings");
  return fallback;
}

int64_t Call::integer(const std::string& name, std::optional<int64_t> fallback) const {
  return fallback && !has(name) ? *fallback : only(integers(name), name);
}

double Call::real(const std::string& name, std::optional<double> fallback) const {
  return fallback && !has(name) ? *fallback : only(reals(name), name);
}

std::string Call::text(const std::string& name, std::optional<std::string> fallback) const {
  return fallback && !has(name) ? std::move(*fallback)
                                : only(attribute<std::vector<std::string>>(name, "a string"), name);
}

std::string Call::choice(const std::string& name, const std::vector<std::string>& options) const {
  const std::string given = text(name, options[0]);
  for (const std::string& option : options) {
    if (given.empty() || lower_case(option) == lower_case(given)) return option;
  }
  throw Error("attribute \"{}\" must be one of {}, but it is \"{}\"", name,
              fmt::join(options, ", "), given);
}

const Array& Call::array(const std::string& name) const {
  return attribute<Array>(name, "a tensor");
}

const ModelGraph& Call::graph(const std::string& name) const {
  return *attribute<std::shared_ptr<const ModelGraph>>(name, "a graph");
}

DType Call::dtype(const std::string& name, std::optional<DType> fallback) const {
  if (fallback && integer(name, 0) == 0) return *fallback;
  const auto dtype = dtype_from_onnx(integer(name));
  if (!dtype) throw Error("the type {} is not supported", onnx_type_name(integer(name)));
  return *dtype;
}

int64_t Call::axis(const std::string& name, std::optional<int64_t> fallback) const {
  return normalise_axis(integer(name, fallback), (*this)[0].rank());
}

std::optional<Integers> Call::listed(const std::string& attribute, size_t input) const {
  if (has(input)) return known_integers(input);
  return has(attribute) ? std::optional(integers(attribute)) : std::nullopt;
}

Exprs Call::listed_values(const std::string& attribute, size_t input) const {
  if (has(input)) return values(input);
  Exprs values;
  for (const int64_t value : integers(attribute, Integers{})) values.emplace_back(Dim(value));
  return values;
}

const TensorSpec* Call::input_spec(size_t input) const {
  return has(input) ? surroundings_.declared(node_.inputs[input]) : nullptr;
}

const TensorSpec* Call::output_spec(size_t output) const {
  return output < output_count() ? surroundings_.declared(node_.outputs[output]) : nullptr;
}

std::optional<Dim> Call::declared_bound(size_t output, int64_t axis) const {
  const TensorSpec* spec = output_spec(output);
  if (spec == nullptr || !spec->shape || axis >= std::ssize(*spec->shape)) return std::nullopt;
  return surroundings_.bound_of((*spec->shape)[static_cast<size_t>(axis)]);
}

Dim Call::output_dim(const Expr& value, int64_t axis, std::optional<Dim> limit,
                     size_t output) const {
  const std::string what = fmt::format("dim {} of output {}", axis, output);
  const Expr resolved = resolve(value);
  if (const std::optional<Dim> dim = symbolic_value(resolved)) {
    require(*dim, what + " must be at least 0", *dim, 0);
    return *dim;
  }
  if (const auto declared = declared_bound(output, axis))
    limit = limit ? min(*limit, *declared) : *declared;
  return as_dim(resolved, 0, limit, what, Scope::current().dim_name(output, axis));
}

Shape Call::output_shape(const Exprs& values) const {
  Shape shape;
  for (const Expr& value : values) shape.push_back(output_dim(value, std::ssize(shape)));
  return shape;
}

}  // namespace kpack
