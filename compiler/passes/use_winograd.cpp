// For each 4x4 tile of the output: Y = A' [sum over channels of (G w G') * (B' x B)] A.
// Each transform is done one axis at a time, and what is left between them is 36 matrix products.
// The points are 0, 1, -1, 2, -2 and infinity.
#include "compiler/passes/use_winograd.h"

#include <algorithm>

#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

constexpr int64_t tile = 4;
constexpr int64_t points = 6;
// With fewer channels the transforms cost more than they save. With fewer tiles, the larger
// weights take longer to come from memory than the products do.
constexpr int64_t least_channels = 16;
constexpr int64_t least_tiles = 16;

using Matrix = std::vector<std::vector<double>>;
const Matrix input_transform = {{4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
                                {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};
const std::vector<double> weight_transform = {1. / 4,  0,        0,       -1. / 6, -1. / 6, -1. / 6,
                                              -1. / 6, 1. / 6,   -1. / 6, 1. / 24, 1. / 12, 1. / 6,
                                              1. / 24, -1. / 12, 1. / 6,  0,       0,       1};
const Matrix output_transform = {
    {1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}};

/// Row `row` of `matrix` times a vector. Each row is its own expression, without its zeros.
Expr times(const Matrix& matrix, const Dim& row, const std::function<Expr(int64_t)>& item) {
  Expr result;
  for (size_t r = matrix.size(); r-- > 0;) {
    Expr sum = 0;
    for (int64_t k = 0; const double factor : matrix[r]) {
      if (factor != 0) sum = factor == -1 ? sum - item(k) : sum + item(k) * factor;
      ++k;
    }
    result = result.defined() ? when(row <= Dim(static_cast<int64_t>(r)), sum, result) : sum;
  }
  return result;
}

/// A reduction that is such a convolution, in any layout.
struct Convolution {
  Expr input;
  Expr weight;
  Var batch;  ///< May be absent.
  Var filter;
  Var channel;
  std::vector<Var> places;  ///< These three are by spatial axis.
  std::vector<Var> taps;
  std::vector<size_t> input_axes;

  /// Whether an index into the input is inside it.
  Expr covers(const Index& index) const {
    const auto along = [&](size_t axis) { return inside(index[axis], input->tensor->shape[axis]); };
    return along(input_axes[0]) && along(input_axes[1]);
  }
};

std::optional<Convolution> match(const Expr& sum, const std::vector<Var>& axes) {
  const bool is_padded = sum[0].is(Op::when) && sum[0][2].is_value(0);
  const Expr& product = is_padded ? sum[0][1] : sum[0];
  if (sum->combiner != Op::add || sum.dtype() != DType::float32 || sum->bound.size() != 3 ||
      !product.is(Op::multiply) || !product[0].is(Op::load) || !product[1].is(Op::load) ||
      !product[1]->tensor->is_constant) {
    return std::nullopt;
  }
  Convolution found{product[0], product[1], {}, {}, {}, {}, {}, {}};
  const auto is_axis = [&](const Var& var) { return std::ranges::count(axes, var) > 0; };
  for (size_t i = 0; i < found.input->dims.size(); ++i) {
    const Dim& index = found.input->dims[i];
    const std::vector<Var> vars = index.vars().list();
    if (vars.size() == 1 && index == vars[0]) {
      Var& role = is_axis(vars[0]) ? found.batch : found.channel;
      if (role) return std::nullopt;
      role = vars[0];
    } else if (vars.size() == 2 && is_axis(vars[0]) && !is_axis(vars[1]) && vars[1].extent() == 3 &&
               (index - vars[0] - vars[1]).is_constant()) {
      found.places.push_back(vars[0]);
      found.taps.push_back(vars[1]);
      found.input_axes.push_back(i);
    } else if (!vars.empty()) {
      return std::nullopt;
    }
  }
  for (const Var& axis : axes) {
    if (!found.weight.mentions(axis)) continue;
    if (found.filter || found.input.mentions(axis)) return std::nullopt;
    found.filter = axis;
  }
  if (!found.filter || !found.channel || found.taps.size() != 2 || found.taps[0] == found.taps[1] ||
      found.places[0] == found.places[1])
    return std::nullopt;
  const Expr covered = found.covers(found.input->dims);
  return (is_padded ? covered.same_as(sum[0][0]) : covered.is_value(1)) ? std::optional(found)
                                                                        : std::nullopt;
}

Expr transformed(const Convolution& c, const std::string& origin) {
  const Dim batch = c.batch ? c.batch.extent() : 1;
  const Dim rows = ceil_divide(c.places[0].extent(), tile);
  const Dim columns = ceil_divide(c.places[1].extent(), tile);
  const Dim channels = c.channel.extent();
  const Dim filters = c.filter.extent();
  const auto stage = [&](const Shape& shape, const std::function<Expr(const Index&)>& element) {
    return make_tensor(DType::float32, shape, compute(DType::float32, shape, element)->definition,
                       {}, origin);
  };

  const Tensor g = constant(Array::of(DType::float32, weight_transform).reshaped({points, 3}));
  const Tensor half_weights = stage({points, 3, channels, filters}, [&](const Index& i) {
    return sum_over({3}, [&](const Index& k) {
      return g(i[0], k) * Rewriter().replace({c.taps[0], c.taps[1], c.channel, c.filter},
                                             splice(i, 0, k))(c.weight);
    });
  });
  const Tensor weights = stage({points, points, channels, filters}, [&](const Index& i) {
    return sum_over({3},
                    [&](const Index& k) { return g(i[1], k) * half_weights(splice(i, 1, k)); });
  });

  const Tensor half_inputs =
      stage({batch, rows, points, columns * tile + 2, channels}, [&](const Index& i) {
        return times(input_transform, i[2], [&](int64_t k) {
          Rewriter at;
          at.replace({c.places[0], c.places[1], c.taps[0], c.taps[1], c.channel},
                     {i[1] * tile + k, i[3], 0, 0, i[4]});
          if (c.batch) at.replace(c.batch, i[0]);
          const Index index = at(c.input->dims);
          return when(c.covers(index), tensor_of(c.input)(index), 0);
        });
      });
  const Tensor inputs =
      stage({batch, rows, points, columns, points, channels}, [&](const Index& i) {
        return times(input_transform, i[4], [&](int64_t k) {
          return half_inputs(i[0], i[1], i[2], i[3] * tile + k, i[5]);
        });
      });
  const Tensor products =
      stage({batch, rows, columns, points, points, filters}, [&](const Index& i) {
        return sum_over({channels}, [&](const Index& k) {
          return inputs(i[0], i[1], i[3], i[2], i[4], k) * weights(i[3], i[4], k, i[5]);
        });
      });
  const Tensor half_outputs =
      stage({batch, rows, columns, tile, points, filters}, [&](const Index& i) {
        return times(output_transform, i[3], [&](int64_t k) { return products(splice(i, 3, k)); });
      });
  const Dim y = c.places[0];
  const Dim x = c.places[1];
  return times(output_transform, x % tile, [&](int64_t k) {
    return half_outputs(c.batch ? Dim(c.batch) : 0, y / tile, x / tile, y % tile, k, c.filter);
  });
}

bool pays(const Convolution& c) {
  const auto tiles = [&](size_t axis) {
    return estimate(ceil_divide(c.places[axis].extent(), tile));
  };
  return std::min(estimate(c.channel.extent()), estimate(c.filter.extent())) >= least_channels &&
         tiles(0) * tiles(1) >= least_tiles && std::min(tiles(0), tiles(1)) > 1;
}

}  // namespace

Graph use_winograd(Graph graph) {
  return rewrite_graph(std::move(graph), [](const Tensor&, const Tensor& tensor) {
    const auto* compute = tensor.as<Compute>();
    if (compute == nullptr || !compute->body->has_reduce || tensor->is_constant) return tensor;
    return with_body(
        tensor, Rewriter([&](const Expr& x) {
          const auto convolution = x.is(Op::reduce) ? match(x, compute->axes) : std::nullopt;
          return convolution && pays(*convolution) ? transformed(*convolution, tensor->origin) : x;
        })(compute->body));
  });
}

}  // namespace kpack
