// What both extension modules need of the interpreter.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <string>
#include <string_view>

namespace kpack::python {

namespace nb = nanobind;

/// Lets other Python threads run for as long as it lives.
///
/// Before Python 3.14, a daemon thread that asks for the GIL while the interpreter exits is
/// unwound, and unwinding through a destructor aborts the process. Such a thread sleeps here
/// instead, as it does in later versions. nanobind's own guard does not see to that.
class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(thread_);
    } catch (...) {
      for (;;) pause();
    }
  }

 private:
  PyThreadState* thread_;
};

/// Takes a new reference, which is null if the call that gave it failed.
inline nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// A model's names need not be UTF-8. Stray bytes survive the way back, as they do in file names.
inline nb::object text_of(std::string_view bytes, const char* errors = "surrogateescape") {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size goes with it.
  return checked(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), errors));
}

inline std::string string_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// Sets the pending exception to one of the classes in errors.py.
inline void set_error(const char* type, std::string_view message) {
  PyErr_SetObject(nb::module_::import_("kpack.errors").attr(type).ptr(),
                  text_of(message, "backslashreplace").ptr());
}

}  // namespace kpack::python
