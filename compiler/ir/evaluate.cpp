// An expression is first turned into a list of steps, each of which works on a batch of points.
// That spreads the cost of interpretation, which matters when re-laying millions of weights.
#include "compiler/ir/evaluate.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <utility>

#include "compiler/ir/columns.h"
#include "compiler/ir/rewrite.h"
#include "packer/support/error.h"

namespace kpack {
namespace {

/// The points of a batch. A few dozen columns of them still fit in the nearest caches.
constexpr int64_t max_batch = 512;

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

  /// A batch is some steps along one axis, with all the axes inside that one whole.
  void fill(const Array& result, const Compute& compute) {
    if (result.size() == 0) return;
    std::vector<Column> axes = {filled({})};  // So that even a scalar has one.
    for (const Var& axis : compute.axes) axes.push_back(vars_[axis.get()] = filled({}));
    const Scalar* values = translate(compute.body);
    std::vector<int64_t> shape = result.shape();
    shape.insert(shape.begin(), 1);
    size_t cut = shape.size() - 1;
    int64_t inner = 1;
    for (; cut > 0 && inner * shape[cut] <= capacity_; inner *= shape[cut--]) {
      for (int64_t i = 0; i < capacity_; ++i) axes[cut][i] = {i / inner % shape[cut]};
    }
    std::vector<int64_t> steps_taken;
    for (int64_t i = 0; i < capacity_; ++i) steps_taken.push_back(i / inner);

    for (int64_t first = 0; first < result.size(); first += count_) {
      int64_t rest = first / inner;
      const int64_t start = rest % shape[cut];
      count_ = std::min(capacity_ / inner, shape[cut] - start) * inner;
      std::ranges::transform(steps_taken, axes[cut], [&](int64_t i) { return Scalar{start + i}; });
      for (size_t axis = cut; axis-- > 0;) {
        rest /= shape[axis + 1];
        const Scalar index{rest % shape[axis]};
        if (axes[axis]->integer != index.integer) std::fill_n(axes[axis], capacity_, index);
      }
      run_all(steps_);
      write_column(result, first, {values, static_cast<size_t>(count_)});
    }
  }

  void execute(const Stmts& stmts) {
    translate(stmts);
    run_all(steps_);
  }

 private:
  Column filled(Scalar value) { return columns_.emplace_back(capacity_, value).data(); }

  std::span<Scalar> batch(Column column) const { return {column, static_cast<size_t>(count_)}; }

  /// Adds a step that fills a new column.
  template <typename Function>
  Column whole(const Function& write) {
    Column result = filled({});
    steps_.emplace_back([this, result, write] { write(batch(result)); });
    return result;
  }

  template <typename Function>
  Column each(const Function& value_at) {
    return whole([value_at](std::span<Scalar> results) {
      const Function local = value_at;  // No store to the results can change this.
      for (int64_t i = 0; Scalar& result : results) result = local(i++);
    });
  }

  /// Collects the steps of `body` apart. What they compute is not reused afterwards.
  Steps nested(const std::function<void()>& body) {
    Steps outer = std::exchange(steps_, {});
    const auto known = known_;
    body();
    known_ = known;
    return std::exchange(steps_, std::move(outer));
  }

  Column applied(Op op, DType type, const Scalar* a, const Scalar* b) {
    return whole([=](std::span<Scalar> results) { apply_column(op, type, a, b, results); });
  }

  Column converted(Op op, DType from, DType to, const Scalar* a) {
    return whole([=](std::span<Scalar> results) { convert_column(op, from, to, a, results); });
  }

  Column integer(Op op, const Scalar* a, const Scalar* b) {
    return applied(op, DType::int64, a, b);
  }

  Column translate(const Atom& atom) {
    if (atom.formula) return translate(Expr(atom.formula));
    if (atom.is_var()) return vars_.at(&atom);
    if (atom.value) return translate(Expr(atom.value));
    if (const auto known = known_.find(atom.fingerprint); known != known_.end())
      return known->second;
    return known_[atom.fingerprint] = translate_anew(atom);
  }

  Column translate_anew(const Atom& atom) {
    const Scalar* a = translate(atom.left);
    const Scalar* b = translate(atom.right);
    if (atom.kind != Atom::Kind::divide)
      return integer(atom.kind == Atom::Kind::minimum ? Op::minimum : Op::maximum, a, b);
    const auto divisor = static_cast<uint64_t>(std::max<int64_t>(atom.right.constant(), 0));
    if (atom.right.is_constant() && std::has_single_bit(divisor))
      return each([a, shift = std::countr_zero(divisor)](int64_t i) {
        return Scalar{a[i].integer >> shift};
      });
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
    return whole([position, &array = array_of(x), active = active_](std::span<Scalar> results) {
      read_column(array, position, active, results);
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
        apply_column(op, type, total, item, batch(total));
      }
    });
    return depth > 0 ? total : converted(Op::cast, type, x.dtype(), total);
  }

  Column operation(const Expr& x) {
    const Op op = x->op;
    const DType type = x[0].dtype();
    const Scalar* a = translate(x[0]);
    const Scalar* b = x->operands.size() > 1 ? translate(x[1]) : a;
    if (op == Op::cast || op == Op::bitcast) return converted(op, type, x.dtype(), a);
    if (op != Op::check) return applied(op, type, a, b);
    return each([a, x, active = active_](int64_t i) {
      if (active[i].integer != 0 && a[i].integer == 0) throw Error("{}", x->message);
      return a[i];
    });
  }

  Column translate_anew(const Expr& x) {
    switch (x->op) {
      case Op::literal: return filled(x->value);
      case Op::index: return converted(Op::cast, DType::int64, x.dtype(), translate(x->dims[0]));
      case Op::holds:
        return each(
            [a = translate(x->dims[0])](int64_t i) { return Scalar{a[i].integer >= 0 ? 1 : 0}; });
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
    Machine(std::move(arrays), dims_, std::clamp<int64_t>(result.size(), 1, max_batch))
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
