// Nodes are proposed blindly, and kept if the op's own shape rule accepts them.
#include "tests/conformance/random_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "compiler/ops/library.h"

namespace kpack::test {
namespace {

using Attributes = std::map<std::string, Attribute>;
using Names = std::vector<std::string>;

constexpr int64_t max_elements = 12'000;

struct Value {
  std::string name;
  DType dtype;
  Integers shape;
  /// Small whole numbers, so that ops which jump at a threshold have only one right answer.
  bool exact = true;

  int64_t rank() const { return std::ssize(shape); }
};

class Generator {
 public:
  Generator(RandomModel& result, int node_count)
      : random_(result.seed), graph_(result.model.graph), inputs_(result.inputs) {
    const DType dtype = pick<DType>({DType::float32, DType::float32, DType::float32, DType::float32,
                                     DType::float16, DType::int32, DType::int64, DType::int8,
                                     DType::int8, DType::uint8, DType::float64});
    Integers shape(pick<size_t>({1, 2, 2, 3, 3, 4, 4, 4}));
    do {
      std::ranges::generate(shape, [&] { return extent(); });
    } while (volume({shape.begin(), shape.end()}).constant() > max_elements / 2);
    values_.push_back({operand(dtype, shape, false), dtype, shape});
    for (int attempt = 0; attempt < 200 && std::ssize(values_) <= node_count; ++attempt) try_node();
    graph_.outputs = {values_.back().name};
    const auto rarity = pick<int64_t>({1, 2, 4, 4, 100});
    for (const Value& value : values_) {
      if (below(rarity) == 0) graph_.outputs.push_back(value.name);
    }
  }

 private:
  int64_t below(int64_t limit) { return limit > 0 ? static_cast<int64_t>(random_()) % limit : 0; }
  template <typename Item>
  Item pick(const std::vector<Item>& items) {
    return at(items, below(std::ssize(items)));
  }
  int64_t extent() {
    return below(40) == 0 ? 0 : pick<int64_t>({1, 1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 31, 33, 65});
  }
  Integers several(int64_t count, int64_t least, int64_t most) {
    Integers items(static_cast<size_t>(count));
    std::ranges::generate(items, [&] { return least + below(most - least + 1); });
    return items;
  }

  std::string add(const Array& values, bool is_constant) {
    std::string name = fmt::format("t{}", names_++);
    if (is_constant) {
      graph_.constants[name] = values;
    } else {
      graph_.inputs.push_back(spec_of(name, values.dtype(), values.shape()));
      inputs_.push_back(values);
    }
    return name;
  }
  std::string list(const Integers& values) { return add(Array::of(DType::int64, values), true); }
  std::string operand(DType dtype, const Integers& shape, bool is_constant) {
    return add(Array::of(dtype, several(volume({shape.begin(), shape.end()}).constant(), -3, 3))
                   .reshaped(shape),
               is_constant);
  }

  std::string zero_point(DType dtype) {
    if (below(2) == 0) return operand(dtype, {}, below(4) > 0);
    return add(Array::of(dtype, Integers{lowest_of(dtype).integer}).reshaped({}), true);
  }

  /// Another value that broadcasts with `x`, or a new one.
  std::string partner(const Value& x, bool& exact) {
    if (const Value other = pick(values_); below(2) == 0) {
      exact = exact && other.exact;
      return other.name;
    }
    Integers shape(x.shape.begin() + below(x.rank() + 1), x.shape.end());
    for (int64_t& dim : shape) dim = below(3) == 0 ? 1 : dim;
    return operand(x.dtype, shape, below(2) == 0);
  }

  Node window(const Value& x, bool& exact) {
    const int64_t count = std::max<int64_t>(x.rank() - 2, 0);
    const Integers kernel = several(count, 1, 4);
    Integers pads = several(2 * count, 0, 2);
    for (int64_t a = 0; a < 2 * count; ++a)
      at(pads, a) = std::min(at(pads, a), at(kernel, a % count) - 1);
    Attributes attributes = {
        {"kernel_shape", kernel}, {"strides", several(count, 1, 2)}, {"pads", pads}};
    const auto type =
        pick<std::string>({"Conv", "Conv", "Conv", "ConvTranspose", "MaxPool", "AveragePool"});
    exact = exact && type != "AveragePool";
    if (type.ends_with("Pool") || count == 0) return onnx_node(type, {x.name}, "", attributes);
    const auto groups = pick<int64_t>({1, 1, 2, std::max<int64_t>(x.shape[1], 1)});
    attributes["group"] = Integers{groups};
    attributes["dilations"] = several(count, 1, 1 + below(2));
    const int64_t per_group = groups > 2 ? 1 + below(2) : extent();
    Integers shape = type == "Conv" ? Integers{groups * per_group, x.shape[1] / groups}
                                    : Integers{x.shape[1], per_group};
    shape.insert(shape.end(), kernel.begin(), kernel.end());
    const std::string weights = operand(x.dtype, shape, below(4) > 0);
    if (type == "Conv" && size_of(x.dtype) == 1)
      return onnx_node("ConvInteger", {x.name, weights, zero_point(x.dtype)}, "", attributes);
    return onnx_node(type, {x.name, weights, operand(x.dtype, {groups * per_group}, true)}, "",
                     attributes);
  }

  Node movement(const Value& x, bool& exact) {
    const int64_t axis = below(x.rank());
    const int64_t dim = x.rank() > 0 ? at(x.shape, axis) : 1;
    const Attributes along = {{"axis", Integers{axis}}};
    Integers order = axes_from(0, x.rank());
    for (int64_t i = 1; i < x.rank(); ++i) std::swap(at(order, i), at(order, below(i + 1)));
    switch (below(8)) {
      case 0: return onnx_node("Transpose", {x.name}, "", {{"perm", order}});
      case 1: return onnx_node("Concat", Names{x.name, partner(x, exact), x.name}, "", along);
      case 2:
        return onnx_node("Slice",
                         Names{x.name, list(several(1, -dim, dim)), list(several(1, -dim - 1, dim)),
                               list({axis}), list({pick<int64_t>({1, 1, 2, 3, -1})})},
                         "");
      case 3:
        return onnx_node(
            "Pad", Names{x.name, list(several(2 * x.rank(), 0, 2))}, "",
            {{"mode", Names{pick<std::string>({"constant", "constant", "edge", "reflect"})}}});
      case 4:
        return onnx_node(
            "Gather",
            {x.name, add(Array::of(DType::int32, several(dim > 0 ? extent() : 0, -dim, dim - 1)),
                         below(2) == 0)},
            "", along);
      case 5:
        return onnx_node(
            "Reshape",
            {x.name,
             list(pick<Integers>({{-1}, {0, -1}, {-1, dim}, {dim, -1}, {0, 2, -1}, {0, 0, -1}}))},
            "");
      case 6: return onnx_node("Tile", {x.name, list(several(x.rank(), 1, 2))}, "");
      default: {
        std::vector<double> scales(x.shape.size(), 1);
        if (x.rank() > 0) at(scales, axis) = pick<double>({0.5, 2, 4});
        exact = false;
        return onnx_node("Resize", {x.name, "", add(Array::of(DType::float32, scales), true)}, "",
                         {{"mode", Names{pick<std::string>({"nearest", "linear"})}}});
      }
    }
  }

  /// Adds a node on the way to the one that is proposed, and gives its result.
  std::string step(const std::string& type, const Names& inputs,
                   const Attributes& attributes = {}) {
    return graph_.nodes
        .emplace_back(onnx_node(type, inputs, fmt::format("t{}", names_++), attributes))
        .outputs[0];
  }

  /// Adds to `x` a number made from the indices of its last axis, by arithmetic that wraps around.
  Node dims_as_data(const Value& x) {
    if (x.rank() == 0) throw Error("it has no dims");
    const auto type = pick<DType>({DType::int32, DType::int64});
    const auto number = [&](int64_t value) {
      return add(Array::of(type, Integers{value}).reshaped({}), true);
    };
    const std::string shape =
        step("Cast", {step("Shape", {x.name})}, {{"to", Integers{type == DType::int32 ? 6 : 7}}});
    const std::string length = step("Gather", {shape, number(-1)});
    std::string value = below(3) > 0 ? step("Range", {number(0), length, number(1)}) : length;
    for (int64_t count = 1 + below(4); count > 0; --count) {
      value = step(
          pick<std::string>({"Mul", "Mul", "Add", "Sub", "Div", "Min", "Max"}),
          {value, below(4) == 0
                      ? length
                      : number(pick<int64_t>({2, 3, -7, 65'536, 1'103'515'245, -2'147'483'647}))});
    }
    return onnx_node("Add", {x.name, step("CastLike", {step("Mod", {value, number(5)}), x.name})},
                     "");
  }

  /// Attention of `x` on itself: products of run-time operands, which chains and packing both want.
  Node attention(const Value& x) {
    Integers order = axes_from(0, x.rank());
    if (x.rank() > 1) std::swap(at(order, x.rank() - 2), order.back());
    const std::string scores =
        step("MatMul", {x.name, step("Transpose", {x.name}, {{"perm", order}})});
    return onnx_node("MatMul", {step("Softmax", {scores}), x.name}, "");
  }

  Node propose(const Value& x, bool& exact) {
    const Attributes along = {{"axis", Integers{below(x.rank())}}};
    switch (below(12)) {
      case 10: return dims_as_data(x);
      case 11:
        if (!x.exact || x.rank() > 3) return dims_as_data(x);
        exact = false;
        return attention(x);
      case 0: return onnx_node(pick<std::string>({"Relu", "Abs", "Neg"}), {x.name}, "");
      case 1:
        exact = false;
        if (below(5) == 0) return onnx_node("Softmax", {x.name}, "", along);
        return onnx_node(pick<std::string>({"Tanh", "Sigmoid", "Erf", "Softplus"}), {x.name}, "");
      case 2: {
        const auto type =
            pick<std::string>({"Add", "Sub", "Mul", "Max", is_float(x.dtype) ? "Min" : "Div"});
        return onnx_node(type, {x.name, partner(x, exact)}, "");
      }
      case 3: {
        const auto type = pick<std::string>({"ReduceSum", "ReduceMax", "ReduceMin", "ReduceL1"});
        return onnx_node(type, Names{x.name, list(several(1 + below(2), 0, x.rank() - 1))}, "",
                         {{"keepdims", several(1, 0, 1)}});
      }
      case 4: {
        const Integers shape = {x.rank() > 0 ? x.shape.back() : 1, extent()};
        if (size_of(x.dtype) == 1 && below(4) > 0)
          return onnx_node("MatMulInteger",
                           {x.name, operand(DType::int8, shape, true), zero_point(x.dtype)}, "");
        return onnx_node(
            "MatMul",
            {x.name, below(3) == 0 ? partner(x, exact) : operand(x.dtype, shape, below(2) == 0)},
            "");
      }
      case 5:
        if (x.exact && below(2) == 0) return onnx_node("ArgMax", {x.name}, "", along);
        if (x.exact)
          return onnx_node("Cast", {x.name}, "",
                           {{"to", Integers{pick<int64_t>({1, 2, 5, 6, 10, 11, 16})}}});
        [[fallthrough]];
      case 6:
      case 7: return window(x, exact);
      default: return movement(x, exact);
    }
  }

  void try_node() {
    const ModelGraph before = graph_;
    const Value x = below(3) > 0 ? values_.back() : pick(values_);
    bool exact = x.exact;
    try {
      Node proposed = propose(x, exact);
      Node& node = graph_.nodes.emplace_back(std::move(proposed));
      graph_.outputs = node.outputs = {fmt::format("t{}", names_++)};
      node.label += node.outputs[0];
      const Tensor result = lower_models({Model{"", "", graph_}}, {})[0].graph.outputs[0];
      if (result.size().constant() > max_elements || (result.size() == 0 && below(4) > 0))
        throw Error("unsuitable");
      Value& value = values_.emplace_back(
          Value{node.outputs[0], result.dtype(), {}, exact || !is_float(result.dtype())});
      for (const Dim& dim : result.shape()) value.shape.push_back(dim.constant());
    } catch (const Error&) {
      graph_ = before;
      inputs_.resize(graph_.inputs.size());
    }
  }

  std::mt19937 random_;
  ModelGraph& graph_;
  std::vector<Array>& inputs_;
  std::vector<Value> values_;
  int names_ = 0;
};

}  // namespace

RandomModel::RandomModel(uint32_t seed, int node_count) : seed(seed) {
  model.name = "random";
  const Generator generator(*this, node_count);
}

Model RandomModel::with_symbolic_dims() const {
  std::mt19937 random(seed);
  Model result = model;
  for (TensorSpec& input : result.graph.inputs) {
    for (DimSpec& dim : input.shape.value()) {
      const auto form = random() % 6;
      if (form < 2)
        dim = {std::min<int64_t>(dim.low, 1), std::nullopt, fmt::format("d{}", dim.low)};
      if (form == 2) dim = {0, dim.low + 20, ""};
    }
  }
  return result;
}

Model RandomModel::with_bounded_dims(double scale) const {
  Model result = model;
  result.name = fmt::format("up to {} times", scale);
  for (TensorSpec& input : result.graph.inputs) {
    for (DimSpec& dim : input.shape.value()) {
      if (dim.low > 4 && (dim.low + seed) % 3 > 0)
        dim = {2, static_cast<int64_t>(dim.low * scale), fmt::format("d{}", dim.low)};
    }
  }
  return result;
}

void RandomModel::add_special_values() {
  constexpr double special[] = {NAN, HUGE_VAL, -HUGE_VAL, -0.0};
  std::mt19937 random(seed);
  for (const Array& input : inputs) {
    if (!is_float(input.dtype())) continue;
    for (int64_t count = std::min<int64_t>(input.size() / 4, 3); count > 0; --count)
      input.set(static_cast<int64_t>(random()) % input.size(), {.real = special[random() % 4]});
  }
}

std::string RandomModel::text() const {
  std::string text = fmt::format("seed {}\n", seed);
  for (size_t i = 0; i < inputs.size(); ++i) {
    text += fmt::format("{}: {} [{}]\n", model.graph.inputs[i].name, name_of(inputs[i].dtype()),
                        fmt::join(inputs[i].shape(), ", "));
  }
  for (const Node& node : model.graph.nodes)
    text += fmt::format("{} = {}({})\n", node.outputs[0], node.type, fmt::join(node.inputs, ", "));
  return text;
}

}  // namespace kpack::test
