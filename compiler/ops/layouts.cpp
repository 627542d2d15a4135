// Ascend's blocked layouts. Each cuts one or two axes into blocks and pads them with zeros.
#include <algorithm>

#include "compiler/frontend/ascend_names.h"
#include "compiler/ir/rewrite.h"
#include "compiler/ops/library.h"

namespace kpack {
namespace {

constexpr int64_t cube = 16;

bool is_blocked(const std::string& format) {
  return format == "NC1HWC0" || format == "FRACTAL_Z" || format == "FRACTAL_NZ";
}

bool has_letters(const std::string& format) {
  return format == "NCHW" || format == "NHWC" || format == "HWCN" || format == "CHWN";
}

/// Whether it is one of the vendor's layouts in which kpack cannot find an element.
bool is_opaque(const std::string& format) {
  return !is_blocked(format) && format.find_first_not_of("NCDHW") != std::string::npos;
}

void refuse_opaque(const std::string& format) {
  if (!is_opaque(format)) return;
  throw Error(
      "in the format {}, kpack can only work element by element\n  describe the tensor in a plain "
      "format, or name a kernel with the \"tbe\" key",
      format);
}

/// A blocked layout of a plain tensor, which is NCHW or, for FRACTAL_NZ, of any rank from 2.
struct Blocking {
  Blocking(const std::string& layout, DType dtype, Shape dims)
      : format(layout), c0(size_of(dtype) == 1 ? 32 : 16), plain(std::move(dims)) {}

  Shape shape() const {
    const Shape& s = plain;
    if (format == "NC1HWC0") return {s[0], ceil_divide(s[1], c0), s[2], s[3], c0};
    if (format == "FRACTAL_Z")
      return {ceil_divide(s[1], c0) * s[2] * s[3], ceil_divide(s[0], cube), cube, c0};
    return join(part(s, 0, lead()), ceil_divide(s.back(), c0), ceil_divide(at(s, lead()), cube),
                cube, c0);
  }

  Index blocked_index(const Index& i) const {
    if (format == "NC1HWC0") return {i[0], i[1] / c0, i[2], i[3], i[1] % c0};
    if (format == "FRACTAL_Z")
      return {(i[1] / c0 * plain[2] + i[2]) * plain[3] + i[3], i[0] / cube, i[0] % cube, i[1] % c0};
    return join(part(i, 0, lead()), i.back() / c0, at(i, lead()) / cube, at(i, lead()) % cube,
                i.back() % c0);
  }

  Index plain_index(const Index& i) const {
    if (format == "NC1HWC0") return {i[0], i[1] * c0 + i[4], i[2], i[3]};
    if (format == "FRACTAL_Z") {
      const Index outer = unflatten(i[0], {ceil_divide(plain[1], c0), plain[2], plain[3]});
      return {i[1] * cube + i[2], outer[0] * c0 + i[3], outer[1], outer[2]};
    }
    const Index tail = part(i, lead());
    return join(part(i, 0, lead()), tail[1] * cube + tail[2], tail[0] * c0 + tail[3]);
  }

  int64_t lead() const { return std::ssize(plain) - 2; }

  std::string format;
  int64_t c0;
  Shape plain;
};

/// The form that `Blocking` takes.
Tensor canonical(const Tensor& x, const std::string& plain_format,
                 const std::string& blocked_format) {
  if (blocked_format != "FRACTAL_NZ")
    return transpose(x, has_letters(plain_format) ? plain_format : "NCHW", "NCHW");
  return x.rank() < 2 ? reshape(x, {1, x.size()}) : x;
}

Tensor block(const Tensor& input, const std::string& from, const std::string& to) {
  const Tensor x = canonical(input, from, to);
  const Blocking layout(to, x.dtype(), x.shape());
  return compute(x.dtype(), layout.shape(), [&](const Index& i) {
    const Index source = layout.plain_index(i);
    return when(inside(source, x.shape()), x.stored(source), 0);
  });
}

Tensor unblock(const Tensor& x, const std::string& from, const std::string& to,
               const std::optional<ShapeSpec>& described) {
  if (!described)
    throw Error("a tensor in {} needs the shape that it stands for, as \"origin_shape\"", from);
  const std::string letters = has_letters(to) ? to : "NCHW";
  Shape shape;
  for (const DimSpec& dim : *described) {
    // A dynamic dim is known only if the layout leaves its axis as it is.
    const size_t axis = shape.size();
    const size_t kept = from == "FRACTAL_NZ" ? (axis + 2 < described->size() ? axis : SIZE_MAX)
                        : from == "NC1HWC0" && axis < letters.size()
                            ? std::string("N?HW").find(letters[axis])
                            : SIZE_MAX;
    if (!dim.is_fixed() && kept >= x.shape().size())
      throw Error("a dim that {} cuts into blocks must be fixed", from);
    shape.push_back(dim.is_fixed() ? dim.low : x.shape()[kept]);
  }
  const Blocking layout(from, x.dtype(),
                        canonical(placeholder(x.dtype(), shape), to, from).shape());
  const Tensor blocked = conform(x, layout.shape(), "a tensor in " + from);
  const Tensor plain = compute(x.dtype(), layout.plain, [&](const Index& i) {
    return blocked.stored(layout.blocked_index(i));
  });
  return from == "FRACTAL_NZ" ? reshape(plain, shape) : transpose(plain, "NCHW", letters);
}

Tensor trans_data(const Call& op) {
  const TensorSpec* source = op.input_spec(0);
  const TensorSpec* result = op.output_spec(0);
  if (source == nullptr || result == nullptr)
    throw Error("it needs descriptions of its input and output");
  if (op.integer("groups", 1) != 1) throw Error("groups other than 1 are not supported");
  std::string from = ascend_format(op.text("src_format", source->format));
  const std::string to = ascend_format(op.text("dst_format", result->format));
  Tensor x = op[0];
  if (from == to) return x;
  refuse_opaque(from);
  refuse_opaque(to);
  if (is_blocked(from) && !is_blocked(to)) return unblock(x, from, to, result->shape);
  if (is_blocked(from)) {
    x = unblock(x, from, source->origin_format, source->origin_shape);
    from = source->origin_format;
  }
  if (is_blocked(to)) return block(x, from, to);
  return from == "ND" || to == "ND" ? x : transpose(x, from, to);
}

/// With no origin given, a blocked tensor stands for itself.
bool stands_for_plain(const TensorSpec& spec) {
  return is_blocked(spec.format) && !is_blocked(spec.origin_format) && spec.origin_shape;
}

}  // namespace

Tensor from_layout(const Tensor& x, const TensorSpec& spec) {
  return stands_for_plain(spec) ? unblock(x, spec.format, spec.origin_format, spec.origin_shape)
                                : x;
}

void check_layout(const Tensor& x, const TensorSpec& spec, const Tensor& result) {
  if (!is_opaque(spec.format) || spec.origin_format == spec.format) return;
  for (const Tensor& step : tensors_of({result})) {
    const auto* compute = step.as<Compute>();
    if (compute == nullptr || step < x || step == x) continue;
    for (const Expr& load : find_all(compute->body, Op::load)) {
      if (tensor_of(load) == x && position_of(load) != flatten(join(compute->axes), step.shape()))
        refuse_opaque(spec.format);
    }
  }
}

Tensor to_layout(const Tensor& x, const TensorSpec& spec) {
  return stands_for_plain(spec) ? block(x, spec.origin_format, spec.format) : x;
}

std::string letters_of(const TensorSpec* spec, const std::string& fallback) {
  if (spec == nullptr) return fallback;
  const std::string& format = is_blocked(spec->format) ? spec->origin_format : spec->format;
  refuse_opaque(format);
  return has_letters(format) ? format : is_blocked(spec->format) ? "NCHW" : fallback;
}

void add_layout_ops(OpTable& table) { table.ascend("TransData", "src:any", trans_data); }

}  // namespace kpack
