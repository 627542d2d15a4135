#pragma once

#include "compiler/ops/library.h"

namespace kpack {

/// A window that slides over the spatial axes, as in convolution and pooling.
struct Window {
  /// Settings may be empty, for their defaults. `pads` lists all beginnings, then all ends.
  struct Settings {
    Integers strides;
    Integers dilations;
    Integers pads;
    std::string auto_pad = "NOTSET";
    bool ceil_mode = false;

    /// ONNX's attributes.
    static Settings of(const Call& op);
    /// Fills in the defaults, and throws an Error unless all fit this many axes.
    void complete(size_t count);
  };

  Window(Shape input, Shape kernel, Settings settings);

  /// Where a tap of the window at `position` lies in the input.
  Index source(const Index& position, const Index& tap) const;
  /// False in the padding.
  Expr covers(const Index& source) const { return inside(source, input); }
  /// How many taps at `position` lie in the input or, if `with_padding`, in it and its padding.
  Dim taps_inside(const Index& position, bool with_padding) const;

  Shape input;
  Shape kernel;
  Integers strides;
  Integers dilations;
  Index before;
  Index after;
  Shape output;
};

/// Requires that a convolution's `channels` are `groups` times the `depth` that each of its
/// `filters` takes, and that those fall into whole groups.
Dim filters_per_group(const Dim& channels, const Dim& depth, const Dim& filters, const Dim& groups);

/// The H and W items of an Ascend attribute, which has one for each of `letters` or just those two.
Integers spatial_items(const Call& op, const std::string& name, const std::string& letters,
                       std::optional<Integers> fallback = std::nullopt);

}  // namespace kpack
