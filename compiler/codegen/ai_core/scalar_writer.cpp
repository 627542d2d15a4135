#include "compiler/codegen/ai_core/scalar_writer.h"

#include <fmt/format.h>

#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

/// The operations that are one instruction on an i64.
const std::map<Op, std::string_view>& instructions() {
  static const std::map<Op, std::string_view> all = {{Op::add, "addi"},      {Op::subtract, "subi"},
                                                     {Op::multiply, "muli"}, {Op::minimum, "minsi"},
                                                     {Op::maximum, "maxsi"}, {Op::bit_and, "andi"},
                                                     {Op::bit_or, "ori"},    {Op::bit_xor, "xori"}};
  return all;
}

}  // namespace

bool is_in_range(const Expr& load) {
  const Dim position = position_of(load);
  return proves(position) && proves(tensor_of(load).size() - 1 - position);
}

bool ScalarWriter::has(Op op) {
  using enum Op;
  constexpr Op others[] = {literal,   index, holds, load,       cast,   negate, abs,  divide,
                           remainder, equal, less,  less_equal, select, when,   check};
  return instructions().contains(op) || std::ranges::count(others, op) > 0;
}

std::string ScalarWriter::apply(std::string_view operation, const std::string& a,
                                const std::string& b) {
  return out_.pure(fmt::format("arith.{} {}, {} : i64", operation, a, b));
}

std::string ScalarWriter::compare(std::string_view predicate, const std::string& a,
                                  const std::string& b) {
  return out_.pure(fmt::format("arith.cmpi {}, {}, {} : i64", predicate, a, b));
}

std::string ScalarWriter::choose(const std::string& condition, const std::string& a,
                                 const std::string& b) {
  return out_.pure(fmt::format("arith.select {}, {}, {} : i64", condition, a, b));
}

std::string ScalarWriter::widened_from(const std::string& name, DType dtype) {
  if (dtype == DType::int64) return name;
  return out_.pure(fmt::format("arith.{} {} : {} to i64", is_signed(dtype) ? "extsi" : "extui",
                               name, element_type(dtype)));
}

std::string ScalarWriter::wrapped(const std::string& name, DType dtype) {
  if (dtype == DType::int64 || dtype == DType::boolean) return name;
  return widened_from(
      out_.pure(fmt::format("arith.trunci {} : i64 to {}", name, element_type(dtype))), dtype);
}

std::string ScalarWriter::value_of(const Atom& atom) {
  if (atom.is_var()) return bound_.at(&atom);
  if (atom.kind == Atom::Kind::value) return value_of(Expr(atom.value));
  const std::string left = value_of(atom.left);
  const std::string right = value_of(atom.right);
  if (atom.kind != Atom::Kind::divide)
    return apply(atom.kind == Atom::Kind::minimum ? "minsi" : "maxsi", left, right);

  const bool is_positive = proves(atom.right - 1);
  if (is_positive && proves(atom.left)) return apply("divsi", left, right);
  const std::string zero = out_.integer(0);
  const std::string one = out_.integer(1);
  const std::string divisor = is_positive ? right : apply("maxsi", right, one);
  const std::string toward_zero = apply("divsi", left, divisor);
  const std::string went_up = compare("slt", apply("remsi", left, divisor), zero);
  const std::string down = choose(went_up, apply("subi", toward_zero, one), toward_zero);
  return is_positive ? down : choose(compare("sgt", right, zero), down, zero);
}

std::string ScalarWriter::value_of(const Dim& dim) {
  if (dim.is_constant()) return out_.integer(dim.constant());
  std::string sum = dim.constant() != 0 ? out_.integer(dim.constant()) : "";
  for (const Term& term : dim.terms()) {
    std::string product = term.coefficient != 1 ? out_.integer(term.coefficient) : "";
    for (const AtomRef& factor : term.factors)
      product = product.empty() ? value_of(*factor) : apply("muli", product, value_of(*factor));
    sum = sum.empty() ? product : apply("addi", sum, product);
  }
  return sum;
}

std::string ScalarWriter::element_of(const Expr& load) {
  std::string position = value_of(position_of(load));
  if (!is_in_range(load)) {
    position = apply("maxsi", position, out_.integer(0));
    position = apply("minsi", position, value_of(tensor_of(load).size() - 1));
  }
  const MlirFunction::Value view = out_.view(tensor_of(load), {position, {1}, {1}});
  return out_.pure(
      fmt::format("memref.load {}[{}] : {}", view.name, out_.integer(0, "index"), view.type));
}

/// Neither 0 nor -1 is ever the divisor, since either could trap.
std::string ScalarWriter::divided(const Expr& x) {
  const std::string a = value_of(x[0]);
  const std::string b = value_of(x[1]);
  const std::string one = out_.integer(1);
  const std::string is_small = compare("ule", apply("addi", b, one), one);
  const std::string divisor = choose(is_small, one, b);
  if (x.is(Op::remainder)) return apply("remsi", a, divisor);
  const std::string product = apply("muli", a, b);
  return wrapped(choose(is_small, product, apply("divsi", a, divisor)), x.dtype());
}

std::string ScalarWriter::value_of(const Expr& integer) {
  const Expr& x = integer;
  const auto test = [&](std::string_view predicate, const std::string& a, const Expr& b) {
    return out_.pure(fmt::format("arith.extui {} : i1 to i64", compare(predicate, a, value_of(b))));
  };
  const Expr zero = literal(DType::int64, 0);
  switch (x->op) {
    case Op::literal: return out_.integer(x->value.integer);
    case Op::index: return wrapped(value_of(x->dims[0]), x.dtype());
    case Op::holds: return test("sge", value_of(x->dims[0]), zero);
    case Op::load: return widened_from(element_of(x), x.dtype());
    case Op::check: return value_of(x[0]);
    case Op::cast:
      if (x.dtype() == DType::boolean) return test("ne", value_of(x[0]), zero);
      return wrapped(value_of(x[0]), x.dtype());
    case Op::negate:
    case Op::abs: {
      const std::string a = value_of(x[0]);
      const std::string negated = apply("subi", out_.integer(0), a);
      return wrapped(x.is(Op::abs) ? apply("maxsi", a, negated) : negated, x.dtype());
    }
    case Op::divide:
    case Op::remainder: return divided(x);
    case Op::equal: return test("eq", value_of(x[0]), x[1]);
    case Op::less: return test("slt", value_of(x[0]), x[1]);
    case Op::less_equal: return test("sle", value_of(x[0]), x[1]);
    case Op::select:
    case Op::when: {
      const std::string flag = value_of(x[0]);
      const std::string condition = compare("ne", flag, out_.integer(0));
      const std::string then = value_of(x[1]);
      return choose(condition, then, value_of(x[2]));
    }
    default: {
      const std::string a = value_of(x[0]);
      return wrapped(apply(instructions().at(x->op), a, value_of(x[1])), x.dtype());
    }
  }
}

void ScalarWriter::run_tile(const std::string& number, const std::vector<TileAxis>& axes,
                            const std::function<void()>& body) {
  Shape counts;
  for (const TileAxis& axis : axes) counts.emplace_back(axis.tiles());
  const Var tile = Var::index(volume(counts));
  bind(tile, number);
  const Index places = unflatten(tile, counts);
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim start = places[i] * axes[i].size;
    const bool overlaps = axes[i].extent() % axes[i].size != 0;
    bind(axes[i].var, value_of(overlaps ? min(start, axes[i].extent() - axes[i].size) : start));
  }
  unbind(tile);
  body();
  for (const TileAxis& axis : axes) unbind(axis.var);
}

int64_t ScalarWriter::for_own_tiles(const std::vector<TileAxis>& axes,
                                    const std::function<void()>& body) {
  int64_t count = 1;
  for (const TileAxis& axis : axes) count *= axis.tiles();
  const auto as_index = [&](std::string_view argument) {
    return out_.pure(fmt::format("arith.index_cast {} : i32 to index", argument));
  };
  const std::string first = as_index(MlirFunction::block_index);
  const std::string step = as_index(MlirFunction::block_count);
  const std::string last = out_.integer(count, "index");
  const std::string counter = out_.fresh_name();
  out_.region(fmt::format("scf.for {} = {} to {} step {}", counter, first, last, step), [&] {
    run_tile(out_.pure(fmt::format("arith.index_cast {} : index to i64", counter)), axes, body);
  });
  return count;
}

void ScalarWriter::for_all_tiles(const TileAxis& axis, const std::function<void()>& body) {
  if (axis.tiles() == 1) return run_tile(out_.integer(0), {axis}, body);
  out_.loop(axis.tiles(), [&](const std::string& number) { run_tile(number, {axis}, body); });
}

}  // namespace kpack
