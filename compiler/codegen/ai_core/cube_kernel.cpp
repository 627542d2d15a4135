// The vendor's compiler turns a linalg.matmul of whole tensors into a call that its library lacks,
// so the product is tiled here:
//
//   for own tiles of (batch, row, column):
//     sums = 0
//     for tiles of depth:  sums = linalg.matmul(left tile, right tile, sums)
//     store sums
//
// Nothing else may touch the sums. Any other operation on them would need a vector core as well.
#include "compiler/codegen/ai_core/cube_kernel.h"

#include <fmt/format.h>

#include "compiler/codegen/ai_core/tile_writer.h"
#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

/// The compiler may keep two of each tile, to load one while it works on the other.
constexpr int64_t copies = 2;

class CubeWriter {
 public:
  CubeWriter(const CubeProduct& product, DType dtype, const AiCore& core)
      : product_(product), dtype_(dtype), core_(core), out_(dtype), scalars_(out_) {}

  AiCoreKernel write(const std::string& soc) {
    choose_tile();
    std::vector<TileAxis> axes;
    for (const Var& var : product_.batch) axes.push_back({var, 1});
    axes.insert(axes.end(), {row_, column_});
    const int64_t units = scalars_.for_own_tiles(axes, [&] { write_tile(); });
    return out_.finish("cube", std::min<int64_t>(units, core_.cube_cores), soc);
  }

 private:
  /// The fewest tiles of at most `most`, as equal as the cube's groups allow.
  TileAxis cut(const Var& var, int64_t most) const {
    TileAxis axis{var, most};
    axis.size =
        std::min(axis.extent(), round_up(ceil_ratio(axis.extent(), axis.tiles()), core_.cube_side));
    return axis;
  }

  /// Square tiles of sums, and as much of the depth as then fits.
  void choose_tile() {
    int64_t side = core_.cube_side;
    while (copies * (2 * side) * (2 * side) * size_of(DType::float32) <= core_.cube_result_bytes)
      side *= 2;
    row_ = cut(product_.row, side);
    column_ = cut(product_.column, side);
    const int64_t bytes_per_step = copies * 2 * side * size_of(product_.left.dtype());
    depth_ = cut(product_.depth, core_.cube_operand_bytes / bytes_per_step / copies);
  }

  MlirFunction::Value load(const Expr& operand, const TileAxis& outer, const TileAxis& inner) {
    const Dim position = position_of(operand);
    const std::string element = element_type(operand.dtype());
    MlirFunction::Window window{scalars_.value_of(position),
                                {outer.size, inner.size},
                                transfer_strides(position, {outer.var, inner.var}).value()};
    const bool is_transposed = window.strides.back() != 1;
    if (is_transposed) {
      std::ranges::reverse(window.sizes);
      std::ranges::reverse(window.strides);
    }
    const MlirFunction::Value buffer = out_.buffer(window.sizes, element);
    out_.copy(out_.view(tensor_of(operand), window), buffer);
    const std::string tile = out_.contents(buffer);
    return {is_transposed ? out_.transposed(tile, inner.size, outer.size, element) : tile,
            tensor_type({outer.size, inner.size}, element)};
  }

  std::string add_product(const std::string& start, int64_t depth,
                          const MlirFunction::Value& sums) {
    scalars_.bind(product_.depth, start);
    const MlirFunction::Value left = load(product_.left, row_, {product_.depth, depth});
    const MlirFunction::Value right = load(product_.right, {product_.depth, depth}, column_);
    return out_.value(fmt::format("linalg.matmul ins({0}, {1} : {2}, {3}) outs({4} : {5}) -> {5}",
                                  left.name, right.name, left.type, right.type, sums.name,
                                  sums.type));
  }

  void write_tile() {
    const std::vector<int64_t> sizes = {row_.size, column_.size};
    const std::string type = tensor_type(sizes, "f32");
    const int64_t whole = depth_.extent() / depth_.size;
    std::string sums =
        out_.fold(whole, {out_.filled(out_.real(0), type), type},
                  [&](const std::string& trip, const std::string& before) {
                    return add_product(scalars_.apply("muli", trip, out_.integer(depth_.size)),
                                       depth_.size, {before, type});
                  });
    if (const int64_t rest = depth_.extent() - whole * depth_.size; rest > 0)
      sums = add_product(out_.integer(whole * depth_.size), rest, {sums, type});
    if (is_half(dtype_)) sums = out_.converted(sums, sizes, "f32", element_type(dtype_));
    out_.store(sums, {scalars_.value_of(product_.position), sizes,
                      transfer_strides(product_.position, {row_.var, column_.var}).value()});
  }

  const CubeProduct& product_;
  DType dtype_;
  const AiCore& core_;
  MlirFunction out_;
  ScalarWriter scalars_;
  TileAxis row_;
  TileAxis column_;
  TileAxis depth_;
};

}  // namespace

AiCoreKernel write_cube_kernel(const CubeProduct& product, DType dtype, const Accelerator& chip) {
  return CubeWriter(product, dtype, chip.core.value()).write(chip.platform.soc);
}

}  // namespace kpack
