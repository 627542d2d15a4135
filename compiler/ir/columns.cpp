#include "compiler/ir/columns.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <stdexcept>

namespace kpack {
namespace {

/// Calls `action` with a value of the C++ type that stands for `type`, and tells if there is one.
template <typename Action>
bool with_native_type(DType type, const Action& action) {
  switch (type) {
    case DType::int8: action(int8_t{}); break;
    case DType::int16: action(int16_t{}); break;
    case DType::int32: action(int32_t{}); break;
    case DType::int64: action(int64_t{}); break;
    case DType::uint8: action(uint8_t{}); break;
    case DType::uint16: action(uint16_t{}); break;
    case DType::uint32: action(uint32_t{}); break;
    case DType::float32: action(float{}); break;
    case DType::float64: action(double{}); break;
    default: return false;
  }
  return true;
}

template <typename Number>
Scalar held(Number value) {
  if constexpr (std::is_floating_point_v<Number>) {
    return {.real = value};
  } else {
    return {value};
  }
}

template <typename Number>
Number native(Scalar value) {
  if constexpr (std::is_floating_point_v<Number>) {
    return static_cast<Number>(value.real);
  } else {
    return static_cast<Number>(value.integer);
  }
}

template <typename Function>
void fill_with(std::span<Scalar> results, const Function& value_at) {
  for (size_t i = 0; i < results.size(); ++i) results[i] = value_at(i);
}

/// The ops that re-lay and transform weights. False for any other.
template <typename Number>
bool apply_natively(Op op, const Scalar* a, const Scalar* b, std::span<Scalar> results) {
  // Unsigned arithmetic wraps around.
  using Wide = std::conditional_t<std::is_integral_v<Number>, uint64_t, double>;
  const auto each = [&](const auto& function) {
    fill_with(results, [&](size_t i) {
      return held(static_cast<Number>(function(native<Wide>(a[i]), native<Wide>(b[i]))));
    });
    return true;
  };
  if (op == Op::add) return each(std::plus());
  if (op == Op::subtract) return each(std::minus());
  if (op == Op::multiply) return each(std::multiplies());
  if constexpr (std::is_integral_v<Number>) {
    constexpr Wide bits = 8 * sizeof(Number);
    const auto exact = [](Wide x) { return static_cast<int64_t>(x); };
    switch (op) {
      case Op::bit_and: return each(std::bit_and());
      case Op::bit_or: return each(std::bit_or());
      case Op::bit_xor: return each(std::bit_xor());
      case Op::shift_left: return each([](Wide x, Wide y) { return y < bits ? x << y : 0; });
      case Op::shift_right:
        return each([&](Wide x, Wide y) { return exact(x) >> std::min<Wide>(y, 63); });
      case Op::minimum: return each([&](Wide x, Wide y) { return std::min(exact(x), exact(y)); });
      case Op::maximum: return each([&](Wide x, Wide y) { return std::max(exact(x), exact(y)); });
      default: break;
    }
  }
  return false;
}

}  // namespace

void read_column(const Array& array, const Scalar* positions, const Scalar* active,
                 std::span<Scalar> results) {
  const auto read_with = [&, size = static_cast<uint64_t>(array.size())](const auto& element) {
    fill_with(results, [&](size_t i) {
      if (active[i].integer == 0) return Scalar{};
      const auto position = static_cast<uint64_t>(positions[i].integer);
      if (position >= size) throw std::logic_error("an access is out of bounds");
      return element(position);
    });
  };
  const std::byte* bytes = array.bytes().data();
  const bool is_read = with_native_type(array.dtype(), [&]<typename Number>(Number) {
    read_with([&](size_t position) {
      Number value;
      std::memcpy(&value, bytes + position * sizeof value, sizeof value);
      return held(value);
    });
  });
  if (is_read) return;
  const auto step = static_cast<size_t>(size_of(array.dtype()));
  read_with([&](size_t position) { return read_scalar(array.dtype(), bytes + position * step); });
}

void write_column(const Array& array, int64_t first, std::span<const Scalar> values) {
  const int step = size_of(array.dtype());
  std::byte* next = array.bytes().data() + first * step;
  const bool is_written = with_native_type(array.dtype(), [&]<typename Number>(Number) {
    for (const Scalar item : values) {
      const auto value = native<Number>(item);
      std::memcpy(next, &value, sizeof value);
      next += sizeof value;
    }
  });
  if (is_written) return;
  for (const Scalar item : values) {
    write_scalar(array.dtype(), item, next);
    next += step;
  }
}

void convert_column(Op cast_or_bitcast, DType from, DType to, const Scalar* values,
                    std::span<Scalar> results) {
  const bool is_cast = cast_or_bitcast == Op::cast;
  if (is_cast && is_float(from) && to == DType::float32)
    return fill_with(results, [&](size_t i) { return held(native<float>(values[i])); });
  const auto from_integers = [&]<typename Number>(Number) {
    fill_with(results, [&](size_t i) { return held(static_cast<Number>(values[i].integer)); });
  };
  if (is_cast && is_integer(from) && from != DType::uint64 && with_native_type(to, from_integers))
    return;
  fill_with(results, [&](size_t i) { return convert(cast_or_bitcast, from, to, values[i]); });
}

void apply_column(Op op, DType type, const Scalar* a, const Scalar* b, std::span<Scalar> results) {
  bool is_done = false;
  with_native_type(
      type, [&]<typename Number>(Number) { is_done = apply_natively<Number>(op, a, b, results); });
  if (!is_done) fill_with(results, [&](size_t i) { return apply(op, type, a[i], b[i]); });
}

}  // namespace kpack
