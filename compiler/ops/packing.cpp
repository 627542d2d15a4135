// Small codes packed into bytes or words.
#include <bit>
#include <numeric>

#include "compiler/ops/library.h"

namespace kpack {
namespace {

/// Codes are the digits of numbers, `size` to each, and the numbers are packed `width` bits each.
/// Plain codes of some bits are groups of one.
struct Groups {
  explicit Groups(const Call& op) {
    if (op.has("bits") == op.has("radix") || op.has("radix") != op.has("group_size"))
      throw Error("it needs either bits, or radix and group_size");
    const int64_t bits = op.integer("bits", 1);
    if (bits < 1 || bits > 8) throw Error("bits must be from 1 to 8, but it is {}", bits);
    radix = op.integer("radix", int64_t{1} << bits);
    size = op.integer("group_size", 1);
    if (radix < 2 || radix > 256 || size < 1)
      throw Error("radix must be from 2 to 256, and group_size positive");
    Integers powers;
    int64_t power = 1;
    for (; std::ssize(powers) < size; power *= radix) {
      if (power > INT64_MAX / radix)
        throw Error("radix to the power of group_size must be below 2^63");
      powers.push_back(power);
    }
    width = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(power - 1)));
    place_values = constant(Array::of(width > 32 ? DType::uint64 : DType::uint32, powers));
  }

  Dim words_for(const Dim& codes, DType word) const {
    return ceil_divide(ceil_divide(codes, size) * width, bits_of(word));
  }

  int64_t radix;
  int64_t size;
  int64_t width;
  Tensor place_values;
};

Tensor pack(const Call& op) {
  const Tensor& x = op[0];
  const int64_t axis = op.axis("axis", -1);
  const Groups groups(op);
  const DType word = op.dtype("output_type", DType::uint8);
  if (word != DType::uint8 && word != DType::uint32)
    throw Error("output_type must be uint8 or uint32");
  const DType type = groups.place_values.dtype();
  const Tensor numbers = compute(
      type, splice(x.shape(), axis, ceil_divide(x.dim(axis), groups.size)), [&](const Index& i) {
        return sum_over({groups.size}, [&](const Index& digit) {
          const Dim code = at(i, axis) * groups.size + digit[0];
          return when(code < x.dim(axis),
                      cast(type, x(splice(i, axis, code))) * groups.place_values(digit), 0);
        });
      });
  return convert(word, regroup_bits(numbers, axis, groups.width, bits_of(word),
                                    groups.words_for(x.dim(axis), word)));
}

Tensor unpack(const Call& op) {
  const Tensor& x = op[0];
  const int64_t axis = op.axis("axis", -1);
  const Groups groups(op);
  const int64_t bits = bits_of(x.dtype());
  const Dim count =
      op.output_dim(op.scalar(1), axis, x.dim(axis) * bits / groups.width * groups.size);
  require_equal(x.dim(axis), groups.words_for(count, x.dtype()),
                "the words that there are and those that the count needs must be equal");
  const Tensor numbers = regroup_bits(x, axis, bits, groups.width, ceil_divide(count, groups.size));
  return compute(DType::uint8, splice(x.shape(), axis, count), [&](const Index& i) {
    const Expr number = numbers(splice(i, axis, at(i, axis) / groups.size));
    return number / groups.place_values(at(i, axis) % groups.size) % groups.radix;
  });
}

}  // namespace

Tensor regroup_bits(const Tensor& x, int64_t axis, int64_t from, int64_t to, const Dim& count) {
  const DType type = std::max(from, to) > 32 ? DType::uint64 : DType::uint32;
  const Expr mask(type, scalar_of(type, static_cast<int64_t>((uint64_t{1} << to) - 1)));
  // A number starts at most this far into an element.
  const int64_t latest_start = from - std::gcd(from, to);
  return compute(type, splice(x.shape(), axis, count), [&](const Index& i) {
    const Dim first = at(i, axis) * to / from;
    const Expr start = to_real(type, at(i, axis) * to % from);
    const auto element = [&](const Dim& position) {
      return when(position < x.dim(axis), cast(type, x(splice(i, axis, position))), 0);
    };
    Expr bits = element(first) >> start;
    for (int64_t k = 1; k * from < latest_start + to; ++k)
      bits = bits | (element(first + k) << (k * from - start));
    return bits & mask;
  });
}

void add_packing_ops(OpTable& table) {
  table.onnx("Pack", "X:uint8; axis bits group_size output_type radix", pack);
  table.onnx("Unpack", "X:uint8|uint32 count:int64; axis bits group_size radix", unpack);
}

}  // namespace kpack
