#include "compiler/lower/op_record.h"

namespace kpack {
namespace {

std::unique_ptr<schema::DescriptionT> describe(const Tensor& tensor, const TensorSpec* spec) {
  auto record = std::make_unique<schema::DescriptionT>();
  if (!tensor) return record;
  record->dtype = static_cast<uint8_t>(tensor.dtype());
  record->format = spec != nullptr && !spec->format.empty() ? spec->format : "ND";
  for (const Dim& dim : tensor.shape()) {
    record->low.push_back(dim.range().low);
    record->high.push_back(dim.range().high == Interval::infinity ? -1 : dim.range().high);
  }
  return record;
}

std::unique_ptr<schema::AttributeT> describe(const std::string& name, const Attribute& value) {
  auto record = std::make_unique<schema::AttributeT>();
  record->name = name;
  if (const auto* integers = std::get_if<Integers>(&value)) record->integers = *integers;
  if (const auto* reals = std::get_if<std::vector<double>>(&value)) record->reals = *reals;
  if (const auto* strings = std::get_if<std::vector<std::string>>(&value))
    record->strings = *strings;
  const auto* array = std::get_if<Array>(&value);
  for (int64_t i = 0; array != nullptr && i < array->size(); ++i) {
    if (is_float(array->dtype())) {
      record->reals.push_back(array->real(i));
    } else {
      record->integers.push_back(array->at(i).integer);
    }
  }
  return record;
}

}  // namespace

std::shared_ptr<const schema::OpT> record_op(const Node& node, const Call& call,
                                             const Tensors& outputs) {
  auto op = std::make_shared<schema::OpT>();
  op->type = node.type;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    schema::DescriptionT& input =
        *op->inputs.emplace_back(describe(call.optional(i), call.input_spec(i)));
    // Only a single op is matched by its constants.
    const auto* values =
        call.has(i) && node.dialect == Dialect::ascend ? call[i].as<Array>() : nullptr;
    input.is_constant = values != nullptr;
    if (values == nullptr) continue;
    const auto* bytes = reinterpret_cast<const uint8_t*>(values->bytes().data());
    input.value.assign(bytes, bytes + values->bytes().size());
  }
  for (size_t i = 0; i < outputs.size(); ++i)
    op->outputs.push_back(describe(outputs[i], call.output_spec(i)));
  for (const auto& [name, value] : node.attributes) op->attributes.push_back(describe(name, value));
  return op;
}

}  // namespace kpack
