// The definitions that ops of several families are built from. Each is in its own family's file.
// Axes here are already normalised.
#pragma once

#include "compiler/ops/table.h"

namespace kpack {

/// Item `i` of a list, by a signed axis.
template <typename Item>
Item& at(std::vector<Item>& items, int64_t i) {
  return items.at(static_cast<size_t>(i));
}
template <typename Item>
const Item& at(const std::vector<Item>& items, int64_t i) {
  return items.at(static_cast<size_t>(i));
}

/// first, first + 1, ..., last - 1
Integers axes_from(int64_t first, int64_t last);

// broadcast.cpp

Shape broadcast_shapes(const Shape& a, const Shape& b);
/// The element of `x` that broadcasting to `shape` puts at `index`.
Expr broadcast_element(const Tensor& x, const Shape& shape, const Index& index);
/// `x` may grow to `shape`, but not the other way round.
Tensor broadcast_to(const Tensor& x, const Shape& shape);
Tensor map(DType dtype, const Tensors& operands, const std::function<Expr(const Exprs&)>& element);
Tensor map(const Tensor& x, const std::function<Expr(const Expr&)>& element);
Tensor zip(Op op, const Tensor& a, const Tensor& b);
Tensor convert(DType dtype, const Tensor& x);
/// A conversion that the model asks for. Unlike `convert`, it rounds even if the next op widens
/// again.
Tensor cast(DType dtype, const Tensor& x);
inline Tensor widen(const Tensor& x) { return convert(widened(x.dtype()), x); }
/// The type to compute in, where `attribute` may ask for more precision than input 0 has.
DType working_type(const Call& op, const std::string& attribute);
Tensor fill(DType dtype, const Shape& shape, const Expr& value);

// elementwise.cpp

/// Rounds toward negative infinity.
Expr floored_quotient(const Expr& a, const Expr& b);

// activations.cpp

Expr sigmoid(const Expr& x);
Expr gelu(const Expr& x);
Expr gelu_by_tanh(const Expr& x);
/// A function of one value by its ONNX name, with ONNX's defaults for parameters left out.
struct Activation {
  static Activation named(const std::string& name);
  Expr operator()(const Expr& x) const { return function(x, alpha, beta); }

  Expr (*function)(const Expr& x, double alpha, double beta);
  int parameter_count = 0;
  double alpha = 0;
  double beta = 0;
};

// reshape.cpp

/// Requires that the sizes agree.
Tensor reshape(const Tensor& x, const Shape& shape);
/// Requires that `x` has this shape, and gives it just these Dims. `what` names it in messages.
Tensor conform(const Tensor& x, const Shape& shape, const std::string& what);

// movement.cpp

Tensor transpose(const Tensor& x, const Integers& order);
/// Between layouts that are spelled with one letter an axis, such as "NHWC" and "NCHW".
Tensor transpose(const Tensor& x, const std::string& from, const std::string& to);
Tensor slice(const Tensor& x, int64_t axis, const Dim& start, const Dim& length,
             const Dim& step = 1);
Tensor reverse(const Tensor& x, int64_t axis);
/// The subtensor at one index of an axis.
Tensor pick(const Tensor& x, int64_t axis, const Dim& index);
Tensors split(const Tensor& x, int64_t axis, const Shape& lengths);
/// Puts `x` at `before` in a tensor of `shape`. `mode` is ONNX's.
Tensor pad(const Tensor& x, const Index& before, const Shape& shape, const std::string& mode,
           const Expr& value);
Tensor concat(const Tensors& parts, int64_t axis);
/// Along a new axis.
Tensor stack(const Tensors& parts, int64_t axis);

// gather.cpp

/// An index from a tensor, and whether it may be used. One out of range fails the run.
struct CheckedIndex {
  /// A negative index counts from the end if `wraps`.
  CheckedIndex(const Expr& index, const Dim& extent, bool wraps = true);
  Dim position;
  Expr valid;
};
/// The indices of GatherElements or ScatterElements, which must fit the data on the other axes.
const Tensor& element_indices(const Call& op, int64_t axis);
/// The length of each index of GatherND or ScatterND, which must be fixed and at most `rank`.
int64_t index_depth(const Tensor& indices, int64_t rank);
/// The item at a place that is known only in a kernel.
Expr item_at(const Index& items, const Dim& place);
Tensor gather(const Tensor& data, const Tensor& indices, int64_t axis);

// selection.cpp

/// Those of the first `count` subtensors along an axis that `keeps` holds for.
Tensor compress(const Tensor& x, int64_t axis, const Dim& count,
                const std::function<Expr(const Dim&)>& keeps);

// reductions.cpp

/// Combines `term` of each element along `axes`, which are kept with extent 1. The result has the
/// type of the terms, so 16-bit floats accumulate, and stay, in float32.
Tensor reduce_axes(Op combiner, const Tensor& x, const Integers& axes,
                   const std::function<Expr(const Expr&)>& term = std::identity());
Tensor mean(const Tensor& x, const Integers& axes);
Tensor drop_axes(const Tensor& x, const Integers& axes);
/// The first or last position of the extreme along an axis, which is kept with extent 1.
Tensor arg_extreme(Op combiner, const Tensor& x, int64_t axis, bool last = false);
/// The result along the axis that `input` gives. If only the run knows that, it is computed for
/// each of `candidates` that has the output's shape, and the right one is picked.
Tensor for_axis(const Call& op, size_t input, const Integers& candidates,
                const std::function<Tensor(int64_t)>& result);

// normalization.cpp

Tensor softmax(const Tensor& x, const Integers& axes);
Tensor log_softmax(const Tensor& x, const Integers& axes);
/// `x` over the root of its mean square, times `scale`; and then the inverse of that root.
Tensors rms_norm(const Tensor& x, const Tensor& scale, const Integers& axes, double epsilon);

// matmul.cpp

/// NumPy's matmul, with a widened result. Given a `sum_type`, it widens each element as it reads
/// it, so that the operands stay narrow in memory.
Tensor matmul(const Tensor& a, const Tensor& b, std::optional<DType> sum_type = std::nullopt);
Tensor swap_last_axes(const Tensor& x);

// convolution.cpp

/// ONNX's Conv with `op`'s attributes, with a widened result and no bias.
Tensor convolve(const Call& op, const Tensor& x, const Tensor& weights);
/// Adds one value per channel, if `bias` is there.
Tensor add_channel_bias(const Tensor& x, const Tensor& bias);

// packing.cpp

/// Reads each line along `axis` as a stream of `from` bits an element, lowest bit first, and cuts
/// that into `count` unsigned numbers of `to` bits. Zeros follow the end of the stream.
Tensor regroup_bits(const Tensor& x, int64_t axis, int64_t from, int64_t to, const Dim& count);

// branches.cpp

/// The outputs of the side that a condition of 0 or 1 picks. The sides may differ in shape.
Tensors branch_on(const Dim& condition, const std::function<Tensors(bool side)>& lower);
/// The outputs of the side that input 0 of `op` picks.
Tensors choose(const Call& op, const std::function<Tensors(bool side)>& lower);

// loops.cpp

/// The trips of a loop that has no count. Exporters write the largest integer for that.
inline constexpr int64_t endless = int64_t{1} << 40;

struct Trip {
  Tensors state;
  Tensors outputs;  ///< Stacked along a new first axis.
  Expr proceed = literal(DType::boolean, 1);
};
using LoopBody = std::function<Trip(const Dim& trip, const Tensors& state)>;

/// Gives the final state, then the stacked outputs. If nothing else bounds the trips, `room` may
/// bound how many those must hold.
Tensors iterate(const Dim& trips, const Tensors& state, const LoopBody& body,
                const Expr& proceed = literal(DType::boolean, 1),
                const std::optional<Dim>& room = std::nullopt);

// layouts.cpp

/// A tensor in one of Ascend's blocked layouts as the plain tensor that it stands for, and back.
/// Any other tensor stays as it is.
Tensor from_layout(const Tensor& x, const TensorSpec& spec);
Tensor to_layout(const Tensor& x, const TensorSpec& spec);
/// Throws an Error if `x` stands for another tensor in a layout that kpack cannot undo, unless
/// `result` uses it only element by element.
void check_layout(const Tensor& x, const TensorSpec& spec, const Tensor& result);
/// The axis letters of an Ascend op's 4-D input: its own if it has some, else `fallback`.
std::string letters_of(const TensorSpec* spec, const std::string& fallback);

}  // namespace kpack
