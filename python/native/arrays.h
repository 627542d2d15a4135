// NumPy arrays, through NumPy's own C API. Asking an array for a buffer or a DLPack capsule, or
// making one from them, costs more than a small model's whole run.
#pragma once

#include <span>

#include "kpack/types.hpp"
#include "python/native/interpreter.h"

namespace kpack::python {

/// Must come before the rest.
void import_numpy();

nb::object numpy_dtype(kpack_dtype dtype);

/// An array's own memory. It is valid while the array lives and keeps its shape.
struct Elements {
  void* data = nullptr;
  std::span<const int64_t> shape;
};

/// Null `data` unless this is an array of `dtype` that a kernel can use as it lies: dense,
/// row-major and aligned.
Elements elements_of(nb::handle object, nb::handle dtype);

/// Its elements are not initialised.
nb::object new_array(nb::handle dtype, const runtime::Shape& shape);
void* data_of(nb::handle array);

/// A view of a DLPack tensor of bfloat16, which NumPy itself cannot import.
nb::object view_bfloat16(nb::handle tensor);

}  // namespace kpack::python
