#pragma once

#include "compiler/codegen/ai_core/scalar_writer.h"
#include "compiler/targets/ascend.h"

namespace kpack {

/// The strides of `position` along a tile's axes, if one transfer can move that tile: it is a line
/// of evenly spaced elements, or it has contiguous rows or columns that do not overlap.
std::optional<std::vector<int64_t>> transfer_strides(const Dim& position,
                                                     const std::vector<Var>& axes);

/// Writes operations on tiles in a vector core's unified buffer.
class TileWriter {
 public:
  using Axes = std::vector<TileAxis>;

  /// Float32 values along at most two axes, the outer one first. A bool is 0 or 1.
  struct Tile {
    std::string name;
    Axes axes;
    bool is_scalar = false;  ///< `name` is no tensor, but the one value.
  };

  TileWriter(MlirFunction& out, ScalarWriter& scalars, const AiCore& core)
      : out_(out), scalars_(scalars), core_(core) {}

  Tile constant(double value) { return {out_.real(value), {}, true}; }
  Tile load(const Expr& load, const Axes& axes);
  /// An integer or bool expression that has no float in it.
  Tile integers(const Expr& x, const Axes& axes);

  /// An elementwise operation, whose operands are repeated along those of `axes` that they lack.
  Tile apply(Op op, const std::vector<Tile>& operands, const Axes& axes);
  /// `then` where `comparison` holds between the first two operands, else `otherwise`.
  Tile choose(Op comparison, const Tile& a, const Tile& b, const Tile& then, const Tile& otherwise,
              const Axes& axes);
  Tile rounded_to_half(const Tile& tile);
  Tile reduce(Op combiner, const Tile& tile, const Axes& axes, const Var& along);

  /// The tile as a tensor over `axes`, which include its own.
  MlirFunction::Value spread(const Tile& tile, const Axes& axes);
  void store(const Tile& tile, const Axes& axes, const Dim& position, DType dtype);

  /// The room that all tiles so far would take if none reused another's.
  int64_t bytes() const { return bytes_; }

 private:
  std::string new_tile(const Axes& axes, int count = 1);
  void count_transfer(const MlirFunction::Window& window);
  void fill_by_element(const MlirFunction::Value& buffer, const Axes& axes,
                       const std::function<std::string()>& element);
  void transfer(const Expr& load, const MlirFunction::Value& buffer, const Axes& axes,
                const std::vector<int64_t>& strides);
  Tile counting(const TileAxis& axis);
  std::string convert(std::string tile, const Axes& axes, const std::vector<DType>& types);

  MlirFunction& out_;
  ScalarWriter& scalars_;
  const AiCore& core_;
  int64_t bytes_ = 0;
};

}  // namespace kpack
