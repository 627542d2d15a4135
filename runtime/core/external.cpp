// Finding and calling the ops that the application implements.
#include "context.h"
#include "failure.h"

namespace kpack::core {
namespace {

bool takes(const kpack_external& external, const kpack_context& context, Table kernel) {
  if (external.dtypes == nullptr) return true;
  if (external.dtype_count != kernel.get<uint32_t>(KernelField::input_count)) return false;
  const auto arguments = kernel.vector<uint32_t>(KernelField::arguments);
  for (uint32_t i = 0; i < external.dtype_count; ++i) {
    if (external.dtypes[i] != context.tensors[arguments[i]].dtype) return false;
  }
  return true;
}

KPACK_ONE_COPY Table attribute_of(const kpack_context& context, uint32_t kernel, uint32_t index) {
  return context.variant.table(VariantField::kernels, kernel)
      .table(KernelField::op)
      .table(OpField::attributes, index);
}

}  // namespace

const kpack_external* find_external(const kpack_context& context, Table kernel,
                                    kpack_error* error) {
  const char* op = kernel.table(KernelField::op).string(OpField::type);
  for (const kpack_external& external : context.externals) {
    if (__builtin_strcmp(external.op, op) == 0 && takes(external, context, kernel))
      return &external;
  }
  fail(error, KPACK_NOT_FOUND, "external op \"%s\" has no implementation for its dtypes", op);
  return nullptr;
}

kpack_status notify_externals(const kpack_context& context,
                              kpack_external_hook kpack_external::* hook, kpack_error* error) {
  for (uint32_t i = 0; i < context.variant.count(VariantField::kernels); ++i) {
    const Table kernel = context.kernel(i);
    if (kernel.get<uint8_t>(KernelField::kind) != KPACK_KERNEL_EXTERNAL) continue;
    const kpack_external* external = find_external(context, kernel, error);
    if (external == nullptr) return KPACK_NOT_FOUND;
    if (external->*hook == nullptr) continue;
    const int32_t result = (external->*hook)(external->self, &context, i);
    if (result != 0) return kernel_failure(error, kernel, result);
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
  return table.exists() ? KPACK_OK : KPACK_NOT_FOUND;
}

const char* kpack_kernel_attribute_string(const kpack_context* context, uint32_t kernel,
                                          uint32_t index, uint32_t item) {
  return attribute_of(*context, kernel, index).string(AttributeField::strings, item);
}
