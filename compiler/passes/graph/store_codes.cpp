#include "compiler/passes/graph/store_codes.h"

#include <algorithm>
#include <bit>

#include "compiler/ir/evaluate.h"
#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

/// Of the widened tensor's bytes. To save less is not worth widening it at every use.
constexpr double most_kept_share = 0.8;

Interval bounds_of(const Array& values) {
  Interval bounds{Interval::infinity, -Interval::infinity};
  for (int64_t i = 0; i < values.size(); ++i) {
    const int64_t value = values.at(i).integer;
    bounds = {std::min(bounds.low, value), std::max(bounds.high, value)};
  }
  return bounds;
}

/// Closer than `range_of`, since it looks at the values in arrays.
Interval bounds_of(const Expr& code) {
  const Interval whole = range_of(code);
  Interval bounds = whole;
  if (code.is(Op::load) && tensor_of(code).as<Array>() != nullptr) {
    bounds = bounds_of(*tensor_of(code).as<Array>());
  } else if (code.is(Op::cast) && is_integer(code[0].dtype())) {
    bounds = bounds_of(code[0]);
  } else if (code.is(Op::bit_and) && code[1].is(Op::literal) && code[1]->value.integer >= 0) {
    bounds = {0, code[1]->value.integer};
  } else if (code.is(Op::add)) {
    bounds = bounds_of(code[0]) + bounds_of(code[1]);
  } else if (code.is(Op::multiply)) {
    bounds = bounds_of(code[0]) * bounds_of(code[1]);
  } else if (code.is(Op::when)) {
    const Interval a = bounds_of(code[1]);
    const Interval b = bounds_of(code[2]);
    bounds = {std::min(a.low, b.low), std::max(a.high, b.high)};
  }
  return bounds.low >= whole.low && bounds.high <= whole.high ? bounds : whole;
}

/// The same values in the first type that holds them all exactly.
Array narrowest(const Array& values) {
  for (const DType type : {DType::uint8, DType::int8, DType::bfloat16, DType::float16}) {
    if (const std::optional<Array> narrow = values.exactly_as(type)) return *narrow;
  }
  return values;
}

class Storer {
 public:
  Storer(const Tensor& tensor, size_t axis)
      : axes_(tensor.as<Compute>()->axes), origin_(tensor->origin) {
    std::rotate(axes_.begin() + axis, axes_.begin() + axis + 1, axes_.end());
  }

  int64_t bytes() const { return bytes_; }

  /// One value for each block.
  Expr parameter(const Expr& x) {
    if (x.is(Op::literal)) return x;
    std::vector<Var> blocks;
    Index index;
    Rewriter first;
    for (const Var& axis : mentioned(axes_, x)) {
      const int64_t length = block_length(x, axis);
      first.replace(axis,
                    blocks.emplace_back(Var::index(ceil_divide(axis.extent(), length))) * length);
      index.push_back(axis / length);
    }
    const Array values = narrowest(evaluate(compute_over(blocks, first(x), origin_)));
    const Shape shape = extents_of(blocks);
    return cast(x.dtype(), counted(make_tensor(values.dtype(), shape, values, {}, origin_))(index));
  }

  /// Packing will put them in their kernel's order, so a copy here would only take memory.
  Expr in_place(const Expr& load) {
    counted(tensor_of(load));
    return load;
  }

  Expr one_by_one(const Expr& code) {
    const std::vector<Var> fresh = variables_over(extents_of(axes_));
    const Expr element = Rewriter().replace(axes_, join(fresh))(code);
    return counted(compute_over(fresh, element, origin_)).stored(join(axes_));
  }

  /// `code` is a uint32 of so many bits.
  Expr in_words(const Expr& code, int64_t bits) {
    const int64_t count = bits_of(DType::uint32) / bits;
    const auto place = [&](const Dim& j) {
      return to_real(DType::uint32, j % 4 * 8 + j / 4 * bits);
    };
    const Var& last = axes_.back();
    const std::vector<Var> outer(axes_.begin(), axes_.end() - 1);
    const std::vector<Var> fresh =
        variables_over(join(extents_of(outer), ceil_divide(last.extent(), count)));
    Expr all = literal(DType::uint32, 0);
    for (int64_t j = 0; j < count; ++j) {
      Index index = join(fresh);
      index.back() = index.back() * count + j;
      all = all + (when(index.back() < last.extent(), Rewriter().replace(axes_, index)(code), 0)
                   << place(j));
    }
    const Tensor words = counted(compute_over(fresh, all, origin_));
    return cast(DType::int32,
                (words(outer, last / count) >> place(last % count)) & ((int64_t{1} << bits) - 1));
  }

 private:
  Tensor counted(const Tensor& tensor) {
    bytes_ += tensor.bytes().constant();
    return tensor;
  }

  std::vector<Var> axes_;
  Origin origin_;
  int64_t bytes_ = 0;
};

}  // namespace

StoredCodes StoredCodes::at(const Index& index) const {
  Rewriter here;
  here.replace(axes, index);
  StoredCodes moved = *this;
  for (Expr* part : {&moved.code, &moved.zero, &moved.scale, &moved.offset}) *part = here(*part);
  return moved;
}

std::optional<StoredCodes> store_codes(const Coded& coded, const Tensor& tensor, size_t axis,
                                       bool wants_words) {
  Storer storer(tensor, axis);
  StoredCodes stored{coded, tensor.as<Compute>()->axes};
  const Var& along = stored.axes[axis];
  if (is_half(coded.code.dtype())) {
    const bool is_plain = coded.code.is(Op::load) && coded.code->dims == join(stored.axes) &&
                          tensor_of(coded.code).shape() == tensor.shape();
    stored.code = is_plain ? storer.in_place(coded.code) : storer.one_by_one(coded.code);
  } else {
    const auto [low, high] = bounds_of(coded.code);
    if (low < INT16_MIN || high > INT16_MAX) return std::nullopt;
    // A word's codes have no sign. Signed ones count from the middle of their range.
    const auto magnitude = static_cast<uint64_t>(low < 0 ? 2 * std::max(-low - 1, high) + 1 : high);
    const auto bits =
        static_cast<int64_t>(std::bit_ceil(std::max<uint64_t>(std::bit_width(magnitude), 2)));
    if (bits < 8 ? along.extent().constant() * bits >= bits_of(DType::uint32)
                 : bits == 8 && wants_words) {
      const int64_t middle = low < 0 ? int64_t{1} << (bits - 1) : 0;
      stored.code =
          storer.in_words(cast(DType::uint32, cast(DType::int32, coded.code) + middle), bits);
      stored.zero = stored.zero + middle;
      stored.per_word = bits_of(DType::uint32) / bits;
    } else {
      const DType byte = low < 0 ? DType::int8 : DType::uint8;
      stored.code = storer.one_by_one(cast(bits <= 8 ? byte : DType::int16, coded.code));
    }
  }
  stored.block = block_length(stored.zero + stored.scale + stored.offset, along);
  for (Expr* part : {&stored.zero, &stored.scale, &stored.offset}) *part = storer.parameter(*part);
  if (storer.bytes() > most_kept_share * tensor.bytes().constant()) return std::nullopt;
  return stored;
}

}  // namespace kpack
