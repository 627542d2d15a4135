#include "compiler/ops/kop/functions.h"

#include "compiler/ops/library.h"

namespace kpack::kop {
namespace {

using Unary = Expr (*)(const Expr&);
using Binary = std::function<Expr(const Expr&, const Expr&)>;

const std::map<std::string, Unary> real_functions = {
    {"exp", exp},     {"expm1", expm1},     {"log", log},
    {"log1p", log1p}, {"sqrt", sqrt},       {"tanh", tanh},
    {"erf", erf},     {"sin", sin},         {"cos", cos},
    {"atan", atan},   {"floor", floor},     {"ceil", ceil},
    {"round", round}, {"sigmoid", sigmoid}, {"rsqrt", [](const Expr& x) { return 1 / sqrt(x); }}};

const std::map<std::string, Binary> binary_functions = {
    {"+", std::plus()},
    {"-", std::minus()},
    {"*", std::multiplies()},
    {"/", std::divides()},
    {"%", std::modulus()},
    {"<", std::less()},
    {"<=", std::less_equal()},
    {">", std::greater()},
    {">=", std::greater_equal()},
    {"==", [](const Expr& a, const Expr& b) { return equal(a, b); }},
    {"!=", [](const Expr& a, const Expr& b) { return !equal(a, b); }},
    {"min", std::bind_front(binary, Op::minimum)},
    {"max", std::bind_front(binary, Op::maximum)},
    {"pow", std::bind_front(binary, Op::power)}};

bool is_weak(const Expr& x) { return x.is(Op::literal) || x.is(Op::index); }

/// A bool counts as 0 or 1.
Expr number(const Expr& x) { return x.dtype() == DType::boolean ? cast(DType::int32, x) : x; }

Expr truth(const Expr& x, const std::string& name) {
  if (x.dtype() != DType::boolean)
    throw Error("\"{}\" takes bool, not {}", name, name_of(settled(x).dtype()));
  return x;
}

}  // namespace

bool is_function(const std::string& name) {
  return name == "abs" || real_functions.contains(name) || binary_functions.contains(name);
}

Expr settled(const Expr& x) { return x.dtype() == DType::none ? cast(DType::float32, x) : x; }

void promote(Expr& a, Expr& b) {
  const auto rank = [](const Expr& x) {
    const bool is_real = is_float(x.dtype()) || x.dtype() == DType::none;
    return std::tuple(is_real, x.dtype() != DType::boolean, x.dtype() != DType::none,
                      is_real || !is_weak(x), size_of(x.dtype()));
  };
  const DType type =
      a.dtype() == b.dtype() ? a.dtype() : settled(rank(a) < rank(b) ? b : a).dtype();
  a = cast(type, a);
  b = cast(type, b);
}

Expr apply_function(const std::string& name, std::vector<Expr> arguments) {
  if (name == "&&" || name == "||")
    return binary(name == "&&" ? Op::bit_and : Op::bit_or, truth(arguments[0], name),
                  truth(arguments[1], name));
  if (name == "!") return !truth(arguments[0], name);
  if (name == "if") {
    promote(arguments[1], arguments[2]);
    return when(truth(arguments[0], name), settled(arguments[1]), settled(arguments[2]));
  }
  for (Expr& argument : arguments) argument = number(argument);
  if (arguments.size() == 1 && (name == "-" || name == "abs"))
    return unary(name == "-" ? Op::negate : Op::abs, arguments[0]);
  const size_t wanted = binary_functions.contains(name) ? 2 : 1;
  if (arguments.size() != wanted)
    throw Error("{} takes {} arguments, not {}", name, wanted, arguments.size());
  if (wanted == 1)
    return real_functions.at(name)(
        is_integer(arguments[0].dtype()) ? cast(DType::float32, arguments[0]) : arguments[0]);
  promote(arguments[0], arguments[1]);
  return binary_functions.at(name)(arguments[0], arguments[1]);
}

}  // namespace kpack::kop
