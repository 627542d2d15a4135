// The input is cut into overlapping tiles, and each is transformed into a few points. The
// convolution is then one matrix product for each point, and a last transform gives a tile of
// outputs. The transforms are separable, and the scheduler spans a whole tile to share their parts.
#include "compiler/passes/use_winograd.h"

#include <algorithm>

#include "compiler/ir/rewrite.h"
#include "compiler/passes/winograd_matrices.h"

namespace kpack {
namespace {

/// An axis along which a window slides.
struct Slide {
  Var place;
  Var tap;
  size_t input_axis;
  int64_t tile = 1;  ///< Outputs.

  int64_t points() const { return tile + tap.extent().constant() - 1; }
  Dim tiles() const { return ceil_divide(place.extent(), tile); }
};

/// A reduction that is such a convolution, in any layout.
struct Convolution {
  Expr input;
  Expr weight;
  std::vector<Var> batch;
  Var filter;
  Var channel;
  std::vector<Slide> slides;

  /// Whether an index into the input is inside it.
  Expr covers(const Index& index) const {
    Expr all = literal(DType::boolean, 1);
    for (const Slide& slide : slides)
      all = all && inside(index[slide.input_axis], input->tensor->shape[slide.input_axis]);
    return all;
  }
};

bool find_roles(Convolution& found, const std::vector<Var>& axes) {
  const auto is_axis = [&](const Var& var) { return std::ranges::count(axes, var) > 0; };
  for (size_t i = 0; i < found.input->dims.size(); ++i) {
    const Dim& index = found.input->dims[i];
    const std::vector<Var> vars = index.vars().list();
    if (vars.size() == 1 && index == vars[0] && is_axis(vars[0])) {
      found.batch.push_back(vars[0]);
    } else if (vars.size() == 1 && index == vars[0] && !found.channel) {
      found.channel = vars[0];
    } else if (vars.size() == 2 && is_axis(vars[0]) && !is_axis(vars[1]) &&
               vars[1].extent().is_constant() && (index - vars[0] - vars[1]).is_constant()) {
      found.slides.push_back({vars[0], vars[1], i});
    } else if (!vars.empty()) {
      return false;
    }
  }
  for (const Var& axis : axes) {
    if (!found.weight.mentions(axis)) continue;
    if (found.filter || found.input.mentions(axis)) return false;
    found.filter = axis;
  }
  // Each variable has one role.
  return found.filter && found.channel &&
         found.input->vars.atoms().size() == found.batch.size() + 2 * found.slides.size() + 1;
}

std::optional<Convolution> match(const Expr& sum, const std::vector<Var>& axes) {
  const bool is_padded = sum[0].is(Op::when) && sum[0][2].is_value(0);
  const Expr& product = is_padded ? sum[0][1] : sum[0];
  if (sum->combiner != Op::add || sum.dtype() != DType::float32 || !product.is(Op::multiply) ||
      !product[0].is(Op::load) || !product[1].is(Op::load) || !product[1]->tensor->is_constant)
    return std::nullopt;
  Convolution found{product[0], product[1], {}, {}, {}, {}};
  if (!find_roles(found, axes) || found.slides.empty() || found.slides.size() > 2 ||
      sum->bound.size() != found.slides.size() + 1)
    return std::nullopt;
  const Expr covered = found.covers(found.input->dims);
  return (is_padded ? covered.same_as(sum[0][0]) : covered.is_value(1)) ? std::optional(found)
                                                                        : std::nullopt;
}

/// With tiles of one output, this is the direct convolution.
double cycles_of(const Convolution& c, const Target& target) {
  constexpr double weight_bytes_per_cycle = 5;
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
  const double weight_bytes = 4 * points * channels * filters;
  const double products = weight_bytes * std::max(tiles, 6.0) / (2 * target.vector_bytes);
  const double transformed_bytes =
      c.slides[0].tile > 1 ? 4 * tiles * points * (in_vectors(c.channel) + filters) : 0;
  // Prefetching can hide the weights' time, but they also cost their room in the pack and memory.
  return products + weight_bytes / weight_bytes_per_cycle +
         transformed_bytes / transform_bytes_per_cycle;
}

/// Rounding errors grow quickly with the number of points, and multiply along two axes.
std::optional<Convolution> with_best_tiles(const Convolution& direct, const Target& target) {
  const int64_t most_points = direct.slides.size() == 1 ? 8 : 6;
  std::optional<Convolution> best;
  double least = 0.9 * cycles_of(direct, target);
  for (const int64_t tile : {2, 4}) {
    Convolution tiled = direct;
    for (Slide& slide : tiled.slides) slide.tile = tile;
    const double cycles = cycles_of(tiled, target);
    if (cycles >= least ||
        std::ranges::max(tiled.slides, {}, &Slide::points).points() > most_points)
      continue;
    best = tiled;
    least = cycles;
  }
  return best;
}

/// Applies one matrix along each axis of `item`, and gives the result at `rows`.
Expr transform(const std::vector<Tensor>& matrices, const Index& rows,
               const std::function<Expr(const Index&)>& item, const Index& columns = {}) {
  if (columns.size() == rows.size()) return item(columns);
  const Tensor& matrix = matrices[columns.size()];
  Expr sum = 0;
  for (int64_t k = 0; k < matrix.dim(1).constant(); ++k) {
    const Expr factor = matrix(rows[columns.size()], k);
    sum =
        sum + when(equal(factor, 0), 0, transform(matrices, rows, item, join(columns, k)) * factor);
  }
  return sum;
}

Tensor stage(const std::string& origin, const Shape& shape,
             const std::function<Expr(const Index&)>& element) {
  return make_tensor(DType::float32, shape, compute(DType::float32, shape, element)->definition, {},
                     origin);
}

/// [points..., channel, filter], one axis at a time, since the evaluator shares nothing.
Tensor transformed_weights(const Convolution& c, const std::string& origin) {
  std::vector<Var> vars;
  Shape shape;
  for (const Slide& slide : c.slides) vars.push_back(slide.tap);
  vars.insert(vars.end(), {c.channel, c.filter});
  for (const Var& var : vars) shape.push_back(var.extent());
  Tensor weights = make_tensor(DType::float32, shape, Compute{vars, c.weight}, {}, origin);
  for (int64_t axis = 0; const Slide& slide : c.slides) {
    const Tensor g = WinogradMatrices(slide.tile, slide.tap.extent().constant()).weight;
    weights = stage(origin, splice(weights.shape(), axis, g.dim(0)), [&](const Index& i) {
      return sum_over({g.dim(1)}, [&](const Index& k) {
        return g(i[static_cast<size_t>(axis)], k) * weights(splice(i, axis, k));
      });
    });
    ++axis;
  }
  return weights;
}

Expr transformed(const Convolution& c, const std::string& origin) {
  Shape tiles;
  Shape points;
  Index tile(c.batch.begin(), c.batch.end());
  Index within;
  std::vector<Tensor> input_matrices;
  std::vector<Tensor> output_matrices;
  for (const Var& axis : c.batch) tiles.push_back(axis.extent());
  for (const Slide& slide : c.slides) {
    const WinogradMatrices matrices(slide.tile, slide.tap.extent().constant());
    input_matrices.push_back(matrices.input);
    output_matrices.push_back(matrices.output);
    tiles.push_back(slide.tiles());
    points.emplace_back(slide.points());
    tile.push_back(slide.place / slide.tile);
    within.push_back(slide.place % slide.tile);
  }
  const int64_t first_point = std::ssize(tiles);
  const int64_t last = first_point + std::ssize(points);

  const Tensor inputs = stage(origin, join(tiles, points, c.channel.extent()), [&](const Index& i) {
    return transform(input_matrices, part(i, first_point, last), [&](const Index& offsets) {
      Rewriter at;
      at.replace(c.batch, i).replace(c.channel, i.back());
      for (size_t a = 0; const Slide& slide : c.slides) {
        at.replace(slide.place, i[c.batch.size() + a] * slide.tile).replace(slide.tap, offsets[a]);
        ++a;
      }
      const Index index = at(c.input->dims);
      return when(c.covers(index), tensor_of(c.input)(index), 0);
    });
  });
  const Tensor weights = transformed_weights(c, origin);
  const Tensor products =
      stage(origin, join(tiles, points, c.filter.extent()), [&](const Index& i) {
        return sum_over({c.channel.extent()}, [&](const Index& k) {
          return inputs(part(i, 0, last), k) * weights(part(i, first_point, last), k, i.back());
        });
      });
  return transform(output_matrices, within,
                   [&](const Index& point) { return products(tile, point, c.filter); });
}

}  // namespace

Graph use_winograd(Graph graph, const Target& target) {
  return rewrite_graph(std::move(graph), [&](const Tensor&, const Tensor& tensor) {
    const auto* compute = tensor.as<Compute>();
    if (compute == nullptr || !compute->body->has_reduce || tensor->is_constant) return tensor;
    return with_body(tensor, Rewriter([&](const Expr& x) {
                       const auto direct = x.is(Op::reduce) && is_outside_reductions(x, *compute)
                                               ? match(x, compute->axes)
                                               : std::nullopt;
                       const auto tiled = direct ? with_best_tiles(*direct, target) : std::nullopt;
                       return tiled ? transformed(*tiled, tensor->origin) : x;
                     })(compute->body));
  });
}

}  // namespace kpack
