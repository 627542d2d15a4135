// Ops that apply arithmetic or logic to each element.
#include <cmath>
#include <numbers>

#include "compiler/frontend/ascend_names.h"
#include "compiler/ops/library.h"

namespace kpack {
namespace {

using Unary = Expr (*)(const Expr&);
using Binary = std::function<Expr(const Expr&, const Expr&)>;

/// Takes the sign of the divisor, as Python does.
Expr floored_remainder(const Expr& a, const Expr& b) {
  const Expr r = a % b;
  if (is_unsigned(a.dtype())) return r;
  const Expr moved = select(!equal(r, 0) && ((r < 0) ^ (b < 0)), r + b, r);
  return is_float(a.dtype()) ? copysign(moved, b) : moved;
}

Expr power(const Expr& base, const Expr& exponent) {
  if (is_float(base.dtype())) return pow(base, cast(base.dtype(), exponent));
  if (base.dtype() == exponent.dtype()) return pow(base, exponent);
  const Expr whole = pow(cast(DType::int64, base), cast(DType::int64, exponent));
  if (!is_float(exponent.dtype())) return whole;
  return select(
      equal(floor(exponent), exponent), whole,
      cast(DType::int64, pow(cast(DType::float64, base), cast(DType::float64, exponent))));
}

Expr arcsine(const Expr& x) { return atan(x / sqrt((1 - x) * (1 + x))); }
Expr arccosine(const Expr& x) { return 2 * atan(sqrt((1 - x) / (1 + x))); }

/// exp(x) / 2, without overflowing early.
Expr half_exp(const Expr& x) { return exp(x * 0.5) * 0.5 * exp(x * 0.5); }

Expr hyperbolic_sine(const Expr& x) {
  const Expr e = expm1(abs(x));
  return copysign(select(abs(x) < 20, (e + e / (e + 1)) * 0.5, half_exp(abs(x))), x);
}

Expr inverse_hyperbolic_sine(const Expr& x) {
  const Expr a = abs(x);
  return copysign(
      select(a < 1e9, log1p(a + a * a / (1 + sqrt(1 + a * a))), log(a) + std::numbers::ln2), x);
}

Expr inverse_hyperbolic_cosine(const Expr& x) {
  return select(x < 1e9, log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)), log(x) + std::numbers::ln2);
}

Expr sign(const Expr& x) { return select(x > 0, 1, select(x < 0, -1, x)); }

OpTable::Lower each(Unary function) {
  return [=](const Call& op) { return map(op[0], function); };
}

OpTable::Lower folding(Op combiner) {
  return [=](const Call& op) {
    return map(op[0].dtype(), op.inputs(), [&](const Exprs& x) {
      Expr result = x[0];
      for (size_t i = 1; i < x.size(); ++i) result = binary(combiner, result, x[i]);
      return result;
    });
  };
}

OpTable::Lower pairwise(const Binary& function, std::optional<DType> result = std::nullopt) {
  return [=](const Call& op) {
    return map(result.value_or(op[0].dtype()), op.inputs(),
               [&](const Exprs& x) { return function(x[0], x[1]); });
  };
}

Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b) {
  return map(a.dtype(), {condition, a, b}, [](const Exprs& x) { return select(x[0], x[1], x[2]); });
}

Tensor clip(const Call& op) {
  return map(op[0], [&](Expr x) {
    if (op.has(1) || op.has("min")) x = max(x, op.has(1) ? op.scalar(1) : Expr(op.real("min")));
    return op.has(2) || op.has("max") ? min(x, op.has(2) ? op.scalar(2) : Expr(op.real("max"))) : x;
  });
}

void add_unary_ops(OpTable& table) {
  const std::tuple<const char*, const char*, Unary> shared[] = {
      {"Abs", "number", abs},
      {"Neg", "signed|float", [](const Expr& x) { return -x; }},
      {"Sqrt", "float", sqrt},
      {"Erf", "float", erf},
      {"Reciprocal", "float", [](const Expr& x) { return 1 / x; }},
  };
  for (const auto& [name, types, function] : shared) {
    table.onnx(name, fmt::format("X:{}", types), each(function));
    table.ascend(name, fmt::format("x:{}", types), each(function));
  }
  const std::pair<const char*, Unary> real[] = {
      {"Floor", floor},
      {"Ceil", ceil},
      {"Round", round},
      {"Exp", exp},
      {"Expm1", expm1},
      {"Log", log},
      {"Log1p", log1p},
      {"Sin", sin},
      {"Cos", cos},
      {"Tan", [](const Expr& x) { return sin(x) / cos(x); }},
      {"Asin", arcsine},
      {"Acos", arccosine},
      {"Atan", atan},
      {"Sinh", hyperbolic_sine},
      {"Cosh", [](const Expr& x) { return half_exp(abs(x)) + 0.25 / half_exp(abs(x)); }},
      {"Asinh", inverse_hyperbolic_sine},
      {"Acosh", inverse_hyperbolic_cosine},
      {"Atanh", [](const Expr& x) { return copysign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x); }},
  };
  for (const auto& [name, function] : real) table.onnx(name, "X:float", each(function));
  table.onnx("Sign", "input:number", each(sign));
  table.onnx("Not", "X:bool", each([](const Expr& x) { return !x; }));
  table.onnx("BitwiseNot", "X:integer", each([](const Expr& x) {
               return x ^ Expr(x.dtype(), scalar_of(x.dtype(), int64_t{-1}));
             }));
  table.onnx("IsNaN", "X:float", [](const Call& op) {
    return map(DType::boolean, op.inputs(), [](const Exprs& x) { return is_nan(x[0]); });
  });
  table.onnx("IsInf", "X:float; detect_negative detect_positive", [](const Call& op) {
    return map(DType::boolean, op.inputs(), [&](const Exprs& x) {
      return (equal(x[0], HUGE_VAL) && op.flag("detect_positive", true)) ||
             (equal(x[0], -HUGE_VAL) && op.flag("detect_negative", true));
    });
  });
  table.onnx("Clip", "input:T min:T? max:T? T=number; max min", clip);
  table.onnx("Identity", "input:any|sequence", [](const Call& op) { return op[0]; });

  table.ascend("Rsqrt", "x:float", each([](const Expr& x) { return 1 / sqrt(x); }));
  table.ascend("Square", "x:number", each([](const Expr& x) { return x * x; }));
  // A base of -1 stands for e.
  const auto log_base = [](const Call& op) {
    return op.real("base", -1) == -1 ? 1 : std::log(op.real("base"));
  };
  const auto affine = [](const Call& op, const Expr& x) {
    return x * op.real("scale", 1) + op.real("shift", 0);
  };
  table.ascend("Exp", "x:float", [=](const Call& op) {
    return map(op[0], [&](const Expr& x) { return exp(affine(op, x) * log_base(op)); });
  });
  table.ascend("Log", "x:float", [=](const Call& op) {
    return map(op[0], [&](const Expr& x) { return log(affine(op, x)) / log_base(op); });
  });
  for (const auto& [name, combiner] :
       {std::pair("Adds", Op::add), std::pair("Muls", Op::multiply)}) {
    table.ascend(name, "x:number", [combiner](const Call& op) {
      const double value = op.real("value");
      const bool is_fraction = is_integer(op[0].dtype()) && value != std::floor(value);
      return map(op[0], [&](const Expr& x) {
        return binary(combiner, is_fraction ? cast(DType::float64, x) : x, value);
      });
    });
  }
}

void add_binary_ops(OpTable& table) {
  for (const auto& [name, combiner] : {std::pair("Add", Op::add),
                                       {"Sub", Op::subtract},
                                       {"Mul", Op::multiply},
                                       {"Div", Op::divide}}) {
    table.onnx(name, "A:T B:T T=number", folding(combiner));
    table.ascend(name, "x1:T x2:T T=number", folding(combiner));
  }
  for (const auto& [name, combiner] :
       {std::pair("RealDiv", Op::divide), {"Maximum", Op::maximum}, {"Minimum", Op::minimum}}) {
    table.ascend(name, "x1:T x2:T T=number", folding(combiner));
  }
  for (const auto& [name, combiner] :
       {std::pair("Sum", Op::add), {"Max", Op::maximum}, {"Min", Op::minimum}}) {
    table.onnx(name, "data:T* T=number", folding(combiner));
  }
  for (const auto& [name, combiner] :
       {std::pair("And", Op::bit_and), {"Or", Op::bit_or}, {"Xor", Op::bit_xor}}) {
    table.onnx(name, "A:bool B:bool", folding(combiner));
    table.onnx(fmt::format("Bitwise{}", name), "A:T B:T T=integer", folding(combiner));
  }
  const std::tuple<const char*, const char*, Binary> comparisons[] = {
      {"Equal", "any", [](const Expr& a, const Expr& b) { return equal(a, b); }},
      {"Less", "number", std::less()},
      {"Greater", "number", std::greater()},
      {"LessOrEqual", "number", std::less_equal()},
      {"GreaterOrEqual", "number", std::greater_equal()}};
  for (const auto& [name, types, function] : comparisons) {
    table.onnx(name, fmt::format("A:T B:T T={}", types), pairwise(function, DType::boolean));
    if (!std::string_view(name).ends_with("OrEqual"))
      table.ascend(name, fmt::format("x1:T x2:T T={}", types), pairwise(function, DType::boolean));
  }
  table.ascend("AddN", "x:T* T=number", folding(Op::add));
  table.onnx("Mean", "data:T* T=float", [](const Call& op) {
    return map(folding(Op::add)(op)[0], [&](const Expr& sum) { return sum / op.inputs().size(); });
  });
  table.onnx("Pow", "X:number Y:number", pairwise(power));
  table.ascend("Pow", "x1:T x2:T T=number", pairwise(power));
  table.onnx("Mod", "A:T B:T T=number; fmod", [](const Call& op) {
    return (op.flag("fmod") ? folding(Op::remainder) : pairwise(floored_remainder))(op);
  });
  table.onnx("BitShift", "X:T Y:T T=integer; direction", [](const Call& op) {
    return folding(op.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? Op::shift_left
                                                                       : Op::shift_right)(op);
  });
  table.ascend("BiasAdd", "x:T bias:T T=number", [](const Call& op) {
    const bool is_channels_first =
        op.choice("data_format", {"NHWC", "NCHW", "NDHWC", "NCDHW", "ND"}).starts_with("NC");
    const int64_t rank = op.ranked(0, is_channels_first ? 2 : 1, max_rank).rank();
    const int64_t axis = is_channels_first ? 1 : rank - 1;
    const Tensor bias = conform(op[1], {op[0].dim(axis)}, "the bias");
    return compute(op[0].dtype(), op[0].shape(),
                   [&](const Index& i) { return op[0](i) + bias(at(i, axis)); });
  });
}

}  // namespace

Expr floored_quotient(const Expr& a, const Expr& b) {
  if (is_float(a.dtype())) return floor(cast(DType::float64, a) / cast(DType::float64, b));
  return a / b - cast(a.dtype(), !equal(a % b, 0) && ((a < 0) ^ (b < 0)));
}

void add_elementwise_ops(OpTable& table) {
  add_unary_ops(table);
  add_binary_ops(table);
  table.onnx("Where", "condition:bool X:T Y:T",
             [](const Call& op) { return where(op[0], op[1], op[2]); });
  table.ascend("Select", "condition:bool x1:T x2:T", [](const Call& op) {
    // As in TensorFlow, a vector of conditions picks whole rows.
    const Tensor condition =
        op[0].rank() == 1 && op[1].rank() > 1
            ? reshape(op[0], join(op[0].dim(0), Shape(op[1].shape().size() - 1, 1)))
            : op[0];
    return where(condition, op[1], op[2]);
  });
  table.onnx("Cast", "input:any|narrow; to round_mode saturate",
             [](const Call& op) { return cast(op.dtype("to"), op[0]); });
  table.onnx("CastLike", "input:any target_type:any; round_mode saturate",
             [](const Call& op) { return cast(op[1].dtype(), op[0]); });
  table.ascend("Cast", "x:any", [](const Call& op) {
    return cast(op.has("dst_type") || op.output_spec(0) == nullptr
                    ? ascend_dtype(op.integer("dst_type"))
                    : op.output_spec(0)->dtype,
                op[0]);
  });
  table.onnx("BitCast", "input:any; to", [](const Call& op) {
    const DType to = op.dtype("to");
    if (size_of(to) != size_of(op[0].dtype()))
      throw Error("{} and {} differ in size", name_of(op[0].dtype()), name_of(to));
    return compute(to, op[0].shape(), [&](const Index& i) { return bitcast(to, op[0].stored(i)); });
  });
}

}  // namespace kpack
