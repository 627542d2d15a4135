// Weights of a few bits each, in blocks that share a scale.
#include "compiler/frontend/onnx_tensor.h"
#include "compiler/ops/ort/standard.h"

namespace kpack {
namespace {

int64_t positive(const Call& op, const std::string& name,
                 std::optional<int64_t> fallback = std::nullopt) {
  const int64_t value = op.integer(name, fallback);
  if (value < 1) throw Error("{} must be positive, but it is {}", name, value);
  return value;
}

int64_t code_bits(const Call& op) {
  const int64_t bits = op.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    throw Error("bits must be 2, 4 or 8, but it is {}", bits);
  return bits;
}

/// The first `count` of the codes that are packed along the last axis of `bytes`.
Tensor codes_of(const Tensor& bytes, int64_t bits, const Dim& count) {
  require_equal(bytes.dim(-1), ceil_divide(count * bits, 8),
                "the bytes in a row and those that its codes need must be equal");
  return convert(DType::uint8, regroup_bits(bytes, bytes.rank() - 1, 8, bits, count));
}

/// `weights` is [N, K].
Tensor times_transposed(const Call& op, const Tensor& x, const Tensor& weights,
                        const Tensor& bias) {
  return convert(op[0].dtype(), plus_bias(matmul(x, swap_last_axes(weights)), bias));
}

/// Rounds each block along the last axis to signed bytes, in steps that its largest magnitude
/// decides. Zeros fill the last block.
Tensor rounded_in_blocks(const Tensor& x, int64_t block) {
  const int64_t last = x.rank() - 1;
  const Dim blocks = ceil_divide(x.dim(last), block);
  const auto padded = [&](const Index& i, const Dim& k) {
    return when(k < x.dim(last), x(splice(i, last, k)), 0);
  };
  const Tensor steps =
      compute(widened(x.dtype()), splice(x.shape(), last, blocks), [&](const Index& i) {
        // Magnitudes are in the order of their bits, with NaN last, and integers compare faster.
        const DType real = widened(x.dtype());
        const auto magnitude = [&](const Index& j) {
          return bitcast(signed_of_size(size_of(real)), abs(padded(i, i.back() * block + j[0])));
        };
        return bitcast(real, reduce_over(Op::maximum, {block}, magnitude)) / INT8_MAX;
      });
  const Tensor bytes =
      compute(DType::int8, splice(x.shape(), last, join(blocks, block)), [&](const Index& i) {
        const Index its_block = part(i, 0, last + 1);
        return round(padded(its_block, its_block.back() * block + i.back()) *
                     (1 / steps(its_block)));
      });
  return compute(steps.dtype(), splice(x.shape(), last, blocks * block), [&](const Index& i) {
    const Index its_block = splice(i, last, i.back() / block);
    return cast(steps.dtype(), bytes(its_block, i.back() % block)) * steps(its_block);
  });
}

Tensor matmul_n_bits(const Call& op) {
  enum Input : uint8_t { a, b, scales, zero_points, g_idx, bias };
  const int64_t bits = code_bits(op);
  const int64_t block = positive(op, "block_size");
  const Shape shape = {positive(op, "N"), positive(op, "K")};
  const Shape blocks = {shape[0], ceil_divide(shape[1], block)};
  const auto rows_of = [&](Input input) {
    return reshape(op[input], {shape[0], op[input].size() / shape[0]});
  };
  const Tensor codes = codes_of(rows_of(b), bits, blocks[1] * block);
  const Tensor steps = reshape(op[scales], blocks);
  const Tensor zeros = !op.has(zero_points) ? fill(DType::uint8, blocks, 1 << (bits - 1))
                       : is_float(op[zero_points].dtype())
                           ? reshape(op[zero_points], blocks)
                           : codes_of(rows_of(zero_points), bits, blocks[1]);
  const Tensor groups = op.has(g_idx) ? op.ranked(g_idx, 1) : Tensor();
  if (groups)
    require(groups.dim(0) - shape[1], "the length of g_idx must be at least K", groups.dim(0),
            shape[1]);
  Tensor x = op.ranked(a, 1, max_rank);
  require_equal(x.dim(-1), shape[1], "the last dim of A and K must be equal");
  constexpr int64_t allows_int8 = 4;
  const bool rounds =
      op.integer("accuracy_level", 0) == allows_int8 && !groups && !is_float(zeros.dtype());
  if (rounds) x = rounded_in_blocks(x, block);
  const Dim depth = rounds ? blocks[1] * block : shape[1];
  const Tensor weights = compute(widened(steps.dtype()), {shape[0], depth}, [&](const Index& i) {
    const auto in_block = [&](const Dim& which) {
      const Expr step = steps(i[0], which);
      return (cast(step.dtype(), codes(i)) - cast(step.dtype(), zeros(i[0], which))) * step;
    };
    if (!groups) return in_block(i[1] / block);
    const CheckedIndex group(groups(i[1]), blocks[1], false);
    return when(group.valid, in_block(group.position), 0);
  });
  return times_transposed(op, x, weights, op.optional(bias));
}

/// The codes of bitsandbytes: each picks a fraction of its block's largest magnitude, and the first
/// of a byte is in its high half.
Tensor matmul_bnb4(const Call& op) {
  static const std::vector<double> float4 = {
      0, 1.0 / 192,  2.0 / 3,  1,  1.0 / 3,  0.5,  1.0 / 6,  0.25,
      0, -1.0 / 192, -2.0 / 3, -1, -1.0 / 3, -0.5, -1.0 / 6, -0.25};
  static const std::vector<double> normal_quantiles = {
      -1,        -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0,
      0.0795803, 0.1609302,  0.2461123,   0.33791524,  0.44070983,  0.562617,    0.72295684,   1};
  const int64_t kind = op.integer("quant_type");
  if (kind != 0 && kind != 1) throw Error("quant_type must be 0 or 1, but it is {}", kind);
  const Tensor fractions =
      constant(Array::of(DType::float32, kind == 0 ? float4 : normal_quantiles));
  const Shape shape = {positive(op, "N"), positive(op, "K")};
  const int64_t block = positive(op, "block_size");
  const Tensor bytes = reshape(op[1], {ceil_divide(volume(shape), 2)});
  const Tensor peaks = reshape(op[2], {ceil_divide(volume(shape), block)});
  const Tensor weights = compute(widened(peaks.dtype()), shape, [&](const Index& i) {
    const Dim position = flatten(i, shape);
    const Expr code =
        cast(DType::int32, bytes(position / 2)) >> to_real(DType::int32, 4 - position % 2 * 4);
    return fractions(to_dim(code & 15)) * peaks(position / block);
  });
  return times_transposed(op, op.ranked(0, 1, max_rank), weights, {});
}

/// A bad index gives zeros.
Tensor gather_blocks(const Call& op) {
  const int64_t axis = op.axis("gather_axis", 0);
  const int64_t blocked = op.axis("quantize_axis", 1);
  const int64_t block = positive(op, "block_size", 128);
  // Plain bytes hold several codes each, which count up from the middle of their range.
  const bool is_packed = !NarrowType::of(op.input_spec(0));
  if (is_packed && op[0].dtype() != DType::uint8)
    throw Error("the data must be uint8, uint4 or int4");
  const int64_t bits = is_packed ? code_bits(op) : 8;
  const Tensor codes = is_packed ? codes_of(op[0], bits, op[0].dim(-1) * (8 / bits)) : op[0];
  const Shape blocks = splice(codes.shape(), blocked, ceil_divide(codes.dim(blocked), block));
  const Tensor steps = conform(op[2], blocks, "the scales");
  const Tensor zeros =
      !op.has(3)
          ? fill(DType::int32, blocks, is_packed ? 1 << (bits - 1) : 0)
          : conform(is_packed ? codes_of(op.ranked(3, codes.rank()), bits, blocks.back()) : op[3],
                    blocks, "the zero points");
  const Tensor table = compute(widened(steps.dtype()), codes.shape(), [&](const Index& i) {
    const Index its_block = splice(i, blocked, at(i, blocked) / block);
    const Expr step = steps(its_block);
    return (cast(step.dtype(), codes(i)) - cast(step.dtype(), zeros(its_block))) * step;
  });
  const Tensor& indices = op[1];
  return compute(steps.dtype(), splice(table.shape(), axis, indices.shape()), [&](const Index& i) {
    const Expr extent(table.dim(axis));
    const Expr given = cast(DType::int64, indices(part(i, axis, axis + indices.rank())));
    const Expr index = select(given < 0, given + extent, given);
    const Expr element = table(part(i, 0, axis), to_dim(clamp(index, 0, extent - 1)),
                               part(i, axis + indices.rank()));
    return select(index >= 0 && index < extent, element, 0);
  });
}

}  // namespace

void add_ort_weight_ops(OpTable& table) {
  table.custom("com.microsoft.MatMulNBits",
               "A:T B:uint8 scales:T zero_points:uint8|float? g_idx:int32? bias:T? T=float; K N "
               "accuracy_level bits block_size weight_prepacked=0",
               matmul_n_bits);
  table.custom("com.microsoft.MatMulBnb4",
               "A:T B:uint8 absmax:T T=float32|float16|bfloat16; K N block_size quant_type "
               "training_mode transB=1",
               matmul_bnb4);
  table.custom("com.microsoft.GatherBlockQuantized",
               "data:T indices:index scales:float zero_points:T? T=byte|narrow; bits block_size "
               "gather_axis quantize_axis",
               gather_blocks);
}

}  // namespace kpack
