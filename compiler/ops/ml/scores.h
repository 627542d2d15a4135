// What the ops of ai.onnx.ml share. Their data is a row of features for each sample, and their
// parameters are attributes.
#pragma once

#include "compiler/ops/library.h"

namespace kpack {

/// Input 0 as [samples, features]. It is float64 if the input is, and otherwise float32.
Tensor samples_of(const Call& op);

/// The numbers in the attribute `name`, or in the tensor that may stand in for it. Empty if neither
/// is there.
std::vector<double> numbers_of(const Call& op, const std::string& name);
/// The same, as a tensor that must have as many elements as `shape`.
Tensor parameter_of(const Call& op, const std::string& name, DType dtype, const Shape& shape);

/// The values of post_transform, in the order of their numbers.
inline const std::vector<std::string> post_transforms = {"NONE", "SOFTMAX", "LOGISTIC",
                                                         "SOFTMAX_ZERO", "PROBIT"};
/// Of [samples, classes].
Tensor post_transform(const std::string& name, const Tensor& scores);

/// A score for the second of two classes, as scores for both.
Tensor with_opposite(const Tensor& score);

/// A classifier's outputs: for each sample the label with the first highest of `merits`, and the
/// transformed `scores`.
Results classify(const Call& op, const Integers& labels, const Tensor& merits,
                 const Tensor& scores);
/// A regressor's output.
Tensor regress(const Call& op, const Tensor& scores);

}  // namespace kpack
