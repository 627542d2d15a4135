#include <random>

#include "compiler/ir/print.h"
#include "compiler/ir/rewrite.h"
#include "packer/support/error.h"
#include "tests/catch.h"

namespace kpack::test {

TEST_CASE("simplified dims keep the value of plain integer arithmetic") {
  std::mt19937 random(1);
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random()) % limit; };
  for (int round = 0; round < 3000; ++round) {
    const Var n(Atom::Kind::symbol, "n", 1, round % 2 == 0 ? 12 : Interval::infinity);
    const std::vector<Var> vars = {n, Var::index(n), Var::index(6)};
    const int64_t extent = 1 + below(12);
    const Index point = {extent, below(extent), below(6)};
    std::vector<std::pair<Dim, int64_t>> pool = {
        {vars[0], extent}, {vars[1], point[1].constant()}, {vars[2], point[2].constant()}};
    for (int step = 0; step < 7; ++step) {
      const auto [a, x] = pool[random() % pool.size()];
      const auto [b, y] = pool[random() % pool.size()];
      const int64_t k = 1 + below(8);
      const std::vector<std::pair<Dim, int64_t>> results = {
          {a + b, x + y},
          {a - b, x - y},
          {a * k - 3, x * k - 3},
          {a * n, x * extent},
          {a / k, floor_divide(x, k)},
          {a % k, x - floor_divide(x, k) * k},
          {a / n, floor_divide(x, extent)},
          {a / (n + k), floor_divide(x, extent + k)},
          {min(a, b), std::min(x, y)},
          {max(a, b), std::max(x, y)}};
      const auto& [dim, value] = pool.emplace_back(results[random() % results.size()]);
      const bool right = Rewriter().replace(vars, point)(dim) == value &&
                         dim.range().low <= value && value <= dim.range().high &&
                         (value >= 0 || !proves(dim));
      if (!right) FAIL(to_string(dim) << " at " << to_string(point) << " should be " << value);
    }
  }
}

TEST_CASE("an index that is split and joined again cancels") {
  const Shape shape = {Var(Atom::Kind::symbol, "batch", 1, Interval::infinity),
                       Var(Atom::Kind::symbol, "length", 1, 512), 12};
  const Index index = {Var::index(shape[0]), Var::index(shape[1]), Var::index(shape[2])};
  CHECK(unflatten(flatten(index, shape), shape) == index);
  const Dim position = Var::index(volume(shape));
  CHECK(flatten(unflatten(position, shape), shape) == position);
}

TEST_CASE("a size that overflows is an error") {
  CHECK_THROWS_AS(volume({INT64_MAX / 2, 3}), Error);
}

}  // namespace kpack::test
