#pragma once

#include "compiler/ops/library.h"

namespace kpack {

Tensor sequence_of(Tensors items);
/// The items of `first`, and then the subtensors along the first axis of `more`.
Tensor extended(const Tensor& first, const Tensor& more);

/// Takes sequences through a branch or a loop, which know only tensors. Each goes as the two
/// tensors of a padded stack: its items in its own place, and their extents after all other values.
class SequenceCarrier {
 public:
  /// Learns what these values can be like. Dims that are not older than `start` may vary. Gives
  /// whether some item may now vary where none could.
  bool learn(const Tensors& values, const Var& start);
  Tensors pack(Tensors values) const;
  Tensors unpack(Tensors tensors) const;
  /// How many more tensors there are than values.
  size_t extra_count() const { return forms_.size(); }

 private:
  struct Form {
    DType dtype = DType::none;  ///< None until an item has been seen.
    Shape shape;                ///< Of an item, with 0 where that may vary.
    Sequence sequence;
  };

  std::map<size_t, Form> forms_;
};

/// `iterate`, where some of the state may be sequences.
Tensors iterate_with_sequences(const Dim& trips, const Tensors& state, const LoopBody& body,
                               const Expr& proceed = literal(DType::boolean, 1),
                               const std::optional<Dim>& room = std::nullopt);

}  // namespace kpack
