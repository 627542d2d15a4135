// The core's results as the C++ API's values.
#pragma once

#include "kpack/shapes.hpp"
#include "runtime/core/context.h"

namespace kpack::runtime {

/// Calls a function of the C API, adding its last argument, and throws if it fails.
template <typename Function, typename... Arguments>
kpack_status call(Function function, Arguments... arguments) {
  kpack_error error;
  const kpack_status status = function(arguments..., &error);
  if (status > KPACK_MORE && status != KPACK_NEEDS_MEMORY) throw Error(error);
  return status;
}

inline bool is_event(const kpack_task& task) {
  return task.kind == KPACK_TASK_EVENT_RECORD || task.kind == KPACK_TASK_EVENT_WAIT;
}

TensorInfo tensor_info(const kpack_tensor_info& info);

/// Unless `strict`, what is not known yet is -1 in a shape and 0 as a size.
KernelInfo kernel_info(const kpack_context* context, uint32_t kernel, kpack_sizing sizing,
                       bool strict = true);

Attributes attributes_of(const core::Table& op);
std::string dtype_name(int dtype);

}  // namespace kpack::runtime
