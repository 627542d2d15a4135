#include "compiler/ir/kernel.h"
#include "compiler/ir/print.h"
#include "compiler/ir/verify.h"
#include "tests/catch.h"
#include "tests/compiler/small_graphs.h"

namespace kpack::test {
namespace {

/// out[i] = in[i] for every i below a dim of at most `longest`.
Kernel copier(int64_t longest) {
  const Var length(Atom::Kind::symbol, "n", 1, longest);
  const Tensor input = placeholder(f32, {length});
  Kernel kernel;
  kernel.outputs = {placeholder(f32, {length})};
  kernel.body = loop(
      0, length, [&](const Dim& i) { return Stmts{write({{kernel.outputs[0](i), input(i)}})}; });
  kernel.dim_slots = {{length, 0}};
  kernel.find_parameters();
  return kernel;
}

}  // namespace

TEST_CASE("a graph prints as one definition for each tensor") {
  const Tensor x = placeholder(f32, {Var(Atom::Kind::symbol, "n", 1, 8), 2}, "x\ny");
  CHECK(to_string(graph_of({x}, {product(x, weights({2, 3}))})) ==
        "  t0: float32[n, 2] = input  # x y\n"
        "  t1: float32[2, 3] = constant {-3, 2, 0, -2, 3, 1}\n"
        "  t2: float32[n, 3] = compute\n"
        "    [i0 < n, i1 < 3] = reduce<+>(i2 < 2: (t0[i0, i2] * t1[i2, i1]))\n"
        "  return t2\n");
}

TEST_CASE("the verifier names the rule that a graph breaks") {
  const Tensor x = placeholder(f32, {4});
  const Var i = Var::index(4);
  const auto fault_in = [&](const Tensor& y) {
    return find_fault(graph_of({x}, {y})).value_or("");
  };
  CHECK(fault_in(relu(x)).empty());
  CHECK_THAT(fault_in(relu(placeholder(f32, {4}))), mentions("no input"));
  CHECK_THAT(fault_in(compute_over({i}, x(Var::index(4)))), mentions("unbound"));
  CHECK_THAT(fault_in(make_tensor(f32, {5}, Compute{{i}, x(i)})), mentions("shape"));
  CHECK_THAT(fault_in(make_tensor(DType::int8, {4}, Compute{{i}, x(i)})), mentions("type"));
  CHECK_THAT(fault_in(relu(make_tensor(f32, {4}, Scratch{}))), mentions("inside a kernel"));
}

TEST_CASE("kernels share a key only if the ranges of their dims agree too") {
  CHECK(copier(100).key() == copier(100).key());
  CHECK(copier(100).text() == copier(200).text());
  CHECK_FALSE(copier(100).key() == copier(200).key());
}

TEST_CASE("the order of a sum of values does not depend on what was built before") {
  const auto text = [] {
    const Tensor indices = placeholder(DType::int64, {2});
    return to_string(to_dim(indices(0)) * 7 + to_dim(indices(1)));
  };
  const std::string first = text();
  for (int i = 0; i < 32; ++i) CHECK(text() == first);
}

}  // namespace kpack::test
