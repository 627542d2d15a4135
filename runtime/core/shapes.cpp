// Shape inference: input shapes go into slots, the dim program fills the others, and every
// shape and size is then one slot away.
#include "runtime/core/context.h"
#include "runtime/core/error.h"

namespace kpack::core {
namespace {

/// False on overflow.
bool calculate(Instruction::Opcode opcode, int64_t a, int64_t b, int64_t& result) {
  switch (opcode) {
    case Instruction::add: return !__builtin_add_overflow(a, b, &result);
    case Instruction::multiply: return !__builtin_mul_overflow(a, b, &result);
    case Instruction::divide: result = b < 1 ? 0 : a / b - (a % b < 0 ? 1 : 0); return true;
    case Instruction::minimum: result = a < b ? a : b; return true;
    default: result = a < b ? b : a; return true;
  }
}

kpack_status set_symbol(kpack_context& context, uint32_t slot, int64_t value, kpack_error* error) {
  const Table symbol = context.variant.table(VariantField::symbols, slot);
  const char* name = symbol.string(SymbolField::name);
  const auto low = symbol.get<int64_t>(SymbolField::low);
  const auto high = symbol.get<int64_t>(SymbolField::high);
  if (high >= 0 && (value < low || value > high)) {
    return fail(error, KPACK_BAD_SHAPE, "dim \"%s\" is %0, outside its range %1..%2", name, value,
                low, high);
  }
  if (value < low) {
    return fail(error, KPACK_BAD_SHAPE, "dim \"%s\" is %0, outside its range %1..", name, value,
                low);
  }
  if (context.slots[slot] >= 0 && context.slots[slot] != value) {
    return fail(error, KPACK_BAD_SHAPE, "the inputs disagree on dim \"%s\": %0 and %1", name,
                context.slots[slot], value);
  }
  context.slots[slot] = value;
  return KPACK_OK;
}

kpack_status set_shape(kpack_context& context, uint32_t input, const kpack_shape& shape,
                       kpack_error* error) {
  const Tensor& tensor = context.tensors[input];
  if (shape.rank != tensor.rank) {
    return fail(error, KPACK_BAD_SHAPE, "input \"%s\" has a shape of rank %0, expected %1",
                context.name(input), shape.rank, tensor.rank);
  }
  const Size* dims = context.variant.vector<Size>(VariantField::dims).data;
  for (uint32_t axis = 0; axis < shape.rank; ++axis) {
    const Size& dim = dims[tensor.first_dim + axis];
    if (dim.actual >= 0) {
      KPACK_TRY(set_symbol(context, static_cast<uint32_t>(dim.actual), shape.dims[axis], error));
    } else if (dim.bound != shape.dims[axis]) {
      return fail(error, KPACK_BAD_SHAPE,
                  "input \"%s\" has the wrong shape: dim %0 is %1, expected %2",
                  context.name(input), axis, shape.dims[axis], dim.bound);
    }
  }
  return KPACK_OK;
}

int64_t value_of(const kpack_context& context, const Size& size, kpack_sizing sizing) {
  if (sizing == KPACK_BOUND) return context.bound(size);
  return size.actual < 0 || context.sized ? context.actual(size) : -1;
}

kpack_status check_known(bool known, kpack_sizing sizing, const char* subject, kpack_error* error) {
  if (known) return KPACK_OK;
  return fail(error, KPACK_SIZE_UNKNOWN,
              sizing == KPACK_BOUND ? "the size of \"%s\" is unbounded until input shapes are set"
                                    : "the size of \"%s\" is not known yet",
              subject);
}

kpack_status describe(const kpack_context& context, uint32_t index, kpack_sizing sizing,
                      kpack_tensor_info& info, kpack_error* error) {
  const Tensor& tensor = context.tensors[index];
  info.name = context.name(index);
  info.dtype = static_cast<kpack_dtype>(tensor.dtype);
  info.bytes = value_of(context, tensor.bytes, sizing);
  info.shape.rank = tensor.rank;
  bool known = info.bytes >= 0;
  const Size* dims = context.variant.vector<Size>(VariantField::dims).data;
  for (uint32_t axis = 0; axis < tensor.rank; ++axis) {
    info.shape.dims[axis] = value_of(context, dims[tensor.first_dim + axis], sizing);
    known = known && info.shape.dims[axis] >= 0;
  }
  return check_known(known, sizing, info.name, error);
}

kpack_status missing(const char* kind, uint32_t index, kpack_error* error) {
  return fail(error, KPACK_INVALID_ARGUMENT, "there is no %s %0", kind, index);
}

}  // namespace

kpack_status run_instructions(kpack_context& context, uint32_t first, uint32_t count,
                              kpack_error* error) {
  if (count == 0) return KPACK_OK;
  int64_t* slots = context.slots;
  const auto program = context.variant.vector<Instruction>(VariantField::instructions);
  for (const Instruction& step : Span<Instruction>{program.data + first, count}) {
    if (step.opcode == Instruction::constant) {
      slots[step.target] = static_cast<int64_t>(uint64_t{step.right} << 32 | step.left);
    } else if (step.opcode != Instruction::check) {
      if (!calculate(step.opcode, slots[step.left], slots[step.right], slots[step.target])) {
        return fail(error, KPACK_BAD_SHAPE, "a size overflows 64 bits");
      }
    } else if (slots[step.target] < 0) {
      const Table guard = context.variant.table(VariantField::guards, step.left);
      return fail(error, KPACK_BAD_SHAPE, "%s, but they are %0 and %1",
                  guard.string(GuardField::message), slots[guard.get<uint32_t>(GuardField::first)],
                  slots[guard.get<uint32_t>(GuardField::second)]);
    }
  }
  return KPACK_OK;
}

}  // namespace kpack::core

using namespace kpack::core;

kpack_status kpack_resize(kpack_context* context, const kpack_shape* inputs, uint32_t count,
                          kpack_error* error) {
  if (count != context->input_count) {
    return fail(error, KPACK_INVALID_ARGUMENT, "got %0 input shapes, expected %1", "", count,
                context->input_count);
  }
  context->sized = false;
  context->checked = false;
  context->phase = nullptr;
  __builtin_memset(context->slots, -1, context->slot_count * sizeof(int64_t));
  for (uint32_t i = 0; i < count; ++i) KPACK_TRY(set_shape(*context, i, inputs[i], error));
  KPACK_TRY(run_instructions(*context, 0,
                             context->variant.get<uint32_t>(VariantField::resize_count), error));
  context->sized = true;
  return KPACK_OK;
}

kpack_status kpack_tensor(const kpack_context* context, kpack_role role, uint32_t index,
                          kpack_sizing sizing, kpack_tensor_info* info, kpack_error* error) {
  if (role == KPACK_INPUT && index < context->input_count) {
    return describe(*context, index, sizing, *info, error);
  }
  if (role == KPACK_OUTPUT && index < context->output_count) {
    return describe(*context, context->input_count + index, sizing, *info, error);
  }
  return missing("tensor", index, error);
}

kpack_status kpack_arena_size(const kpack_context* context, kpack_sizing sizing, int64_t* bytes,
                              kpack_error* error) {
  *bytes = value_of(*context, context->variant.get<Size>(VariantField::arena_bytes), sizing);
  return check_known(*bytes >= 0, sizing, "arena", error);
}

kpack_status kpack_host_arena_size(const kpack_context* context, kpack_sizing sizing,
                                   int64_t* bytes, kpack_error* error) {
  *bytes = value_of(*context, context->variant.get<Size>(VariantField::host_arena_bytes), sizing);
  return check_known(*bytes >= 0, sizing, "host arena", error);
}

kpack_status kpack_kernel(const kpack_context* context, uint32_t kernel, kpack_sizing sizing,
                          kpack_kernel_info* info, kpack_error* error) {
  const Table table = context->kernel(kernel);
  if (table.position() == 0) return missing("kernel", kernel, error);
  const auto inputs = table.get<uint32_t>(KernelField::input_count);
  const auto outputs = table.get<uint32_t>(KernelField::output_count);
  *info = {
      .name = table.string(KernelField::name),
      .kind = static_cast<kpack_kernel_kind>(table.get<uint8_t>(KernelField::kind)),
      .op = table.table(KernelField::op).string(OpField::type),
      .counts = {inputs, outputs, table.count(KernelField::arguments) - inputs - outputs},
      .block_dim = value_of(*context, table.get<Size>(KernelField::block_dim), sizing),
      .operations = context->bound(table.get<Size>(KernelField::operations)),
  };
  return check_known(info->block_dim >= 0, sizing, info->name, error);
}

kpack_status kpack_kernel_tensor(const kpack_context* context, uint32_t kernel, kpack_role role,
                                 uint32_t index, kpack_sizing sizing, kpack_tensor_info* info,
                                 kpack_error* error) {
  kpack_kernel_info lists = {};
  if (kpack_kernel(context, kernel, KPACK_BOUND, &lists, error) == KPACK_INVALID_ARGUMENT) {
    return KPACK_INVALID_ARGUMENT;
  }
  if (role > KPACK_WORKSPACE || index >= lists.counts[role]) return missing("tensor", index, error);
  for (uint32_t earlier = 0; earlier < role; ++earlier) index += lists.counts[earlier];
  const auto arguments = context->kernel(kernel).vector<uint32_t>(KernelField::arguments);
  return describe(*context, arguments[index], sizing, *info, error);
}
