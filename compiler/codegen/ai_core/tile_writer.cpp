#include "compiler/codegen/ai_core/tile_writer.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

using Axes = TileWriter::Axes;
using Tile = TileWriter::Tile;
using Value = MlirFunction::Value;

/// Float32 holds every integer up to this.
constexpr int64_t max_exact_integer = 1 << 24;
/// The vendor's compiler expands a sine or a power to dozens of steps, with about this many tiles
/// alive at once.
constexpr int tiles_of_long_function = 10;
/// A transposition pads both axes and works through a copy.
constexpr int tiles_of_transposition = 4;

/// A tile with no axes is a tensor of one element.
std::vector<int64_t> sizes_of(const Axes& axes) {
  std::vector<int64_t> sizes;
  for (const TileAxis& axis : axes) sizes.push_back(axis.size);
  return axes.empty() ? std::vector<int64_t>{1} : sizes;
}

std::string type_of(const Axes& axes) { return tensor_type(sizes_of(axes), "f32"); }

std::optional<std::vector<int64_t>> strides_along(const Dim& position, const Axes& axes) {
  std::vector<Var> vars;
  for (const TileAxis& axis : axes) vars.push_back(axis.var);
  return transfer_strides(position, vars);
}

/// The dialect and the name. linalg's own is used wherever the vendor's compiler takes it.
std::pair<std::string_view, std::string_view> function_for(Op op) {
  static const std::map<Op, std::pair<std::string_view, std::string_view>> functions = {
      {Op::negate, {"linalg", "negf"}},  {Op::abs, {"linalg", "abs"}},
      {Op::floor, {"linalg", "floor"}},  {Op::ceil, {"linalg", "ceil"}},
      {Op::exp, {"linalg", "exp"}},      {Op::log, {"linalg", "log"}},
      {Op::sqrt, {"hfusion", "sqrt"}},   {Op::sin, {"hfusion", "sin"}},
      {Op::cos, {"hfusion", "cos"}},     {Op::add, {"linalg", "add"}},
      {Op::subtract, {"linalg", "sub"}}, {Op::multiply, {"linalg", "mul"}},
      {Op::divide, {"linalg", "div"}},   {Op::minimum, {"linalg", "min_signed"}},
      {Op::power, {"hfusion", "powf"}},  {Op::maximum, {"linalg", "max_signed"}}};
  return functions.at(op);
}

/// The types that a stored element goes through to become a float32.
std::vector<DType> steps_to_float32(DType stored) {
  if (stored == DType::float32) return {stored};
  if (stored == DType::float16) return {stored, DType::float32};
  return {stored, DType::float16, DType::float32};
}

}  // namespace

std::optional<std::vector<int64_t>> transfer_strides(const Dim& position,
                                                     const std::vector<Var>& axes) {
  std::vector<int64_t> strides;
  for (const Var& axis : axes) {
    const std::optional<Dim> stride = stride_of(position, axis);
    if (!stride || !stride->is_constant() || stride->constant() < 1) return std::nullopt;
    strides.push_back(stride->constant());
  }
  if (axes.size() < 2) return axes.empty() ? std::vector<int64_t>{1} : strides;
  const size_t inner = strides[0] < strides[1] ? 0 : 1;
  const bool has_rows =
      strides[inner] == 1 && strides[1 - inner] >= axes[inner].extent().constant();
  return has_rows ? std::optional(strides) : std::nullopt;
}

std::string TileWriter::new_tile(const Axes& axes, int count) {
  const std::vector<int64_t> sizes = sizes_of(axes);
  // A row that was float16 keeps that type's padding, which is twice as many elements.
  const int64_t row = round_up(sizes.back() * size_of(DType::float32), 2 * core_.row_alignment);
  bytes_ += count * row * (sizes.size() > 1 ? sizes[0] : 1);
  return type_of(axes);
}

/// Each of a line's scattered elements arrives as a row of its own.
void TileWriter::count_transfer(const MlirFunction::Window& window) {
  if (window.strides.back() != 1) bytes_ += 2 * window.sizes.back() * core_.row_alignment;
}

std::string TileWriter::convert(std::string tile, const Axes& axes,
                                const std::vector<DType>& types) {
  for (size_t i = 1; i < types.size(); ++i) {
    new_tile(axes);
    tile = out_.converted(tile, sizes_of(axes), element_type(types[i - 1]), element_type(types[i]));
  }
  return tile;
}

void TileWriter::fill_by_element(const Value& buffer, const Axes& axes,
                                 const std::function<std::string()>& element) {
  std::vector<std::string> index;
  const std::function<void()> next_axis = [&] {
    if (index.size() == axes.size()) {
      const std::string value = element();
      if (axes.empty()) index.push_back(out_.integer(0, "index"));
      out_.line(fmt::format("memref.store {}, {}[{}] : {}", value, buffer.name,
                            fmt::join(index, ", "), buffer.type));
      return;
    }
    const TileAxis& axis = axes[index.size()];
    const std::string start = scalars_.value_of(axis.var);
    out_.loop(axis.size, [&](const std::string& lane) {
      index.push_back(out_.pure(fmt::format("arith.index_cast {} : i64 to index", lane)));
      scalars_.bind(axis.var, scalars_.apply("addi", start, lane));
      next_axis();
    });
    scalars_.bind(axis.var, start);
  };
  next_axis();
}

/// A condition such as padding's may be all that keeps a load inside its tensor. The few tiles that
/// cross the tensor's ends are then read one element at a time.
void TileWriter::transfer(const Expr& load, const Value& buffer, const Axes& axes,
                          const std::vector<int64_t>& strides) {
  const MlirFunction::Window window{scalars_.value_of(position_of(load)), sizes_of(axes), strides};
  count_transfer(window);
  const auto copy = [&] { out_.copy(out_.view(tensor_of(load), window), buffer); };
  if (is_in_range(load)) return copy();
  int64_t starts = tensor_of(load).size().constant();
  for (size_t i = 0; i < strides.size(); ++i) starts -= (window.sizes[i] - 1) * strides[i];
  const std::string is_inside =
      scalars_.compare("ult", window.position, out_.integer(std::max<int64_t>(starts, 0)));
  out_.region("scf.if " + is_inside, copy);
  out_.region("else",
              [&] { fill_by_element(buffer, axes, [&] { return scalars_.element_of(load); }); });
}

Tile TileWriter::load(const Expr& load, const Axes& axes) {
  std::optional<std::vector<int64_t>> strides = strides_along(position_of(load), axes);
  const bool is_transposed = strides && axes.size() == 2 && strides->back() != 1;
  const Axes stored = is_transposed ? Axes{axes[1], axes[0]} : axes;
  new_tile(stored);
  const Value buffer = out_.buffer(sizes_of(stored), element_type(load.dtype()));
  if (strides) {
    if (is_transposed) std::ranges::reverse(*strides);
    transfer(load, buffer, stored, *strides);
  } else {
    fill_by_element(buffer, axes, [&] { return scalars_.element_of(load); });
  }
  const std::string tile = convert(out_.contents(buffer), stored, steps_to_float32(load.dtype()));
  if (!is_transposed) return {tile, axes};
  new_tile(stored, tiles_of_transposition);
  new_tile(axes, tiles_of_transposition);
  return {out_.transposed(tile, stored[0].size, stored[1].size, "f32"), axes};
}

/// 0, 1, 2 and so on.
Tile TileWriter::counting(const TileAxis& axis) {
  const std::string type = tensor_type({axis.size}, "i32");
  const std::string name = out_.fresh_name();
  const std::string unused = out_.fresh_name();
  const std::string lane = out_.fresh_name();
  const std::string number = out_.fresh_name();
  new_tile({axis});
  out_.line(fmt::format(
      "{0} = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>], iterator_types = "
      "[\"parallel\"]}} outs({1} : {2}) {{ ^bb0({3}: i32): {4} = linalg.index 0 : index {5} = "
      "arith.index_cast {4} : index to i32 linalg.yield {5} : i32 }} -> {2}",
      name, out_.empty(type), type, unused, lane, number));
  return {convert(name, {axis}, {DType::int32, DType::float32}), {axis}};
}

Tile TileWriter::integers(const Expr& x, const Axes& axes) {
  const auto as_float = [&](const std::string& integer) {
    return out_.pure(fmt::format("arith.sitofp {} : i64 to f32", integer));
  };
  if (axes.empty()) return {as_float(scalars_.value_of(x)), {}, true};

  // An index that moves evenly, as in a causal mask, is made by the vector unit.
  const auto moves_evenly = [&](const TileAxis& axis) {
    const std::optional<Dim> stride = stride_of(x->dims[0], axis.var);
    const Interval range = x->dims[0].range();
    return stride && stride->is_constant() && range.low > -max_exact_integer / 2 &&
           range.high < max_exact_integer / 2;
  };
  const bool is_index = x.is(Op::holds) || (x.is(Op::index) && is_signed(x.dtype()) &&
                                            size_of(x.dtype()) >= size_of(DType::int32));
  if (is_index && std::ranges::all_of(axes, moves_evenly)) {
    Tile sum{as_float(scalars_.value_of(x->dims[0])), {}, true};
    Axes spanned;
    for (const TileAxis& axis : axes) {
      const Tile stride = constant(likely(stride_of(x->dims[0], axis.var).value_or(0)));
      spanned.push_back(axis);
      sum = apply(Op::add, {apply(Op::multiply, {counting(axis), stride}, {axis}), sum}, spanned);
    }
    if (x.is(Op::index)) return sum;
    return apply(Op::minimum,
                 {apply(Op::maximum, {apply(Op::add, {sum, constant(1)}, axes), constant(0)}, axes),
                  constant(1)},
                 axes);
  }

  new_tile(axes);
  const Value buffer = out_.buffer(sizes_of(axes), "f32");
  fill_by_element(buffer, axes, [&] { return as_float(scalars_.value_of(x)); });
  return {out_.contents(buffer), axes};
}

Value TileWriter::spread(const Tile& tile, const Axes& axes) {
  if (tile.axes == axes && !tile.is_scalar) return {tile.name, type_of(axes)};
  if (tile.axes.empty()) {
    const std::string scalar = tile.is_scalar
                                   ? tile.name
                                   : out_.pure(fmt::format("tensor.extract {}[{}] : {}", tile.name,
                                                           out_.integer(0, "index"), type_of({})));
    return {out_.filled(scalar, type_of(axes)), type_of(axes)};
  }
  const std::string type = new_tile(axes);
  return {out_.value(fmt::format("linalg.broadcast ins({} : {}) outs({} : {}) dimensions = [{}]",
                                 tile.name, type_of(tile.axes), out_.empty(type), type,
                                 tile.axes[0] == axes[0] ? 1 : 0)),
          type};
}

Tile TileWriter::apply(Op op, const std::vector<Tile>& operands, const Axes& axes) {
  std::vector<std::string> names;
  for (const Tile& operand : operands) names.push_back(spread(operand, axes).name);
  const bool is_long = op == Op::sin || op == Op::cos || op == Op::power;
  const std::string type = new_tile(axes, is_long ? tiles_of_long_function : 1);
  const auto [dialect, function] = function_for(op);
  return {out_.value(fmt::format(
              "{0}.elemwise_{1} {{fun = #{0}.{1}_fn<{2}>}} ins({3} : {4}) outs({5} : {6}) -> {6}",
              dialect, names.size() == 1 ? "unary" : "binary", function, fmt::join(names, ", "),
              fmt::join(std::vector(names.size(), type), ", "), out_.empty(type), type)),
          axes};
}

Tile TileWriter::choose(Op comparison, const Tile& a, const Tile& b, const Tile& then,
                        const Tile& otherwise, const Axes& axes) {
  std::vector<std::string> names;
  for (const Tile* operand : {&a, &b, &then, &otherwise})
    names.push_back(spread(*operand, axes).name);
  const std::string type = new_tile(axes, 2);
  const std::string flags = tensor_type(sizes_of(axes), "i1");
  const std::string mask = out_.value(fmt::format(
      "hfusion.compare {{compare_fn = #hfusion.compare_fn<{0}>}} ins({1}, {2} : {3}, {3}) "
      "outs({4} : {5}) -> {5}",
      comparison == Op::equal  ? "veq"
      : comparison == Op::less ? "vlt"
                               : "vle",
      names[0], names[1], type, out_.empty(flags), flags));
  return {out_.value(fmt::format(
              "hfusion.select ins({0}, {1}, {2} : {3}, {4}, {4}) outs({5} : {4}) -> {4}", mask,
              names[2], names[3], flags, type, out_.empty(type))),
          axes};
}

Tile TileWriter::rounded_to_half(const Tile& tile) {
  return {convert(spread(tile, tile.axes).name, tile.axes,
                  {DType::float32, DType::float16, DType::float32}),
          tile.axes};
}

Tile TileWriter::reduce(Op combiner, const Tile& tile, const Axes& axes, const Var& along) {
  static const std::map<Op, std::string_view> combiners = {{Op::add, "addf"},
                                                           {Op::multiply, "mulf"},
                                                           {Op::minimum, "minimumf"},
                                                           {Op::maximum, "maximumf"}};
  Axes kept = axes;
  std::erase_if(kept, [&](const TileAxis& axis) { return axis.var == along; });
  const Value terms = spread(tile, axes);
  new_tile(axes, 2);  // The vendor's routine works in a copy, and its result is padded.
  const std::string type = kept.empty() ? tensor_type({}, "f32") : type_of(kept);
  const std::string start =
      out_.filled(out_.real(identity_of(combiner, DType::float32)->value.real), type);
  const std::string result = out_.value(fmt::format(
      "linalg.reduce {{ arith.{} }} ins({} : {}) outs({} : {}) dimensions = [{}]",
      combiners.at(combiner), terms.name, terms.type, start, type, axes[0].var == along ? 0 : 1));
  if (!kept.empty()) return {result, kept};
  return {out_.value(fmt::format("tensor.extract {}[] : {}", result, type)), {}, true};
}

void TileWriter::store(const Tile& tile, const Axes& axes, const Dim& position, DType dtype) {
  std::vector<DType> types = steps_to_float32(dtype);
  std::ranges::reverse(types);
  new_tile(axes);
  const std::string stored = convert(spread(tile, axes).name, axes, types);
  const MlirFunction::Window window{scalars_.value_of(position), sizes_of(axes),
                                    strides_along(position, axes).value()};
  count_transfer(window);
  out_.store(stored, window);
}

}  // namespace kpack
