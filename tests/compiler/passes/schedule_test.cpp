// The analyses of a nest, its schedule, and chains of nests.
#include "compiler/ir/procedure.h"
#include "compiler/passes/analysis/borders.h"
#include "compiler/passes/chains/schedule_kernels.h"
#include "compiler/passes/graph/fuse.h"
#include "compiler/passes/loops/vectorise_loops.h"
#include "tests/catch.h"
#include "tests/compiler/small_graphs.h"

namespace kpack::test {
namespace {

Schedule schedule_of(const Tensor& tensor, const std::string& target) {
  const Nest nest = regular_nests(nest_of(tensor)).at(0);
  StoredForms forms;
  return choose_schedule(nest, Workload(nest), target_named(target), forms);
}

}  // namespace

TEST_CASE("a span keeps just the steps at which its conditions hold") {
  const Var i = Var::index(12);
  for (const int64_t stride : {-3, -1, 1, 2, 5}) {
    for (int64_t rest = -40; rest <= 40; ++rest) {
      Span span{0, 12};
      span.limit(Border::of(stride * Dim(i) + rest, i).value());
      for (int64_t step = 0; step < 12; ++step)
        REQUIRE((span.begin.constant() <= step && step < span.end.constant()) ==
                (stride * step + rest >= 0));
    }
  }
  const Var tap = Var::index(3);
  CHECK(Border::of(Dim(i) + tap - 1, i).value().at_worst().value().place() == 1);
  CHECK_FALSE(Border::of(Dim(i) / 2, i));
}

TEST_CASE("a concatenation is cut into nests with no condition") {
  const Tensor a = placeholder(f32, {4});
  const Tensor b = placeholder(f32, {6});
  const std::vector<Nest> nests = regular_nests(nest_of(
      compute(f32, {10}, [&](const Index& i) { return when(i[0] < Dim(4), a(i), b(i[0] - 4)); })));
  REQUIRE(nests.size() == 2);
  CHECK((nests[0].value.is(Op::load) && extents_of(nests[0].axes) == Shape{4}));
  CHECK((nests[1].value.is(Op::load) && extents_of(nests[1].axes) == Shape{6}));
}

TEST_CASE("a product's tile keeps the units busy, fits the registers and reads packed weights") {
  const Tensor y = product(placeholder(f32, {96, 128}), weights({128, 192}));
  for (const char* name : {"x86-64-v3", "x86-64-v4", "aarch64"}) {
    const Schedule schedule = schedule_of(y, name);
    CHECK((schedule.row_axis == 0U && schedule.lane_axis == 1U));
    CHECK(schedule.rows * schedule.vectors >= target_named(name).accumulators_in_flight);
    CHECK((schedule.rows + 1) * schedule.vectors < target_named(name).tile_registers);
    CHECK(schedule.packed_loads == std::vector<size_t>{1});
  }
}

TEST_CASE("a run-time operand is packed only where there is memory to spare") {
  const Tensor a = placeholder(f32, {64, 64});
  const Tensor y = compute(f32, {64, 64}, [&](const Index& i) {
    return sum_over({64}, [&](const Index& k) { return a(i[0], k) * a(i[1], k); });
  });
  CHECK(schedule_of(y, "x86-64-v3").packed_loads.size() == 1);
  CHECK(schedule_of(y, "cortex-m55").packed_loads.empty());
}

TEST_CASE("an unbounded batch does not fill the lanes") {
  const Var batch(Atom::Kind::symbol, "batch", 1, Interval::infinity);
  const Tensor x = placeholder(f32, {batch, 197, 192});
  const Tensor y = compute(f32, {batch, 197, 197}, [&](const Index& i) {
    return sum_over({192}, [&](const Index& k) { return x(i[0], i[1], k) * x(i[0], i[2], k); });
  });
  CHECK(schedule_of(y, "x86-64-v3").lane_axis == 2U);
}

TEST_CASE("the cost model follows the figures of the target") {
  const auto cycles_of = [](const Tensor& y, const Target& target) {
    const Nest nest = nest_of(y);
    return likely(cost_of(nest, Workload(nest), nest.axes.back(), 1, target).cycles);
  };
  const Tensor x = placeholder(f32, {256, 256});
  Target target = target_named("x86-64-v3");
  // Two multiply-adds of 8 lanes in each cycle, and a copy's two ends at 20 bytes.
  CHECK(std::abs(cycles_of(product(x, x), target) / (256.0 * 256 * 256 / 16) - 1) < 0.02);
  CHECK(std::abs(cycles_of(relu(x), target) - 2 * 4 * 256.0 * 256 / 20) < 1);
  target.multiply_adds_per_cycle = 1;
  target.cache_bytes_per_cycle = 5;
  CHECK(std::abs(cycles_of(product(x, x), target) / (256.0 * 256 * 256 / 8) - 1) < 0.02);
  CHECK(std::abs(cycles_of(relu(x), target) - 2 * 4 * 256.0 * 256 / 5) < 1);
}

TEST_CASE("short work is one block, and longer work divides evenly between 2, 4 or 8 threads") {
  CHECK(blocks_for(least_shared_cycles - 1, 1000) == 1);
  CHECK(blocks_for(1'000'000, 1) == 1);
  for (int64_t worthwhile = 2; worthwhile < 100; ++worthwhile) {
    const int64_t blocks = blocks_for(worthwhile * cycles_per_block, 1000).constant();
    CHECK(blocks <= worthwhile);
    for (const int64_t threads : {2, 4, 8}) CHECK((worthwhile < threads || blocks % threads == 0));
  }
}

TEST_CASE("the steps of a softmax become one chain, in bands of whole rows") {
  const Tensor x = placeholder(f32, {512, 300});
  const Graph graph = fuse(graph_of({x}, {softmax(x)}), false);
  const Chains chains = find_chains(graph, false, target_named("x86-64-v3"));
  const Chain& chain = chains.at(graph.outputs[0]);
  CHECK(chain.stages.size() == computes_of(graph).size());
  const Shape band = chain.stages.back().band_shape(join(chain.steps));
  CHECK((band[0].constant() < 512 && band[1] == 300));
  StoredForms forms;
  CHECK(schedule_kernels(graph, chains, target_named("x86-64-v3"), forms).kernels.size() == 1);
}

TEST_CASE("a sequential loop is vectorised only if its trips are independent") {
  const auto has_vectors = [](int64_t columns_back) {
    ProcedureBuilder code;
    const Tensor sums = code.buffer(placeholder(f32, {9, 37}));
    code.loop({9, 36}, [&](const Index& i) {
      code.set(sums(i[0], i[1] + 1), sums(i[0], i[1] + 1 - columns_back) + 1);
    });
    const Stmts body = code.finish()[0]->operands[0].as<Procedure>()->body;
    bool found = false;
    visit(vectorise_loops(body, target_named("x86-64-v3")),
          [&](const Expr& x) { found = found || lane_of(x->vars); });
    return found;
  };
  CHECK(has_vectors(0));
  CHECK_FALSE(has_vectors(1));
}

}  // namespace kpack::test
