// From a graph to kernels, and from those to tasks.
#include "compiler/passes/loops/form_kernels.h"
#include "compiler/passes/plan/assign_streams.h"
#include "compiler/passes/plan/inline_loops.h"
#include "compiler/passes/plan/order_tasks.h"
#include "compiler/passes/plan/overwrite_operands.h"
#include "tests/catch.h"
#include "tests/compiler/small_graphs.h"

namespace kpack::test {
namespace {

const Target& avx2() {
  static const Target target = target_named("x86-64-v3");
  return target;
}

Graph launches_of(const Graph& graph) {
  StoredForms forms;
  return form_kernels(graph, schedule_kernels(graph, {}, avx2(), forms), avx2());
}

Plan plan_of(const Graph& graph) { return order_tasks(launches_of(graph), avx2()); }

/// Applies `step` to `x` this many times.
Tensor repeated(const Tensor& x, int64_t trips, const std::function<Tensor(const Tensor&)>& step) {
  const Tensor state = placeholder(x.dtype(), x.shape());
  const Loop loop{Var(Atom::Kind::late, "trip", 0, trips - 1),
                  trips,
                  1,
                  1,
                  graph_of({state}, {step(state)}),
                  {}};
  return make_tensor(x.dtype(), x.shape(), Result{0}, {make_tensor(DType::none, {}, loop, {x})});
}

}  // namespace

TEST_CASE("form_kernels gives an operand that a product packs a launch of its own") {
  const Tensor a = placeholder(f32, {64, 64});
  const Tensor y = compute(f32, {64, 64}, [&](const Index& i) {
    return sum_over({64}, [&](const Index& k) { return a(i[0], k) * a(i[1], k); });
  });
  const Graph graph = launches_of(graph_of({a}, {y}));
  CHECK(computes_of(graph).empty());
  const Tensor& last = graph.outputs[0]->operands[0];
  REQUIRE(last->operands.size() == 2);
  CHECK(last->operands[0] == a);
  CHECK(last->operands[1]->operands[0]->operands == std::vector{a});
}

TEST_CASE("order_tasks has the last kernel write the output, and copies only a second use of it") {
  const Tensor x = placeholder(f32, {8});
  const Tensor y = relu(relu(x));
  const Plan plan = plan_of(graph_of({x}, {y, y}));
  const std::vector<Task>& tasks = plan.phases.at(0).tasks;
  REQUIRE(tasks.size() == 3);
  CHECK(tasks[1].reads == tasks[0].writes);
  CHECK(plan.buffers[tasks[1].writes[0]].space == schema::Space::output);
  CHECK(tasks[2].kind == schema::StepKind::memcpy);
}

TEST_CASE("a pin holds the tasks of its op, and not those of an op with a like name") {
  const Tensor x = placeholder(f32, {8});
  const auto op = [](const Origin& origin, const Tensor& like) {
    return make_tensor(f32, like.shape(), like->definition, {}, origin);
  };
  const Tensor pinned = op({1, "op 1"}, relu(op({1, "op 1"}, relu(x))));
  Graph graph = graph_of({x}, {op({2, "op 10"}, relu(pinned))});
  graph.pins = {{pinned, 1, 1}};
  std::vector<size_t> streams;
  const Plan plan = assign_streams(plan_of(graph), 1);
  for (const Task& task : plan.phases[0].tasks) {
    if (task.kind == schema::StepKind::launch) streams.push_back(task.stream);
  }
  CHECK(streams == std::vector<size_t>{1, 1, 0});
  CHECK(plan.event_count == 1);
}

TEST_CASE("overwrite_operands reuses a buffer only at its last reader") {
  const Tensor x = placeholder(f32, {8});
  const Tensor a = relu(x);
  const Tensor b = relu(a);
  const Tensor c = compute(f32, {8}, [&](const Index& i) { return a(i) + b(7 - i[0]); });
  const Plan plan = overwrite_operands(plan_of(graph_of({x}, {relu(c)})));
  const auto memory_of = [&](size_t task) {
    return plan.whole_of(plan.phases[0].tasks.at(task).writes[0]);
  };
  CHECK(memory_of(0) != 0);
  CHECK(memory_of(1) != memory_of(0));
  CHECK(memory_of(2) == memory_of(0));
}

TEST_CASE(
    "inline_loops makes one task of nested short loops, and leaves a long one to the threads") {
  const auto plan_for = [](int64_t size) {
    const Tensor x = placeholder(f32, {size});
    const Tensor y = repeated(x, 3, [](const Tensor& outer) { return repeated(outer, 5, relu); });
    return inline_loops(plan_of(graph_of({x}, {relu(y)})), avx2());
  };
  const Plan small = plan_for(16);
  REQUIRE(small.phases.size() == 1);
  CHECK(small.phases[0].next == 1);
  CHECK(std::ranges::count(small.phases[0].tasks, schema::StepKind::launch, &Task::kind) == 2);
  CHECK(plan_for(1 << 20).phases.size() == 9);
}

}  // namespace kpack::test
