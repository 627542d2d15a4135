#pragma once

#include "compiler/codegen/ai_core/mlir_function.h"

namespace kpack {

/// A loop variable, of which a tile holds `size` neighbouring values.
struct TileAxis {
  Var var;
  int64_t size = 1;

  int64_t extent() const { return var.extent().constant(); }
  int64_t tiles() const { return ceil_ratio(extent(), size); }
  bool operator==(const TileAxis&) const = default;
};

/// Whether a load's position is certain to be inside its tensor.
bool is_in_range(const Expr& load);

/// Writes what a core's scalar unit does: loops over tiles, indices, and arithmetic on integers.
/// Every integer and bool is held as an i64.
class ScalarWriter {
 public:
  explicit ScalarWriter(MlirFunction& out) : out_(out) {}

  /// Whether it has this operation on integers and bools.
  static bool has(Op op);

  /// A variable that a tile spans is bound to its first value there.
  void bind(const Var& var, std::string name) { bound_[var.get()] = std::move(name); }
  void unbind(const Var& var) { bound_.erase(var.get()); }
  bool is_bound(const Var& var) const { return bound_.contains(var.get()); }

  std::string value_of(const Dim& dim);
  std::string value_of(const Expr& integer);
  /// An element in its own type. A position outside the tensor reads the nearest end.
  std::string element_of(const Expr& load);
  std::string apply(std::string_view operation, const std::string& a, const std::string& b);
  /// An i1.
  std::string compare(std::string_view predicate, const std::string& a, const std::string& b);

  // These run `body` for each tile of `axes`. An axis's last tile starts early enough to be whole,
  // so it may overlap the one before.

  /// Shares the tiles out among the blocks, and gives their number.
  int64_t for_own_tiles(const std::vector<TileAxis>& axes, const std::function<void()>& body);
  void for_all_tiles(const TileAxis& axis, const std::function<void()>& body);

 private:
  std::string value_of(const Atom& atom);
  std::string choose(const std::string& condition, const std::string& a, const std::string& b);
  std::string widened_from(const std::string& name, DType dtype);
  std::string wrapped(const std::string& name, DType dtype);
  std::string divided(const Expr& x);
  void run_tile(const std::string& number, const std::vector<TileAxis>& axes,
                const std::function<void()>& body);

  MlirFunction& out_;
  std::map<const Atom*, std::string> bound_;
};

}  // namespace kpack
