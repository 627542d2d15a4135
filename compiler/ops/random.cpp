// Random ops. Each element is a hash of its position, under a key made of the run's seed, the op
// and the trips of any loops around it. So no state passes between elements, and a result depends
// on neither threads nor vectors. The hash is Threefry-2x32 with 20 rounds (Salmon et al., 2011).
#include <bit>
#include <numbers>

#include "compiler/ops/library.h"

namespace kpack {
namespace {

using Words = std::array<Expr, 2>;

Words threefry(const Words& key, const Words& counter) {
  constexpr int rounds = 20;
  constexpr int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  constexpr uint32_t parity = 0x1bd11bda;
  const Expr keys[] = {key[0], key[1], key[0] ^ key[1] ^ parity};
  Expr a = counter[0] + keys[0];
  Expr b = counter[1] + keys[1];
  for (int round = 1; round <= rounds; ++round) {
    const int bits = rotations[(round - 1) % 8];
    a = a + b;
    b = (b << bits | b >> (32 - bits)) ^ a;
    if (round % 4 != 0) continue;
    const int injection = round / 4;
    a = a + keys[injection % 3];
    b = b + keys[(injection + 1) % 3] + injection;
  }
  return {a, b};
}

Words words_of(const Dim& number) {
  const Expr wide = cast(DType::uint64, Expr(number));
  return {cast(DType::uint32, wide), cast(DType::uint32, wide >> 32)};
}

/// Ops that have the same `seed` attribute give the same numbers.
Tensor key_for(const Call& op) {
  const Scope::Draw draw = Scope::current().draw();
  const bool has_seed = op.has("seed");
  const uint32_t stream =
      has_seed ? std::bit_cast<uint32_t>(static_cast<float>(op.real("seed"))) : draw.number;
  Words key = threefry({cast(DType::uint32, Expr(-1 - Dim(draw.seed))), literal(DType::uint32, 0)},
                       {literal(DType::uint32, stream), literal(DType::uint32, has_seed ? 1 : 0)});
  for (const Var& trip : draw.counters) key = threefry(key, words_of(trip));
  return compute(DType::uint32, {2},
                 [&](const Index& i) { return select(i[0] < Dim(1), key[0], key[1]); });
}

/// From 0 up to, but without, 1.
Expr fraction_of(const Expr& bits) {
  return cast(DType::float32, cast(DType::int32, bits >> 8)) * 0x1p-24;
}

/// `element` gets two independent fractions for each index.
Tensor draw(const Call& op, DType dtype, const Shape& shape,
            const std::function<Expr(const Index&, const Expr&, const Expr&)>& element) {
  const Tensor key = key_for(op);
  return compute(dtype, shape, [&](const Index& i) {
    const Words bits = threefry({key(0), key(1)}, words_of(flatten(i, shape)));
    return element(i, fraction_of(bits[0]), fraction_of(bits[1]));
  });
}

DType float_type(const Call& op, DType fallback) {
  const DType dtype = op.dtype("dtype", fallback);
  if (!is_float(dtype)) throw Error("dtype must be a float, but it is {}", name_of(dtype));
  return dtype;
}

Tensor uniform(const Call& op, DType dtype, const Shape& shape) {
  const double low = op.real("low", 0);
  const double high = op.real("high", 1);
  // Rounding must not reach the upper end.
  const DType bits = signed_of_size(size_of(dtype));
  const Expr top = literal(dtype, high);
  const Expr below = high == 0 ? top : bitcast(dtype, bitcast(bits, top) + (high > 0 ? -1 : 1));
  return draw(op, dtype, shape, [&](const Index&, const Expr& u, const Expr&) {
    const Expr value = cast(widened(dtype), u) * (high - low) + low;
    return high > low ? min(value, cast(value.dtype(), below)) : value;
  });
}

/// By Box and Muller's method.
Tensor normal(const Call& op, DType dtype, const Shape& shape) {
  return draw(op, dtype, shape, [&](const Index&, const Expr& u, const Expr& v) {
    const Expr standard = sqrt(-2 * log(1 - u)) * cos(v * (2 * std::numbers::pi));
    return cast(widened(dtype), standard) * op.real("scale", 1) + op.real("mean", 0);
  });
}

/// The class whose logit is greatest once each has had Gumbel noise added.
Tensor multinomial(const Call& op) {
  const Tensor& logits = op.ranked(0, 2);
  const Shape shape = {logits.dim(0), op.integer("sample_size", 1), logits.dim(1)};
  const Tensor noisy =
      draw(op, DType::float32, shape, [&](const Index& i, const Expr& u, const Expr&) {
        return cast(DType::float32, logits(i[0], i[2])) - log(-log(max(u, 0x1p-25)));
      });
  return convert(op.dtype("dtype", DType::int32),
                 drop_axes(arg_extreme(Op::maximum, noisy, 2), {2}));
}

Results dropout(const Call& op) {
  const Tensor& x = op[0];
  const Expr given = op.has(1) ? cast(DType::float32, op.scalar(1)) : literal(DType::float32, 0.5);
  const Expr ratio = op.has(2) ? select(op.scalar(2), given, 0) : literal(DType::float32, 0);
  if (ratio.is_value(0))
    return {x, fill(op.opset() < 10 ? x.dtype() : DType::boolean, x.shape(), 1)};
  const Tensor mask = draw(op, DType::boolean, x.shape(),
                           [&](const Index&, const Expr& u, const Expr&) { return u >= ratio; });
  return {map(x.dtype(), {x, mask},
              [&](const Exprs& v) {
                return select(v[1], v[0] * (1 / (1 - cast(v[0].dtype(), ratio))), 0);
              }),
          mask};
}

}  // namespace

void add_random_ops(OpTable& table) {
  const std::tuple<std::string, std::string, decltype(&normal)> distributions[] = {
      {"RandomNormal", "dtype mean scale seed", normal},
      {"RandomUniform", "dtype high low seed", uniform}};
  for (const auto& [name, attributes, sample] : distributions) {
    table.onnx(name, "; " + attributes + " shape", [sample](const Call& op) {
      const Integers dims = op.integers("shape");
      return sample(op, float_type(op, DType::float32), {dims.begin(), dims.end()});
    });
    table.onnx(name + "Like", "input:any; " + attributes, [sample](const Call& op) {
      return sample(op, float_type(op, op[0].dtype()), op[0].shape());
    });
  }
  table.onnx("Bernoulli", "input:float; dtype seed", [](const Call& op) {
    return draw(op, op.dtype("dtype", op[0].dtype()), op[0].shape(),
                [&](const Index& i, const Expr& u, const Expr&) {
                  return u < cast(DType::float32, op[0](i));
                });
  });
  table.onnx("Multinomial", "input:float; dtype sample_size seed", multinomial);
  table.onnx("Dropout", "data:float ratio:float? training_mode:bool?; ratio seed", dropout);
}

}  // namespace kpack
