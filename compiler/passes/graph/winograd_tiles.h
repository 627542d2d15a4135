#pragma once

#include "compiler/passes/graph/winograd_matrices.h"
#include "compiler/targets/target.h"

namespace kpack {

/// An axis along which a window slides.
struct Slide {
  Var place;
  Var tap;
  size_t input_axis;
  int64_t tile = 1;  ///< Outputs.

  int64_t points() const { return tile + tap.extent().constant() - 1; }
  Dim tiles() const { return ceil_divide(place.extent(), tile); }
};

/// A reduction that is a convolution of stride 1, in any layout.
struct Convolution {
  Expr input;
  Expr weight;
  std::vector<Var> batch;
  Var filter;
  Var channel;
  std::vector<Slide> slides;

  bool is_quantised() const { return input.dtype() == DType::int16; }
  DType sum_type() const { return is_quantised() ? DType::int32 : DType::float32; }
  WinogradMatrices matrices(const Slide& slide) const {
    return {slide.tile, slide.tap.extent().constant(), input.dtype()};
  }

  /// Whether an index into the input is inside it.
  Expr covers(const Index& index) const {
    Expr all = literal(DType::boolean, 1);
    for (const Slide& slide : slides)
      all = all && inside(index[slide.input_axis], input->tensor->shape[slide.input_axis]);
    return all;
  }
};

/// The same with the tiles that cost least, of those that are accurate, unless none pays.
std::optional<Convolution> with_best_tiles(const Convolution& direct, const Target& target);

}  // namespace kpack
