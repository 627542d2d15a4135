// Shape inference: input shapes go into slots, the dim program fills the others, and every
// shape and size is then one slot away.
#include "context.h"
#include "divide.h"
#include "failure.h"

namespace kpack::core {
namespace {

/// False on overflow.
bool calculate(Instruction::Opcode opcode, int64_t a, int64_t b, int64_t& result) {
  switch (opcode) {
    case Instruction::add: return !__builtin_add_overflow(a, b, &result);
    case Instruction::multiply:
      if constexpr (!is_static_core) return !__builtin_mul_overflow(a, b, &result);
      // With no symbolic dims, every size has a bound that the compiler has checked.
      result = static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
      return true;
    case Instruction::divide: {
      // Below zero, the quotient that rounds down is ~(~a / b).
      const int64_t sign = a < 0 ? -1 : 0;
      result = b < 1 ? 0
                     : sign ^ static_cast<int64_t>(divide(static_cast<uint64_t>(sign ^ a),
                                                          static_cast<uint64_t>(b)));
      return true;
    }
    default: result = (a < b) == (opcode == Instruction::minimum) ? a : b; return true;
  }
}

KPACK_ONE_COPY kpack_status set_symbol(kpack_context& context, uint32_t slot, int64_t value,
                                       kpack_error* error) {
  const Table symbol = context.variant.table(VariantField::symbols, slot);
  const char* name = symbol.string(SymbolField::name);
  const auto& low = symbol.get<int64_t>(SymbolField::low);
  const auto& high = symbol.get<int64_t>(SymbolField::high);
  if (value < low || (high >= 0 && value > high)) {
    return fail(
        error, KPACK_BAD_SHAPE,
        high >= 0 ? "dim \"%s\" is %0, outside its range %1..%2" : "dim \"%s\" is %0, below %1",
        name, {value, low, high});
  }
  int64_t& known = context.slots[slot];
  if (known >= 0 && known != value) {
    return fail(error, KPACK_BAD_SHAPE, "inputs disagree on dim \"%s\": %0 and %1", name,
                {known, value});
  }
  known = value;
  return KPACK_OK;
}

const Size* dims_of(const kpack_context& context, const Tensor& tensor) {
  return context.variant.vector<Size>(VariantField::dims).data + tensor.first_dim;
}

kpack_status set_shape(kpack_context& context, uint32_t input, const kpack_shape& shape,
                       kpack_error* error) {
  const Tensor& tensor = context.tensors[input];
  if (shape.rank != tensor.rank) {
    return fail(error, KPACK_BAD_SHAPE, "input \"%s\" has a shape of rank %0, expected %1",
                context.name(input), shape.rank, tensor.rank);
  }
  const Size* dims = dims_of(context, tensor);
  for (uint32_t axis = 0; axis < shape.rank; ++axis) {
    const Size& dim = dims[axis];
    if (dim.actual >= 0) {
      KPACK_TRY(set_symbol(context, static_cast<uint32_t>(dim.actual), shape.dims[axis], error));
    } else if (dim.bound != shape.dims[axis]) {
      return fail(error, KPACK_BAD_SHAPE,
                  "input \"%s\" has the wrong shape: dim %0 is %1, expected %2",
                  context.name(input), {axis, shape.dims[axis], dim.bound});
    }
  }
  return KPACK_OK;
}

/// Answers a query, and remembers whether any of its figures is unknown.
class Query {
 public:
  Query(const kpack_context& context, kpack_sizing sizing) : context_(context), sizing_(sizing) {}

  KPACK_ONE_COPY int64_t value_of(const Size& size) {
    const int64_t value = context_.value_of(size, sizing_);
    if (value < 0) is_known_ = false;
    return value;
  }

  KPACK_ONE_COPY kpack_status status(kpack_error* error, const char* subject) const {
    if (is_known_) return KPACK_OK;
    return fail(error, KPACK_SIZE_UNKNOWN, "the size of \"%s\" is unbounded or not known yet",
                subject);
  }

 private:
  const kpack_context& context_;
  kpack_sizing sizing_;
  bool is_known_ = true;
};

KPACK_ONE_COPY kpack_status describe(const kpack_context& context, uint32_t index,
                                     kpack_sizing sizing, kpack_tensor_info& info,
                                     kpack_error* error) {
  const Tensor& tensor = context.tensors[index];
  Query query(context, sizing);
  info.name = context.name(index);
  info.dtype = static_cast<kpack_dtype>(tensor.dtype);
  info.bytes = query.value_of(tensor.bytes);
  info.shape.rank = tensor.rank;
  const Size* dims = dims_of(context, tensor);
  for (uint32_t axis = 0; axis < tensor.rank; ++axis)
    info.shape.dims[axis] = query.value_of(dims[axis]);
  return query.status(error, info.name);
}

}  // namespace

kpack_status run_instructions(kpack_context& context, uint32_t first, uint32_t count,
                              kpack_error* error) {
  if (count == 0) return KPACK_OK;
  int64_t* slots = context.slots;
  const auto program = context.variant.vector<Instruction>(VariantField::instructions);
  for (const Instruction& step : Span<Instruction>{program.data + first, count}) {
    int64_t& target = slots[step.target];
    if (step.opcode == Instruction::constant) {
      target = static_cast<int64_t>(uint64_t{step.right} << 32 | step.left);
    } else if (can_grow && step.opcode == Instruction::grow) {
      context.grows = true;
      context.checked = false;
    } else if (step.opcode != Instruction::check) {
      if (!calculate(step.opcode, slots[step.left], slots[step.right], target))
        return fail(error, KPACK_BAD_SHAPE, "a size overflows 64 bits");
    } else if (target < 0) {
      const Table guard = context.variant.table(VariantField::guards, step.left);
      return fail(error, KPACK_BAD_SHAPE, "%s, but they are %0 and %1",
                  guard.string(GuardField::message),
                  {slots[guard.get<uint32_t>(GuardField::first)],
                   slots[guard.get<uint32_t>(GuardField::second)]});
    }
  }
  return KPACK_OK;
}

KPACK_ONE_COPY void clear_slots(kpack_context& context) {
  context.sized = false;
  context.checked = false;
  context.phase = nullptr;
  __builtin_memset(context.slots, -1, context.buffers()[slots_buffer].size);
}

KPACK_ONE_COPY kpack_status infer_sizes(kpack_context& context, kpack_error* error) {
  KPACK_TRY(run_instructions(context, 0, context.variant.get<uint32_t>(VariantField::resize_count),
                             error));
  context.sized = true;
  return KPACK_OK;
}

KPACK_ONE_COPY kpack_status arena_size(const kpack_context& context, kpack_sizing sizing,
                                       int64_t& bytes, kpack_error* error, int field) {
  Query query(context, sizing);
  bytes = query.value_of(context.variant.get<Size>(field));
  return query.status(error, "arena");
}

}  // namespace kpack::core

using namespace kpack::core;

kpack_status kpack_resize(kpack_context* context, const kpack_shape* inputs, uint32_t count,
                          kpack_error* error) {
  if (count != context->input_count) {
    return fail(error, KPACK_INVALID_ARGUMENT, "got %0 input shapes, not %1", nullptr, count,
                context->input_count);
  }
  clear_slots(*context);
  for (uint32_t i = 0; i < count; ++i) KPACK_TRY(set_shape(*context, i, inputs[i], error));
  return infer_sizes(*context, error);
}

kpack_status kpack_tensor(const kpack_context* context, kpack_role role, uint32_t index,
                          kpack_sizing sizing, kpack_tensor_info* info, kpack_error* error) {
  KPACK_TRY(find_edge(*context, role, index, error));
  return describe(*context, index, sizing, *info, error);
}

kpack_status kpack_tensor_quantization(const kpack_context* context, kpack_role role,
                                       uint32_t index, kpack_quantization* quantization,
                                       kpack_error* error) {
  KPACK_TRY(find_edge(*context, role, index, error));
  const Table table = context->variant.table(VariantField::quantizations, index);
  const auto scales = table.vector<float>(QuantizationField::scales);
  const auto zero_points = table.vector<int32_t>(QuantizationField::zero_points);
  *quantization = {};
  if (scales.size == 0 || scales.size != zero_points.size) return KPACK_OK;
  *quantization = {scales.size, table.get<uint32_t>(QuantizationField::axis),
                   scales[0],   zero_points[0],
                   scales.data, zero_points.data};
  return KPACK_OK;
}

kpack_status kpack_arena_size(const kpack_context* context, kpack_sizing sizing, int64_t* bytes,
                              kpack_error* error) {
  return arena_size(*context, sizing, *bytes, error, VariantField::arena_bytes);
}

kpack_status kpack_kernel_tensor(const kpack_context* context, uint32_t kernel, kpack_role role,
                                 uint32_t index, kpack_sizing sizing, kpack_tensor_info* info,
                                 kpack_error* error) {
  const Table table = context->variant.table(VariantField::kernels, kernel);
  const auto arguments = table.vector<uint32_t>(KernelField::arguments);
  const auto inputs = table.get<uint32_t>(KernelField::input_count);
  const uint32_t starts[] = {0, inputs, inputs + table.get<uint32_t>(KernelField::output_count),
                             arguments.size};
  if (role > KPACK_WORKSPACE || index >= starts[role + 1] - starts[role])
    return no_such(error, "tensor", index);
  return describe(*context, arguments[starts[role] + index], sizing, *info, error);
}
