#include "runtime/core/context.h"
#include "runtime/core/error.h"

namespace kpack::core {
namespace {

bool takes(const kpack_external& external, const kpack_context& context, const Table& kernel) {
  if (external.dtypes == nullptr) return true;
  if (external.dtype_count != kernel.get<uint32_t>(KernelField::input_count)) return false;
  const auto arguments = kernel.vector<uint32_t>(KernelField::arguments);
  for (uint32_t i = 0; i < external.dtype_count; ++i) {
    if (external.dtypes[i] != context.tensors[arguments[i]].dtype) return false;
  }
  return true;
}

Table attribute_of(const kpack_context& context, uint32_t kernel, uint32_t index) {
  return context.kernel(kernel).table(KernelField::op).table(OpField::attributes, index);
}

}  // namespace

kpack_status find_external(const kpack_context& context, uint32_t kernel,
                           const kpack_external*& found, kpack_error* error) {
  const Table table = context.kernel(kernel);
  const char* op = table.table(KernelField::op).string(OpField::type);
  for (const kpack_external& external : context.externals) {
    if (__builtin_strcmp(external.op, op) != 0 || !takes(external, context, table)) continue;
    found = &external;
    return KPACK_OK;
  }
  return fail(error, KPACK_NOT_FOUND, "the external op \"%s\" has no implementation for its dtypes",
              op);
}

kpack_status notify_externals(const kpack_context& context,
                              kpack_external_hook kpack_external::* hook, kpack_error* error) {
  for (uint32_t i = 0; i < context.variant.count(VariantField::kernels); ++i) {
    if (context.kernel(i).get<uint8_t>(KernelField::kind) != KPACK_KERNEL_EXTERNAL) continue;
    const kpack_external* external = nullptr;
    KPACK_TRY(find_external(context, i, external, error));
    if (external == nullptr || external->*hook == nullptr) continue;
    if (const int32_t result = (external->*hook)(external->self, &context, i); result != 0) {
      return fail(error, KPACK_KERNEL_FAILED, "kernel \"%s\" failed with status %0",
                  context.kernel(i).string(KernelField::name), result);
    }
  }
  return KPACK_OK;
}

}  // namespace kpack::core

using namespace kpack::core;

kpack_status kpack_bind_externals(kpack_context* context, const kpack_external* table,
                                  uint32_t count, kpack_error* error) {
  context->externals = {table, count};
  context->checked = false;
  return notify_externals(*context, &kpack_external::prepare, error);
}

kpack_status kpack_kernel_attribute(const kpack_context* context, uint32_t kernel, uint32_t index,
                                    kpack_attribute* attribute) {
  const Table table = attribute_of(*context, kernel, index);
  const auto integers = table.vector<int64_t>(AttributeField::integers);
  const auto reals = table.vector<double>(AttributeField::reals);
  *attribute = {
      table.string(AttributeField::name),  integers.data, integers.size, reals.data, reals.size,
      table.count(AttributeField::strings)};
  return table.position() != 0 ? KPACK_OK : KPACK_NOT_FOUND;
}

const char* kpack_kernel_attribute_string(const kpack_context* context, uint32_t kernel,
                                          uint32_t index, uint32_t item) {
  return attribute_of(*context, kernel, index).string(AttributeField::strings, item);
}
