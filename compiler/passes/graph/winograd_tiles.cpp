#include "compiler/passes/graph/winograd_tiles.h"

#include <algorithm>

#include "compiler/ir/evaluate.h"
#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

/// With tiles of one output, this is the direct convolution.
double cycles_of(const Convolution& c, const Target& target) {
  // Prefetching can hide the weights' time, but they also cost their room in the pack and memory,
  // above all in a model that was quantised to be small.
  const double weight_bytes_per_cycle = c.is_quantised() ? 1.25 : 5;
  constexpr double transform_bytes_per_cycle = 10;
  double tiles = 1;
  double points = 1;
  for (const Var& axis : c.batch) tiles *= likely(axis.extent());
  for (const Slide& slide : c.slides) {
    tiles *= likely(slide.tiles());
    points *= likely(slide.points());
  }
  const double channels = likely(c.channel.extent());
  const auto in_vectors = [&](const Var& axis) {
    return likely(round_up(estimate(axis.extent()), target.vector_bytes / 4));
  };
  const double filters = in_vectors(c.filter);
  const bool is_tiled = c.slides[0].tile > 1;
  const double weights = points * channels * filters;
  const double weight_bytes = weights * size_of((is_tiled ? c.input : c.weight).dtype());
  const double products_per_cycle = (c.is_quantised() ? 0.75 : 0.5) * target.vector_bytes;
  const double products = weights * std::max(tiles, 6.0) / products_per_cycle;
  const double transformed_bytes =
      is_tiled ? 4 * tiles * points * (in_vectors(c.channel) + filters) : 0;
  return products + weight_bytes / weight_bytes_per_cycle +
         transformed_bytes / transform_bytes_per_cycle;
}

/// The most that a tensor of constant integers adds up to, in magnitude, along all axes but one.
int64_t largest_sum(const Expr& item, const Var& kept) {
  std::vector<Var> others = item->vars.list();
  std::erase(others, kept);
  const Expr sums = reduce(Op::add, others, abs(cast(DType::int64, item)));
  const Expr most = reduce(Op::maximum, {kept}, sums);
  return evaluate(make_tensor(DType::int64, {}, Compute{{}, most})).at(0).integer;
}

int64_t growth_through(const Tensor& matrix) {
  const Var row = Var::index(matrix.dim(0));
  return largest_sum(matrix(row, Var::index(matrix.dim(1))), row);
}

/// For any inputs. The odd part of the divisor takes no room, as it has an inverse.
bool fits_integers(const Convolution& c) {
  const auto* source = tensor_of(c.input).as<Compute>();
  const Interval range = range_of(source != nullptr ? source->body : c.input);
  int64_t input = std::max(-range.low, range.high);
  int64_t weight = -INT8_MIN;
  int64_t result = input * largest_sum(c.weight, c.filter);
  for (const Slide& slide : c.slides) {
    const WinogradMatrices matrices = c.matrices(slide);
    input *= growth_through(matrices.input);
    weight *= growth_through(matrices.weight);
    result *= matrices.divisor & -matrices.divisor;
  }
  return input <= INT16_MAX && weight <= INT16_MAX && result <= INT32_MAX;
}

}  // namespace

std::optional<Convolution> with_best_tiles(const Convolution& direct, const Target& target) {
  // Rounding errors grow quickly with the number of points, and multiply along two axes.
  const int64_t most_points = direct.slides.size() == 1 && !direct.is_quantised() ? 8 : 6;
  std::optional<Convolution> best;
  double least = 0.9 * cycles_of(direct, target);
  for (const int64_t tile : {2, 4}) {
    Convolution tiled = direct;
    for (Slide& slide : tiled.slides) slide.tile = tile;
    const double cycles = cycles_of(tiled, target);
    if (cycles >= least ||
        std::ranges::max(tiled.slides, {}, &Slide::points).points() > most_points ||
        (tiled.is_quantised() && !fits_integers(tiled)))
      continue;
    best = tiled;
    least = cycles;
  }
  return best;
}

}  // namespace kpack
