// Which sizes a TFLite model is compiled for, where its signature leaves dims open.
//
// Such a file is nearly always run at the shapes that it stores, and code for fixed shapes is the
// fastest and needs no resize. So that code is always made. A host also gets a second, resizable
// variant for all the other shapes.
#pragma once

#include "compiler/driver/request.h"

namespace kpack {

class StoredShapes {
 public:
  using Lower = std::function<std::vector<Entry>(const std::vector<Model>&, const Target&)>;

  /// The models and the request must outlive this.
  StoredShapes(const std::vector<Model>& models, const Request& request, Lower lower)
      : models_(models), request_(request), lower_(std::move(lower)) {}

  /// Every model, at the shapes that it stores or that the request gives it. If the ops cannot take
  /// the stored shapes at all, then on a host the entries are resizable themselves.
  std::vector<Entry> entries(const Target& target) const;

  /// Those models again that still have placeholders, now for any size. There are none for a target
  /// or a request that needs bounds.
  std::vector<Entry> resizable_entries(const Target& target) const;

 private:
  std::vector<Model> settled(const Target& target, bool opens_all) const;

  const std::vector<Model>& models_;
  const Request& request_;
  Lower lower_;
};

}  // namespace kpack
