// An expression is first turned into a list of steps, each of which works on a batch of points.
// That spreads the cost of interpretation, which matters when re-laying millions of weights.
#include "compiler/ir/evaluate.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "compiler/ir/rewrite.h"
#include "packer/support/error.h"

namespace kpack {
namespace {

using Column = Scalar*;  ///< One value per point of the batch.
using Steps = std::vector<std::function<void()>>;

void run_all(const Steps& steps) {
  for (const auto& step : steps) step();
}

class Machine {
 public:
  Machine(std::map<Tensor, Array> arrays, const std::vector<std::pair<Var, int64_t>>& dims,
          int64_t capacity)
      : arrays_(std::move(arrays)), capacity_(capacity), active_(filled({1})) {
    for (const auto& [dim, value] : dims) vars_[dim.get()] = filled({value});
  }

  void fill(const Array& result, const Compute& compute) {
    std::vector<Column> axes;
    for (const Var& axis : compute.axes) axes.push_back(vars_[axis.get()] = filled({}));
    const Scalar* values = translate(compute.body);
    std::vector<int64_t> position(axes.size());
    for (int64_t first = 0; first < result.size(); first += count_) {
      count_ = std::min(capacity_, result.size() - first);
      for (int64_t i = 0; i < count_; ++i) {
        for (size_t axis = 0; axis < axes.size(); ++axis) axes[axis][i] = {position[axis]};
        for (size_t axis = axes.size(); axis-- > 0; position[axis] = 0) {
          if (++position[axis] < result.shape()[axis]) break;
        }
      }
      run_all(steps_);
      for (int64_t i = 0; i < count_; ++i) result.set(first + i, values[i]);
    }
  }

  void execute(const Stmts& stmts) {
    translate(stmts);
    run_all(steps_);
  }

 private:
  Column filled(Scalar value) { return columns_.emplace_back(capacity_, value).data(); }

  template <typename Function>
  Column each(const Function& value_at) {
    Column result = filled({});
    steps_.emplace_back([this, result, value_at] {
      for (int64_t i = 0; i < count_; ++i) result[i] = value_at(i);
    });
    return result;
  }

  /// Collects the steps of `body` apart. What they compute is not reused afterwards.
  Steps nested(const std::function<void()>& body) {
    Steps outer = std::exchange(steps_, {});
    const auto known = known_;
    body();
    known_ = known;
    return std::exchange(steps_, std::move(outer));
  }

  Column integer(Op op, const Scalar* a, const Scalar* b) {
    return each([=](int64_t i) { return apply(op, DType::int64, a[i], b[i]); });
  }

  Column translate(const Atom& atom) {
    if (atom.formula) return translate(Expr(atom.formula));
    if (atom.is_var()) return vars_.at(&atom);
    if (atom.value) return translate(Expr(atom.value));
    const Scalar* a = translate(atom.left);
    const Scalar* b = translate(atom.right);
    if (atom.kind != Atom::Kind::divide)
      return integer(atom.kind == Atom::Kind::minimum ? Op::minimum : Op::maximum, a, b);
    return each([=](int64_t i) {
      return Scalar{b[i].integer < 1 ? 0 : floor_divide(a[i].integer, b[i].integer)};
    });
  }

  Column translate(const Dim& dim) {
    Column sum = filled({dim.constant()});
    for (const Term& term : dim.terms()) {
      const Scalar* product = translate(*term.factors[0]);
      for (size_t i = 1; i < term.factors.size(); ++i)
        product = integer(Op::multiply, product, translate(*term.factors[i]));
      sum = each([=, scale = static_cast<uint64_t>(term.coefficient)](int64_t i) {
        return Scalar{static_cast<int64_t>(static_cast<uint64_t>(sum[i].integer) +
                                           scale * static_cast<uint64_t>(product[i].integer))};
      });
    }
    return sum;
  }

  const Array& array_of(const Expr& load) {
    const Tensor tensor = tensor_of(load);
    if (tensor.as<Local>() != nullptr)
      arrays_.try_emplace(tensor, tensor.dtype(), std::vector<int64_t>{});
    return arrays_.at(tensor);
  }

  static int64_t checked(const Array& array, Scalar position) {
    if (position.integer < 0 || position.integer >= array.size())
      throw std::logic_error("an access is out of bounds");
    return position.integer;
  }

  Column load(const Expr& x) {
    const Scalar* position = translate(position_of(x));
    return each([position, &array = array_of(x), active = active_](int64_t i) {
      return active[i].integer != 0 ? array.at(checked(array, position[i])) : Scalar{};
    });
  }

  Column choose(const Expr& x) {
    const Scalar* condition = translate(x[0]);
    const auto side = [&](int64_t taken_if, const Expr& value) {
      if (x.is(Op::select)) return translate(value);
      const Column outer = active_;
      active_ = each([=](int64_t i) {
        return Scalar{outer[i].integer & (condition[i].integer == taken_if ? 1 : 0)};
      });
      Column result = nullptr;
      std::ranges::move(nested([&] { result = translate(value); }), std::back_inserter(steps_));
      active_ = outer;
      return result;
    };
    const Scalar* then = side(1, x[1]);
    const Scalar* otherwise = side(0, x[2]);
    return each([=](int64_t i) { return condition[i].integer != 0 ? then[i] : otherwise[i]; });
  }

  /// Floats accumulate in double, so that the oracle is the more exact side.
  Column reduction(const Expr& x, size_t depth) {
    if (depth == x->bound.size()) return translate(x[0]);
    const Scalar* extent = translate(x->bound[depth].extent());
    Column var = vars_[x->bound[depth].get()] = filled({});
    const Scalar* item = nullptr;
    Steps body = nested([&] { item = reduction(x, depth + 1); });
    Column total = filled({});
    const DType type = is_float(x.dtype()) ? DType::float64 : x.dtype();
    steps_.emplace_back([=, this, op = x->combiner, body = std::move(body)] {
      std::fill_n(total, count_, identity_of(op, type)->value);
      for (int64_t k = 0; k < extent->integer; ++k) {
        std::fill_n(var, count_, Scalar{k});
        run_all(body);
        for (int64_t i = 0; i < count_; ++i) total[i] = apply(op, type, total[i], item[i]);
      }
    });
    if (depth > 0) return total;
    return each([=, to = x.dtype()](int64_t i) { return convert(Op::cast, type, to, total[i]); });
  }

  Column operation(const Expr& x) {
    const Op op = x->op;
    const DType type = x[0].dtype();
    const Scalar* a = translate(x[0]);
    const Scalar* b = x->operands.size() > 1 ? translate(x[1]) : a;
    if (op == Op::cast || op == Op::bitcast)
      return each([=, to = x.dtype()](int64_t i) { return convert(op, type, to, a[i]); });
    if (op != Op::check) return each([=](int64_t i) { return apply(op, type, a[i], b[i]); });
    return each([a, x, active = active_](int64_t i) {
      if (active[i].integer != 0 && a[i].integer == 0) throw Error("{}", x->message);
      return a[i];
    });
  }

  Column translate_anew(const Expr& x) {
    switch (x->op) {
      case Op::literal: return filled(x->value);
      case Op::index:
        return each([exact = translate(x->dims[0]), type = x.dtype()](int64_t i) {
          return scalar_of(type, exact[i].integer);
        });
      case Op::holds: return integer(Op::less_equal, filled({0}), translate(x->dims[0]));
      case Op::load: return load(x);
      case Op::fma: return translate(x[0] * x[1] + x[2]);
      case Op::select:
      case Op::when: return choose(x);
      case Op::reduce: return reduction(x, 0);
      default: return operation(x);
    }
  }

  Column translate(const Expr& x) {
    if (const auto known = known_.find(x->fingerprint); known != known_.end()) return known->second;
    return known_[x->fingerprint] = translate_anew(x);
  }

  void translate(const Stmt& stmt) {
    for (const auto& [target, value] : stmt.assignments) {
      const Scalar* position = translate(position_of(target));
      const Scalar* item = translate(value);
      steps_.emplace_back(
          [=, &array = array_of(target)] { array.set(checked(array, *position), *item); });
    }
    if (stmt.kind == Stmt::Kind::loop) {
      const Scalar* begin = translate(stmt.begin);
      const Scalar* end = translate(stmt.end);
      Column var = vars_[stmt.var.get()] = filled({});
      steps_.emplace_back([=, body = nested([&] { translate(stmt.body); })] {
        for (*var = *begin; var->integer < end->integer; ++var->integer) run_all(body);
      });
    } else if (stmt.condition.defined()) {
      const Scalar* holds = nullptr;
      Steps test = nested([&] { holds = translate(stmt.condition); });
      steps_.emplace_back([=, once = stmt.kind == Stmt::Kind::branch,
                           body = nested([&] { translate(stmt.body); })] {
        for (run_all(test); holds->integer != 0; run_all(test)) {
          run_all(body);
          if (once) break;
        }
      });
    }
  }

  void translate(const Stmts& stmts) {
    for (const Stmt& stmt : stmts) {
      known_.clear();
      translate(stmt);
    }
  }

  std::map<Tensor, Array> arrays_;
  int64_t capacity_;
  int64_t count_ = 1;
  std::deque<std::vector<Scalar>> columns_;
  std::unordered_map<const Atom*, Column> vars_;
  FingerprintMap<Column> known_;
  Steps steps_;
  Column active_;  ///< Which points the enclosing `when`s have let through.
};

}  // namespace

Array Evaluator::allocate(const Tensor& tensor) const {
  Rewriter known;
  for (const auto& [dim, value] : dims_) known.replace(dim, value);
  std::vector<int64_t> shape;
  for (const Dim& dim : known(tensor.shape())) shape.push_back(dim.constant());
  return {tensor.dtype(), std::move(shape)};
}

std::vector<Array> Evaluator::run(const Tensor& tensor) {
  if (const auto* values = tensor.as<Array>()) return {*values};
  if (const auto* result = tensor.as<Result>())
    return {values_.at(tensor->operands[0])[result->index]};
  const auto operand = [&](size_t i) { return values_.at(tensor->operands[i])[0]; };
  std::map<Tensor, Array> arrays;
  if (const auto* compute = tensor.as<Compute>()) {
    for (size_t i = 0; i < tensor->operands.size(); ++i) arrays[tensor->operands[i]] = operand(i);
    const Array result = allocate(tensor);
    Machine(std::move(arrays), dims_, std::clamp<int64_t>(result.size(), 1, 256))
        .fill(result, *compute);
    return {result};
  }
  const auto* procedure = tensor.as<Procedure>();
  if (procedure == nullptr) throw std::logic_error("the evaluator has no value for a tensor");
  size_t next = 0;
  for (const Tensor& input : procedure->inputs) arrays[input] = operand(next++);
  std::vector<Array> results;
  for (const Tensor& output : procedure->outputs) {
    results.push_back(arrays[output] = allocate(output));
    if (next < tensor->operands.size())
      std::ranges::copy(operand(next++).bytes(), results.back().bytes().begin());
  }
  Machine(std::move(arrays), dims_, 1).execute(procedure->body);
  return results;
}

Array Evaluator::evaluate(const Tensor& tensor) {
  if (!values_.contains(tensor)) {
    for (const Tensor& operand : tensor->operands) evaluate(operand);
    values_[tensor] = run(tensor);
  }
  return values_[tensor].front();
}

int64_t value_at(const Dim& dim, const Var& var, int64_t value) {
  Evaluator evaluator;
  evaluator.bind(var, value);
  return evaluator.evaluate(compute_over({}, Expr(dim))).at(0).integer;
}

}  // namespace kpack
