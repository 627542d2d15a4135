// Tensors: immutable values, each defined in terms of older ones.
#pragma once

#include <variant>

#include "compiler/ir/array.h"
#include "compiler/ir/stmt.h"

namespace kpack {

struct Kernel;
struct PrebuiltKernel;
namespace schema {
struct OpT;
}

inline constexpr int max_rank = 16;

/// One Dim per axis.
using Index = std::vector<Dim>;

/// Items [first, last) of a shape or index.
inline Index part(const Index& dims, int64_t first, int64_t last = INT64_MAX) {
  return {dims.begin() + first, dims.begin() + std::min<int64_t>(last, std::ssize(dims))};
}

/// Strings dims and lists of dims together.
template <typename... Parts>
Index join(const Parts&... parts) {
  Index joined;
  [[maybe_unused]] const auto add = [&](const auto& item) {
    if constexpr (std::is_convertible_v<decltype(item), Dim>) {
      joined.push_back(item);
    } else {
      joined.insert(joined.end(), item.begin(), item.end());
    }
  };
  (add(parts), ...);
  return joined;
}

/// `dims` with the item at `axis` replaced by a dim or a list.
template <typename Part>
Index splice(const Index& dims, int64_t axis, const Part& replacement) {
  return join(part(dims, 0, axis), replacement, part(dims, axis + 1));
}

/// Row-major position, and back. An index of one dim is a position already.
Dim flatten(const Index& index, const Shape& shape);
Index unflatten(const Dim& position, const Shape& shape);

/// Whether an index is in range on every axis.
Expr inside(const Index& index, const Shape& shape);

class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(std::shared_ptr<const TensorNode> node) : node_(std::move(node)) {}

  const TensorNode* operator->() const { return node_.get(); }
  const std::shared_ptr<const TensorNode>& node() const { return node_; }
  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Tensor& other) const { return node_ == other.node_; }
  /// By age, which is a topological order.
  bool operator<(const Tensor& other) const;

  DType dtype() const;
  const Shape& shape() const;
  int64_t rank() const { return std::ssize(shape()); }
  /// A negative axis counts from the end.
  const Dim& dim(int64_t axis) const {
    return shape().at(static_cast<size_t>(axis < 0 ? axis + rank() : axis));
  }
  Dim size() const { return volume(shape()); }
  Dim bytes() const { return size() * size_of(dtype()); }

  /// Whether only the kernel that it is part of can read it.
  bool is_inside_kernel() const;

  /// Its definition, if that is a `Kind`.
  template <typename Kind>
  const Kind* as() const;

  /// An element as it is stored, by index or by position. That must be in range wherever this is
  /// evaluated.
  Expr stored(const Index& index) const;

  /// An element, widened for arithmetic.
  template <typename... Parts>
  Expr operator()(const Parts&... parts) const {
    return cast(widened(dtype()), stored(join(parts...)));
  }

 private:
  std::shared_ptr<const TensorNode> node_;
};

/// The op of the model that a tensor came from.
struct Origin {
  uint64_t op = 0;   ///< Each op has a number of its own.
  std::string text;  ///< For people alone: `Conv "stem"`.

  Origin noting(const std::string& note) const { return {op, text + ' ' + note}; }
};

/// A condition on dims that is checked when they are known.
struct Guard {
  Dim at_least_zero;
  std::string message;  ///< Reads on as ", but they are `first` and `second`".
  Dim first;
  Dim second;
};

/// Gives a late dim its value: from an int64 scalar, or by running the Branch or Loop that has it
/// among its `dims`.
struct Report {
  Var dim;
  Tensor value;
  std::string message;  ///< Names the op and the quantity, for a value outside the bounds.
};

/// Keeps an op's result, and runs the op's kernels on one stream.
struct Pin {
  Tensor result;
  uint64_t op;
  size_t stream;
};

/// A closed computation: it reads nothing but its inputs, constants and dims.
struct Graph {
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  std::vector<Guard> guards;
  std::vector<Report> reports;  ///< Each may rely on those before it.
  std::vector<Pin> pins;
};

/// Memory that something else fills.
struct Placeholder {
  std::string input_name = {};  ///< If it is an input of an entry.
};

/// A scalar or vector register. A vector is indexed by its lane variable.
struct Local {};

/// Memory on the stack of a kernel. Its dims are bounded.
struct Scratch {};

/// A result of a kernel, as that kernel writes it.
struct Output {};

struct Compute {
  std::vector<Var> axes;
  Expr body;
  /// The model itself asks for the body's last cast, to a 16-bit float. Otherwise such a cast is
  /// only a way to store the value.
  bool must_round = false;
};

// The next five have several results and no value of their own; a Result picks one.

/// Sequential code. Its operands give a value to each of `inputs`, then to the first `outputs`.
struct Procedure {
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  Stmts body;
};

/// Runs `sides[0]` if `condition` is not 0, else `sides[1]`. Both take all the operands.
struct Branch {
  Dim condition;
  std::vector<Graph> sides;
  std::vector<Shape> shapes;  ///< Of its results.
  std::vector<Var> dims;      ///< Those in `shapes` that take their value from the side that runs.
};

/// Runs `body` for each `counter` below `trips`, while `proceed` is not 0. The first `carried`
/// outputs of the body become its first inputs on the next trip. The others are stacked.
struct Loop {
  Var counter;
  Dim trips;
  Dim proceed;
  size_t carried = 0;
  Graph body;
  std::vector<Var> dims;  ///< Those of the carried inputs that may differ from trip to trip.
};

/// A kernel that kpack does not generate.
struct Foreign {
  std::shared_ptr<const PrebuiltKernel> kernel;
  std::shared_ptr<const schema::OpT> op;
  std::vector<Tensor> outputs;
};

/// A run of a kernel, which `form_kernels` puts in place of Computes and Procedures. Its operands
/// are as a Procedure's.
struct Launch {
  std::shared_ptr<const Kernel> kernel;
  std::vector<size_t> overwritable;  ///< The inputs whose memory the first output could take.
};

struct Result {
  size_t index;
};

/// A list of tensors, which ops pass to each other and no pass ever sees. Its operands are its
/// items or, if only a run can tell how many there are, the two tensors of a `PaddedStack`.
struct Sequence {
  bool is_stacked = false;
  std::vector<bool> is_ragged = {};
  bool is_optional = false;  ///< It stands for its one item, or for none.
};

using Definition = std::variant<Placeholder, Local, Scratch, Output, Array, Compute, Procedure,
                                Branch, Loop, Foreign, Launch, Result, Sequence>;

struct TensorNode {
  DType dtype = DType::none;
  Shape shape;
  Definition definition;
  std::vector<Tensor> operands;
  Origin origin;

  uint64_t id = 0;
  VarSet dims;               ///< The symbolic dims that it needs.
  bool reads_input = false;  ///< Whether it depends on a placeholder.
  bool is_constant = false;  ///< Whether the evaluator can give its value now.
};

inline bool Tensor::operator<(const Tensor& other) const { return node_->id < other->id; }
inline DType Tensor::dtype() const { return node_->dtype; }
inline const Shape& Tensor::shape() const { return node_->shape; }
template <typename Kind>
const Kind* Tensor::as() const {
  return std::get_if<Kind>(&node_->definition);
}

/// A Compute finds its own operands. An empty origin means the op now being lowered.
Tensor make_tensor(DType dtype, Shape shape, Definition definition,
                   std::vector<Tensor> operands = {}, Origin origin = {});

Tensor placeholder(DType dtype, Shape shape, const std::string& input_name = {});
Tensor constant(const Array& values);
Tensor local(DType dtype, int lanes = 1);

/// `element` gives the value at an index; it is cast to `dtype`.
Tensor compute(DType dtype, const Shape& shape, const std::function<Expr(const Index&)>& element);

/// `body` at every point of `axes`.
Tensor compute_over(const std::vector<Var>& axes, const Expr& body, Origin origin = {});

/// Combines `element` over every index of `extents`.
Expr reduce_over(Op combiner, const Shape& extents,
                 const std::function<Expr(const Index&)>& element);
inline Expr sum_over(const Shape& extents, const std::function<Expr(const Index&)>& element) {
  return reduce_over(Op::add, extents, element);
}

}  // namespace kpack
