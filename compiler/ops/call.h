#pragma once

#include "compiler/frontend/model.h"
#include "compiler/ir/scope.h"
#include "packer/support/error.h"

namespace kpack {

using Exprs = std::vector<Expr>;
using Integers = std::vector<int64_t>;
using Tensors = std::vector<Tensor>;

/// Makes a negative axis count from the end, and throws an Error if it is out of range.
int64_t normalise_axis(int64_t axis, int64_t rank);
/// Also refuses an axis that is listed twice.
Integers normalise_axes(Integers axes, int64_t rank);

/// The line of an error that tells the user how to make these tensors constants.
std::string advice_for(const Tensors& tensors);

/// What an op's definition can ask of the graph around it.
class Surroundings {
 public:
  virtual ~Surroundings() = default;
  virtual const TensorSpec* declared(const std::string& tensor) const = 0;
  /// The dim that a declaration fixes or bounds, if any.
  virtual std::optional<Dim> bound_of(const DimSpec& dim) const = 0;
  virtual Tensors lower(const ModelGraph& subgraph, const Tensors& inputs) = 0;
};

/// One use of an op: its operands and attributes. Whatever is missing or of the wrong kind throws
/// an Error that names it.
class Call {
 public:
  Call(const Node& node, Tensors inputs, Surroundings& surroundings)
      : node_(node), inputs_(std::move(inputs)), surroundings_(surroundings) {}

  int64_t opset() const { return node_.opset; }
  Surroundings& surroundings() const { return surroundings_; }

  const Tensors& inputs() const { return inputs_; }
  bool has(size_t input) const { return input < inputs_.size() && inputs_[input]; }
  const Tensor& operator[](size_t input) const;
  /// Null if absent.
  Tensor optional(size_t input) const { return has(input) ? inputs_[input] : Tensor(); }
  /// An input that must have this rank, or one from `least` to `most`.
  const Tensor& ranked(size_t input, int64_t least,
                       std::optional<int64_t> most = std::nullopt) const;

  /// The only element of an input.
  Expr scalar(size_t input) const;
  /// The elements of a short input, folded as far as they can be.
  Exprs values(size_t input) const;
  /// The values of an input that has to be a constant.
  Array known(size_t input) const;
  Integers known_integers(size_t input) const;

  bool has(const std::string& attribute) const { return node_.attributes.contains(attribute); }
  const std::map<std::string, Attribute>& attributes() const { return node_.attributes; }
  int64_t integer(const std::string& name, std::optional<int64_t> fallback = std::nullopt) const;
  bool flag(const std::string& name, bool fallback = false) const {
    return integer(name, fallback ? 1 : 0) != 0;
  }
  double real(const std::string& name, std::optional<double> fallback = std::nullopt) const;
  std::string text(const std::string& name,
                   std::optional<std::string> fallback = std::nullopt) const;
  /// One of `options`; the first if the attribute is absent.
  std::string choice(const std::string& name, const std::vector<std::string>& options) const;
  Integers integers(const std::string& name, std::optional<Integers> fallback = std::nullopt) const;
  std::vector<double> reals(const std::string& name,
                            std::optional<std::vector<double>> fallback = std::nullopt) const;
  std::vector<std::string> texts(const std::string& name, std::vector<std::string> fallback) const;
  const Array& array(const std::string& name) const;
  const ModelGraph& graph(const std::string& name) const;
  /// An ONNX element type.
  DType dtype(const std::string& name, std::optional<DType> fallback = std::nullopt) const;
  /// An axis of input 0.
  int64_t axis(const std::string& name, std::optional<int64_t> fallback = std::nullopt) const;

  /// A list that is an attribute in some versions or dialects, and a constant input in others.
  std::optional<Integers> listed(const std::string& attribute, size_t input) const;
  /// The same, where the input may be left to the run. Empty if there is neither.
  Exprs listed_values(const std::string& attribute, size_t input) const;

  size_t output_count() const { return node_.outputs.size(); }
  /// What the file says of a tensor; null if nothing.
  const TensorSpec* input_spec(size_t input) const;
  const TensorSpec* output_spec(size_t output) const;
  std::optional<Dim> declared_bound(size_t output, int64_t axis) const;

  /// A dim of an output. If it depends on values, then `limit` and the output's declared shape
  /// bound it. With neither it is growing.
  Dim output_dim(const Expr& value, int64_t axis, std::optional<Dim> limit = std::nullopt,
                 size_t output = 0) const;
  /// All dims of output 0.
  Shape output_shape(const Exprs& values) const;

 private:
  template <typename Kind>
  const Kind& attribute(const std::string& name, std::string_view kind) const;

  const Node& node_;
  Tensors inputs_;
  Surroundings& surroundings_;
};

}  // namespace kpack
