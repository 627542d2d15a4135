#include "runtime/cpp/from_core.h"

#include <algorithm>

namespace kpack::runtime {
namespace {

std::string text_of(const kpack_error& error) {
  char text[1024];
  return kpack_error_text(&error, text, sizeof text);
}

}  // namespace

Error::Error(const kpack_error& error) : Error(error.status, text_of(error)) {}

TensorInfo tensor_info(const kpack_tensor_info& info) {
  return {info.name,
          info.dtype,
          {info.shape.dims, info.shape.dims + info.shape.rank},
          static_cast<size_t>(std::max<int64_t>(info.bytes, 0))};
}

KernelInfo kernel_info(const kpack_context* context, uint32_t kernel, kpack_sizing sizing,
                       bool strict) {
  kpack_error error;
  const auto check = [&](kpack_status status) {
    if (status != KPACK_OK && (strict || status != KPACK_SIZE_UNKNOWN)) throw Error(error);
  };
  kpack_kernel_info head = {};
  check(kpack_kernel(context, kernel, sizing, &head, &error));
  const auto list = [&](kpack_role role) {
    std::vector<TensorInfo> tensors;
    for (uint32_t i = 0; i < head.counts[role]; ++i) {
      kpack_tensor_info info = {};
      check(kpack_kernel_tensor(context, kernel, role, i, sizing, &info, &error));
      tensors.push_back(tensor_info(info));
    }
    return tensors;
  };
  return {head.name,
          head.kind,
          head.op,
          head.block_dim,
          list(KPACK_INPUT),
          list(KPACK_OUTPUT),
          list(KPACK_WORKSPACE)};
}

Attributes attributes_of(const core::Table& op) {
  using core::AttributeField;
  Attributes attributes;
  for (uint32_t i = 0; i < op.count(core::OpField::attributes); ++i) {
    const core::Table table = op.table(core::OpField::attributes, i);
    const auto integers = table.vector<int64_t>(AttributeField::integers);
    const auto reals = table.vector<double>(AttributeField::reals);
    Attribute& value = attributes[table.string(AttributeField::name)] = {
        {integers.begin(), integers.end()}, {reals.begin(), reals.end()}, {}};
    for (uint32_t k = 0; k < table.count(AttributeField::strings); ++k)
      value.strings.emplace_back(table.string(AttributeField::strings, k));
  }
  return attributes;
}

std::string dtype_name(int dtype) {
  constexpr const char* names[] = {"absent", "float32", "uint8", "int8", "uint16",  "int16",
                                   "int32",  "int64",   "?",     "bool", "float16", "float64",
                                   "uint32", "uint64",  "?",     "?",    "bfloat16"};
  return dtype >= 0 && dtype <= KPACK_BFLOAT16 ? names[dtype] : "?";
}

}  // namespace kpack::runtime
