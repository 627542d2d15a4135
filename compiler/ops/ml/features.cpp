// The ops of ai.onnx.ml that prepare features or arrange results.
#include "compiler/ops/ml/scores.h"

namespace kpack {
namespace {

/// An attribute with one value, or one for each feature, as it broadcasts against input 0.
Tensor per_feature(const Call& op, const Array& values) {
  return broadcast_to(constant(values), op.ranked(0, 1, max_rank).shape());
}

Tensor scaler(const Call& op) {
  const DType type = op[0].dtype() == DType::float64 ? DType::float64 : DType::float32;
  const Tensor offsets = per_feature(op, Array::of(type, op.reals("offset", std::vector{0.0})));
  const Tensor scales = per_feature(op, Array::of(type, op.reals("scale", std::vector{1.0})));
  return map(DType::float32, {op[0], offsets, scales},
             [&](const Exprs& v) { return (cast(type, v[0]) - v[1]) * v[2]; });
}

/// As the specification has it, MAX divides by the largest value and not the largest magnitude.
Tensor normalizer(const Call& op) {
  const std::string norm = op.choice("norm", {"MAX", "L1", "L2"});
  const Tensor x = samples_of(op);
  const Tensor total =
      reduce_axes(norm == "MAX" ? Op::maximum : Op::add, x, {1}, [&](const Expr& v) {
        return norm == "MAX" ? v : norm == "L1" ? abs(v) : v * v;
      });
  return reshape(map(DType::float32, {x, total},
                     [&](const Exprs& v) {
                       return select(equal(v[1], 0), v[0],
                                     v[0] / (norm == "L2" ? sqrt(v[1]) : v[1]));
                     }),
                 op[0].shape());
}

Expr matches(const Expr& a, const Expr& b) { return equal(a, b) || (is_nan(a) && is_nan(b)); }

Tensor imputer(const Call& op) {
  const DType type = op[0].dtype();
  const Array values = is_float(type) ? Array::of(type, op.reals("imputed_value_floats"))
                                      : Array::of(type, op.integers("imputed_value_int64s"));
  const Expr missing(type, is_float(type) ? scalar_of(type, op.real("replaced_value_float", 0))
                                          : scalar_of(type, op.integer("replaced_value_int64", 0)));
  return map(type, {op[0], per_feature(op, values)},
             [&](const Exprs& v) { return select(matches(v[0], missing), v[1], v[0]); });
}

Tensor one_hot_encoder(const Call& op) {
  const Tensor categories = constant(Array::of(DType::int64, op.integers("cats_int64s")));
  const Tensor marks = map(DType::float32, {reshape(op[0], join(op[0].shape(), 1)), categories},
                           [](const Exprs& v) { return equal(cast(DType::int64, v[0]), v[1]); });
  if (op.flag("zeros", true)) return marks;
  return map(DType::float32, {marks, reduce_axes(Op::add, marks, {op[0].rank()})},
             [](const Exprs& v) {
               return select(check(v[1] > 0, Scope::label() + ": a category is unknown"), v[0], 0);
             });
}

Tensor label_encoder(const Call& op) {
  const auto list = [&](const std::string& name) {
    return constant(op.has(name + "_tensor")
                        ? op.array(name + "_tensor").reshaped({op.array(name + "_tensor").size()})
                    : op.has(name + "_floats")
                        ? Array::of(DType::float32, op.reals(name + "_floats"))
                        : Array::of(DType::int64, op.integers(name + "_int64s")));
  };
  const Tensor keys = convert(op[0].dtype(), list("keys"));
  const Tensor values = conform(list("values"), keys.shape(), "the values");
  const Expr fallback = op.has("default_tensor")
                            ? reshape(constant(op.array("default_tensor")), {})()
                        : is_float(values.dtype()) ? Expr(op.real("default_float", -0.0))
                                                   : Expr(Dim(op.integer("default_int64", -1)));
  const Tensor places = compute(DType::int64, op[0].shape(), [&](const Index& i) {
    return reduce_over(Op::maximum, keys.shape(), [&](const Index& k) {
      return select(matches(op[0](i), keys(k)), Expr(k[0]), -1);
    });
  });
  return map(values.dtype(), {places}, [&](const Exprs& v) {
    return when(v[0] >= 0, values(to_dim(v[0])), cast(widened(values.dtype()), fallback));
  });
}

Tensor feature_extractor(const Call& op) {
  const Tensor x =
      op.ranked(0, 1, max_rank).rank() == 1 ? reshape(op[0], {1, op[0].dim(0)}) : op[0];
  return gather(x, reshape(op[1], {op[1].size()}), x.rank() - 1);
}

/// Each input is cut or padded with zeros to its listed number of features.
Tensor feature_vectorizer(const Call& op) {
  const Integers widths = op.integers("inputdimensions");
  if (widths.size() != op.inputs().size())
    throw Error("inputdimensions must have a value for each input");
  Tensors parts;
  for (size_t i = 0; i < widths.size(); ++i) {
    const Tensor& x = op.ranked(i, 1, max_rank);
    const Shape rows =
        x.rank() == 1 ? Shape{1, x.dim(0)} : Shape{x.dim(0), volume(part(x.shape(), 1))};
    parts.push_back(pad(convert(DType::float32, reshape(x, rows)), {0, 0}, {rows[0], widths[i]},
                        "constant", 0));
  }
  return concat(parts, 1);
}

}  // namespace

void add_ml_feature_ops(OpTable& table) {
  const std::string input = "X:float32|float64|index";
  table.custom("ai.onnx.ml.Scaler", input + "; offset scale", scaler);
  table.custom("ai.onnx.ml.Normalizer", input + "; norm", normalizer);
  table.custom("ai.onnx.ml.Binarizer", input + "; threshold", [](const Call& op) {
    return map(op[0], [&](const Expr& x) {
      return (is_float(x.dtype()) ? x : cast(DType::float64, x)) > op.real("threshold", 0);
    });
  });
  table.custom(
      "ai.onnx.ml.Imputer",
      input +
          "; imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64",
      imputer);
  table.custom("ai.onnx.ml.OneHotEncoder", input + "; cats_int64s zeros", one_hot_encoder);
  table.custom("ai.onnx.ml.LabelEncoder",
               "X:number; default_float default_int64 default_tensor keys_floats keys_int64s "
               "keys_tensor values_floats values_int64s values_tensor",
               label_encoder);
  table.custom("ai.onnx.ml.ArrayFeatureExtractor", "X:number Y:int64", feature_extractor);
  table.custom("ai.onnx.ml.FeatureVectorizer", input + "*; inputdimensions", feature_vectorizer);
  // A pack has no maps, so this gives the scores, in the order of their labels.
  table.custom("ai.onnx.ml.ZipMap", "X:float32; classlabels_int64s classlabels_strings",
               [](const Call& op) { return op[0]; });
}

}  // namespace kpack
