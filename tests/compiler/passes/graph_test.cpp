// Each test gives one pass of passes/graph a small graph, and checks the graph that it returns.
#include "compiler/passes/graph/choose_layouts.h"
#include "compiler/passes/graph/fold_constants.h"
#include "compiler/passes/graph/fold_scales.h"
#include "compiler/passes/graph/fuse.h"
#include "compiler/passes/graph/narrow_products.h"
#include "compiler/passes/graph/quicken_softmax.h"
#include "compiler/passes/graph/spread_operands.h"
#include "compiler/passes/graph/transpose_edges.h"
#include "compiler/passes/graph/use_winograd.h"
#include "compiler/passes/graph/widen_halves.h"
#include "tests/catch.h"
#include "tests/compiler/small_graphs.h"

namespace kpack::test {
namespace {

Tensor dequantised(const Tensor& bytes, int zero, double scale) {
  return compute(f32, bytes.shape(), [&](const Index& i) {
    return cast(f32, cast(DType::int32, bytes(i)) - zero) * scale;
  });
}

}  // namespace

TEST_CASE("fuse merges what is computed once, and stores what a product would repeat") {
  const Tensor x = placeholder(f32, {4, 6});
  const Graph graph = graph_of({x}, {relu(product(relu(relu(x)), weights({6, 5})))});
  const Graph fused = fuse(graph, false);
  REQUIRE(computes_of(fused).size() == 2);
  CHECK(computes_of(fused)[0].shape() == x.shape());
  CHECK(result_of(fused) == result_of(graph));
}

TEST_CASE(
    "fuse bounds a kernel by its code, so that it holds fewer math functions than additions") {
  const auto kernels_for = [](Op op) {
    const Tensor x = placeholder(f32, {8});
    Tensor y = x;
    for (int i = 0; i < 100; ++i) y = each(y, [&](const Expr& v) { return binary(op, v, 1.25); });
    return computes_of(fuse(graph_of({x}, {y}), false)).size();
  };
  CHECK(kernels_for(Op::add) == 1);
  CHECK(kernels_for(Op::power) > 4);
}

TEST_CASE("fuse keeps branches apart by their ops, even if those have one name") {
  const Tensor x = placeholder(f32, {8});
  const auto op = [&](uint64_t number, const Tensor& like) {
    return make_tensor(f32, like.shape(), like->definition, {}, {number, "Op"});
  };
  const Tensor a = op(1, relu(x));
  const Tensor b = op(2, each(x, exp));
  const Graph graph =
      graph_of({x}, {op(3, compute(f32, {8}, [&](const Index& i) { return a(i) + b(i); }))});
  CHECK(computes_of(fuse(graph, false)).size() == 1);
  CHECK(computes_of(fuse(graph, true)).size() == 3);
}

TEST_CASE("fold_constants evaluates a function of weights, but not a broadcast") {
  const Tensor row = weights({3});
  const Tensor repeated = compute(f32, {1000, 3}, [&](const Index& i) { return row(i[1]); });
  const Graph folded = fold_constants(graph_of({}, {relu(row), repeated}));
  CHECK(folded.outputs[0].as<Array>() != nullptr);
  CHECK(result_of(folded) == std::vector<double>{0, 2, 0});
  CHECK(folded.outputs[1].as<Compute>() != nullptr);
}

TEST_CASE("narrow_products sums bytes in int32, and is right at every border") {
  const Tensor x = placeholder(DType::int8, {8, 5, 4});
  const Graph graph = graph_of(
      {x},
      {convolution(dequantised(x, 3, 0.5), dequantised(weights({4, 8, 3, 3}, DType::int8), 0, 2))});
  for (const char* name : {"cortex-m4", "x86-64-v3", "x86-64-v4+vnni"}) {
    const Graph narrow = fold_scales(narrow_products(graph, target_named(name)));
    CHECK(find_all(narrow.outputs[0].as<Compute>()->body, Op::reduce).at(0).dtype() ==
          DType::int32);
    CHECK(result_of(narrow) == result_of(graph));
  }
}

TEST_CASE("fold_scales merges a quantised layer's scales, and no others") {
  const auto divisions_left = [](const Tensor& x, const Tensor& sums) {
    const Graph graph = graph_of({x}, {each(sums, [](const Expr& v) { return round(v / 14); })});
    return count_of(Op::divide,
                    fold_scales(fuse(narrow_products(graph, target_named("aarch64")), false)));
  };
  const Tensor bytes = placeholder(DType::int8, {4, 8});
  CHECK(divisions_left(bytes, product(dequantised(bytes, 0, 3),
                                      dequantised(weights({8, 4}, DType::int8), 0, 2))) == 0);
  const Tensor reals = placeholder(f32, {4, 8});
  CHECK(divisions_left(reals,
                       each(along_rows(Op::add, reals), [](const Expr& v) { return v * 3; })) == 1);
}

TEST_CASE(
    "use_winograd leaves a deep convolution only a sum over channels, but not a shallow one") {
  const auto longest_sum = [](int64_t channels) {
    const Tensor x = placeholder(f32, {channels, 28, 28});
    StoredForms forms;
    const Graph graph = use_winograd(graph_of({x}, {convolution(x, weights({64, channels, 3, 3}))}),
                                     target_named("x86-64-v3"), forms, false);
    int64_t longest = 0;
    for (const Tensor& tensor : computes_of(graph)) {
      for (const Expr& sum : find_all(tensor.as<Compute>()->body, Op::reduce))
        longest = std::max(longest, volume(extents_of(sum->bound)).constant());
    }
    return longest;
  };
  CHECK(longest_sum(64) == 64);
  CHECK(longest_sum(2) == 18);
}

TEST_CASE("quicken_softmax takes the quick exp only where a sum of at least 1 absorbs its error") {
  const Tensor x = placeholder(f32, {4, 4});
  const auto is_quickened = [&](std::vector<Tensor> outputs) {
    return count_of(Op::exp_normal,
                    quicken_softmax(fuse(graph_of({x}, std::move(outputs)), false))) > 0;
  };
  const Tensor e = shifted_exponentials(x);
  const Tensor sums = along_rows(Op::add, e);
  CHECK(is_quickened({with_rows(Op::divide, e, sums)}));
  CHECK(is_quickened({each(sums, log)}));
  CHECK_FALSE(is_quickened({with_rows(Op::divide, e, sums), each(e, log)}));
  CHECK_FALSE(is_quickened({e, sums}));
  const Tensor turned = compute(f32, {4, 4}, [&](const Index& i) { return e(i[1], i[0]); });
  CHECK_FALSE(is_quickened({with_rows(Op::divide, turned, along_rows(Op::add, turned))}));
}

TEST_CASE("widen_halves drops the rounding between two ops, but not a cast") {
  const Tensor x = placeholder(DType::float16, {2});
  const auto through = [&](const std::function<Expr(const Expr&)>& step) {
    const Tensor large = each(x, [&](const Expr& v) { return step(v * 32768); });
    return result_of(
        widen_halves(graph_of({x}, {each(large, [](const Expr& v) { return v / 32768; })})));
  };
  CHECK(through(std::identity()) == std::vector<double>{-3, 2});
  CHECK(through([](const Expr& v) { return cast(DType::float16, v); }) ==
        std::vector{-HUGE_VAL, HUGE_VAL});
}

TEST_CASE("choose_layouts puts a convolution's filters last, but not an output's") {
  const Tensor x = placeholder(f32, {2, 5, 6});
  const Graph graph =
      graph_of({x}, {convolution(convolution(x, weights({3, 2, 3, 3})), weights({4, 3, 3, 3}))});
  const Graph chosen = choose_layouts(graph);
  CHECK(computes_of(chosen)[0].shape() == Shape{5, 6, 3});
  CHECK(chosen.outputs[0].shape() == Shape{4, 5, 6});
  CHECK(result_of(chosen) == result_of(graph));
}

TEST_CASE(
    "transpose_edges has a large channels-first layer work channels-last, and leaves a small one") {
  const auto shape_of_sums = [](int64_t side) {
    const Tensor x = placeholder(f32, {19, side, side});
    const Graph graph = transpose_edges(graph_of({x}, {convolution(x, weights({24, 19, 3, 3}))}),
                                        target_named("x86-64-v3"));
    const std::vector<Tensor> tensors = computes_of(graph);
    return std::ranges::find(tensors, true,
                             [](const Tensor& t) { return t.as<Compute>()->body->has_reduce; })
        ->shape();
  };
  CHECK(shape_of_sums(32) == Shape{32, 32, 24});
  CHECK(shape_of_sums(6) == Shape{24, 6, 6});
}

TEST_CASE("spread_operands repeats a group's value for each of its channels") {
  const Tensor x = placeholder(f32, {20, 12});
  const Tensor means = placeholder(f32, {4});
  const Graph graph =
      graph_of({x, means},
               {compute(f32, x.shape(), [&](const Index& i) { return x(i) - means(i[1] / 3); })});
  const Graph spread = spread_operands(graph);
  CHECK(computes_of(spread)[0].shape() == Shape{12});
  CHECK(result_of(spread) == result_of(graph));
}

}  // namespace kpack::test
