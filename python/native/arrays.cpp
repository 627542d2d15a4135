#include "python/native/arrays.h"

#include <nanobind/ndarray.h>

#define NPY_NO_DEPRECATED_API NPY_1_22_API_VERSION
#define NPY_TARGET_VERSION NPY_1_22_API_VERSION
#include <numpy/arrayobject.h>

namespace kpack::python {
namespace {

static_assert(std::is_same_v<npy_intp, int64_t>, "shapes pass between NumPy and kpack as they are");

PyArrayObject* as_array(nb::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}
PyArray_Descr* as_dtype(nb::handle object) {
  return reinterpret_cast<PyArray_Descr*>(object.ptr());
}

nb::object builtin_dtype(int number) {
  return checked(reinterpret_cast<PyObject*>(PyArray_DescrFromType(number)));
}

/// With no `data`, the array owns new memory.
nb::object make_array(nb::handle dtype, std::span<const int64_t> shape, const int64_t* strides,
                      void* data) {
  return checked(PyArray_NewFromDescr(&PyArray_Type, as_dtype(dtype.inc_ref()),
                                      static_cast<int>(shape.size()), shape.data(), strides, data,
                                      0, nullptr));
}

}  // namespace

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

nb::object numpy_dtype(kpack_dtype dtype) {
  switch (dtype) {
    case KPACK_BOOL: return builtin_dtype(NPY_BOOL);
    case KPACK_INT8: return builtin_dtype(NPY_INT8);
    case KPACK_INT16: return builtin_dtype(NPY_INT16);
    case KPACK_INT32: return builtin_dtype(NPY_INT32);
    case KPACK_INT64: return builtin_dtype(NPY_INT64);
    case KPACK_UINT8: return builtin_dtype(NPY_UINT8);
    case KPACK_UINT16: return builtin_dtype(NPY_UINT16);
    case KPACK_UINT32: return builtin_dtype(NPY_UINT32);
    case KPACK_UINT64: return builtin_dtype(NPY_UINT64);
    case KPACK_FLOAT16: return builtin_dtype(NPY_FLOAT16);
    case KPACK_FLOAT32: return builtin_dtype(NPY_FLOAT32);
    case KPACK_FLOAT64: return builtin_dtype(NPY_FLOAT64);
    case KPACK_BFLOAT16:
      return nb::module_::import_("numpy").attr("dtype")(
          nb::module_::import_("ml_dtypes").attr("bfloat16"));
    default:
      throw runtime::Error(KPACK_UNSUPPORTED_VERSION,
                           "NumPy has no dtype for the element type " + std::to_string(dtype));
  }
}

Elements elements_of(nb::handle object, nb::handle dtype) {
  if (!PyArray_Check(object.ptr())) return {};
  PyArrayObject* array = as_array(object);
  PyArray_Descr* found = PyArray_DESCR(array);
  if (!PyArray_CHKFLAGS(array, NPY_ARRAY_CARRAY_RO) ||
      (found != as_dtype(dtype) && PyArray_EquivTypes(found, as_dtype(dtype)) == 0))
    return {};
  return {PyArray_DATA(array), {PyArray_DIMS(array), static_cast<size_t>(PyArray_NDIM(array))}};
}

nb::object new_array(nb::handle dtype, const runtime::Shape& shape) {
  return make_array(dtype, shape, nullptr, nullptr);
}

void* data_of(nb::handle array) { return PyArray_DATA(as_array(array)); }

nb::object view_bfloat16(nb::handle tensor) {
  constexpr nb::dlpack::dtype bfloat16 = {static_cast<uint8_t>(nb::dlpack::dtype_code::Bfloat), 16,
                                          1};
  nb::ndarray<nb::ro, nb::device::cpu> source;
  if (!nb::try_cast(tensor, source, false) || source.dtype() != bfloat16) return nb::none();
  std::vector<int64_t> strides(source.ndim());
  for (size_t axis = 0; axis < strides.size(); ++axis)
    strides[axis] = source.stride(axis) * static_cast<int64_t>(source.itemsize());
  nb::object view = make_array(numpy_dtype(KPACK_BFLOAT16), {source.shape_ptr(), source.ndim()},
                               strides.data(), const_cast<void*>(source.data()));
  using Source = decltype(source);
  nb::capsule owner(new Source(source),
                    [](void* held) noexcept { delete static_cast<Source*>(held); });
  if (PyArray_SetBaseObject(as_array(view), owner.release().ptr()) < 0) throw nb::python_error();
  return view;
}

}  // namespace kpack::python
