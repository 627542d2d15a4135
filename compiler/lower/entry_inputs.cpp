#include "compiler/lower/entry_inputs.h"

#include <fmt/format.h>

#include <algorithm>

#include "packer/support/error.h"

namespace kpack {
namespace {

/// Narrows `dim` to what `other` allows too.
void intersect(DimSpec& dim, const DimSpec& other) {
  const auto spelled = [](const DimSpec& d) {
    return d.is_fixed() ? std::to_string(d.low)
                        : fmt::format("{}..{}", d.low, d.high ? std::to_string(*d.high) : "");
  };
  const DimSpec before = dim;
  dim.low = std::max(dim.low, other.low);
  if (other.high) dim.high = std::min(dim.high.value_or(INT64_MAX), *other.high);
  if (dim.high && *dim.high < dim.low)
    throw Error("dim \"{}\" cannot be both {} and {}", dim.name, spelled(before), spelled(other));
}

/// An op file's range of 1 and up says no more than that the dim is open, so the user may allow 0.
void override_with(DimSpec& dim, const DimSpec& wanted) {
  if (dim.low == 1 && !dim.high) dim.low = 0;
  intersect(dim, wanted);
}

}  // namespace

ShapeSpec InputMaker::shape_of(const TensorSpec& input) {
  std::optional<ShapeSpec> wanted;
  if (const auto given = overrides_.shapes.find(input.name); given != overrides_.shapes.end())
    wanted = given->second;
  if (const auto value = overrides_.constants.find(input.name);
      value != overrides_.constants.end()) {
    if (value->second.dtype() != input.dtype)
      throw Error("it is {}, but its --const file holds {}", name_of(input.dtype),
                  name_of(value->second.dtype()));
    std::ranges::transform(value->second.shape(), std::back_inserter(wanted.emplace()),
                           DimSpec::fixed);
  }
  if (!input.shape && !wanted)
    throw Error("its rank is unknown\n  give its shape with --shape {}=1x3x224x224", input.name);
  ShapeSpec shape = input.shape ? *input.shape : wanted.value_or(ShapeSpec());
  if (wanted && wanted->size() != shape.size())
    throw Error("it has rank {}, but the command line gives it rank {}", shape.size(),
                wanted->size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    DimSpec& dim = shape[axis];
    if (dim.name.empty()) dim.name = fmt::format("{}.{}", input.name, axis);
    if (!dim.is_fixed()) dims_.insert(dim.name);
    if (wanted) override_with(dim, (*wanted)[axis]);
    if (const auto given = overrides_.dims.find(dim.name); given != overrides_.dims.end())
      override_with(dim, given->second);
  }
  return shape;
}

std::vector<Tensor> InputMaker::make(const ModelGraph& graph, const DimRanges& found,
                                     Symbols& symbols) {
  // What is said of a named dim on one input holds on all.
  std::vector<ShapeSpec> shapes;
  std::map<std::string, DimSpec> ranges;
  for (const TensorSpec& input : graph.inputs) {
    inputs_.insert(input.name);
    tensors_.insert(input.name);
    within(fmt::format("input \"{}\"", input.name), [&] {
      if (input.dtype == DType::none)
        throw Error("the type {} is not supported", input.foreign_type);
      for (const DimSpec& dim : shapes.emplace_back(shape_of(input))) {
        DimSpec& known = ranges.try_emplace(dim.name, dim).first->second;
        intersect(known, dim);
        if (const auto range = found.find(dim.name); range != found.end()) {
          const auto [low, high] = range->second;
          intersect(known,
                    {low, high != Interval::infinity ? std::optional(high) : std::nullopt, {}});
        }
      }
    });
  }

  std::vector<Tensor> tensors;
  for (const TensorSpec& input : graph.inputs) {
    Shape shape;
    for (const DimSpec& use : shapes[tensors.size()]) {
      const DimSpec& dim = ranges[use.name];
      if (!symbols.contains(dim.name)) {
        symbols[dim.name] = dim.is_fixed() ? Dim(dim.low)
                                           : Var(Atom::Kind::symbol, dim.name, dim.low,
                                                 dim.high.value_or(Interval::infinity));
      }
      shape.push_back(symbols[dim.name]);
    }
    const auto value = overrides_.constants.find(input.name);
    tensors.push_back(within(fmt::format("input \"{}\"", input.name), [&] {
      return value != overrides_.constants.end() ? constant(value->second)
                                                 : placeholder(input.dtype, shape, input.name);
    }));
  }
  return tensors;
}

void InputMaker::check_all_used() const {
  const auto check = [](const auto& given, const std::set<std::string>& known,
                        std::string_view flag, std::string_view kind) {
    for (const auto& [name, value] : given) {
      if (known.contains(name)) continue;
      throw Error("{} names \"{}\", but there is no such {}; there {}{}", flag, name, kind,
                  known.empty() ? "are none" : "are ", fmt::join(known, ", "));
    }
  };
  check(overrides_.dims, dims_, "--dim", "symbolic dim");
  check(overrides_.shapes, tensors_, "--shape", "input or other tensor");
  check(overrides_.constants, inputs_, "--const", "input");
}

}  // namespace kpack
