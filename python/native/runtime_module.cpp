// kpack._runtime: opens and runs packs. It holds the runtime alone, and so loads quickly.
#include <nanobind/stl/vector.h>

#include <cstring>

#include "python/native/arrays.h"
#include "python/native/engine.h"

namespace kpack::python {
namespace {

OpenPack open_file(const nb::bytes& path) { return {{}, runtime::Pack(string_of(path))}; }

/// The copy is aligned as a pack must be.
OpenPack copy_bytes(const nb::bytes& source) {
  const runtime::Buffer bytes = runtime::host_device()->allocate(source.size());
  std::memcpy(bytes.data, source.c_str(), source.size());
  return {bytes, runtime::Pack(bytes.data, bytes.size)};
}

void verify(const OpenPack& self) {
  const WithoutGil reading;
  self.pack.verify();
}

nb::list entries_of(const OpenPack& self) {
  nb::list names;
  for (const std::string& name : self.pack.entries()) names.append(text_of(name));
  return names;
}

nb::dict metadata_of(const OpenPack& self, const nb::bytes& entry) {
  nb::dict metadata;
  for (const auto& [key, value] : self.pack.metadata(string_of(entry)))
    metadata[text_of(key)] = text_of(value);
  return metadata;
}

nb::list tuples_of(const std::vector<Engine::Port>& ports) {
  nb::list tuples;
  for (const auto& [name, dtype, dims, bounds, quantization] : ports) {
    tuples.append(nb::make_tuple(name, dtype, nb::tuple(dims), nb::tuple(bounds),
                                 quantization.scales, quantization.zero_points, quantization.axis));
  }
  return tuples;
}

void translate(const std::exception_ptr& exception, void*) try {
  std::rethrow_exception(exception);
} catch (const runtime::Error& error) {
  switch (error.status()) {
    case KPACK_INVALID_ARGUMENT:
    case KPACK_BAD_SHAPE: return set_error("ArgumentError", error.what());
    case KPACK_UNSUPPORTED_TARGET: return set_error("TargetError", error.what());
    case KPACK_NEEDS_MEMORY: {
      const std::string advice =
          "\n  if those values are right, give the session a larger max_memory";
      return set_error("ArgumentError", (error.what() + advice).c_str());
    }
    default: return set_error("Error", error.what());
  }
}

void define(nb::module_& module) {
  import_numpy();
  nb::set_leak_warnings(false);  // A daemon thread may hold a session when the process ends.
  nb::register_exception_translator(translate);
  module.attr("DEFAULT_MAX_MEMORY") = runtime::Session::default_max_memory;
  module.def("view_bfloat16", view_bfloat16);

  nb::class_<OpenPack>(module, "Pack")
      .def_static("open_file", open_file)
      .def_static("copy_bytes", copy_bytes)
      .def("verify", verify)
      .def("entries", entries_of)
      .def("metadata", metadata_of);

  nb::class_<Engine>(module, "Engine")
      .def("__init__",
           [](Engine* self, const OpenPack& pack, const nb::bytes& entry, uint32_t threads,
              uint64_t max_memory) {
             new (self) Engine(pack, string_of(entry), threads, max_memory);
           })
      .def("inputs", [](const Engine& self) { return tuples_of(self.inputs()); })
      .def("outputs", [](const Engine& self) { return tuples_of(self.outputs()); })
      .def("run", &Engine::run, nb::arg().none(), nb::arg())
      .def("check_shapes", &Engine::check_shapes)
      .def("reset", &Engine::reset)
      .def("save_state", &Engine::save_state)
      .def("restore_state", &Engine::restore_state)
      .def("state_length", &Engine::state_length)
      .def("cut_state", &Engine::cut_state);
}

}  // namespace
}  // namespace kpack::python

NB_MODULE(_runtime, module) { kpack::python::define(module); }
