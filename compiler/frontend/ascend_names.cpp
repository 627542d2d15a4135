#include "compiler/frontend/ascend_names.h"

#include <algorithm>

#include "compiler/frontend/model.h"
#include "packer/support/error.h"

namespace kpack {
namespace {

constexpr std::pair<DType, int64_t> dtype_codes[] = {
    {DType::float32, 0},  {DType::float16, 1}, {DType::int8, 2},     {DType::int32, 3},
    {DType::uint8, 4},    {DType::int16, 6},   {DType::uint16, 7},   {DType::uint32, 8},
    {DType::int64, 9},    {DType::uint64, 10}, {DType::float64, 11}, {DType::boolean, 12},
    {DType::bfloat16, 27}};

constexpr std::pair<std::string_view, DType> aliases[] = {{"float", DType::float32},
                                                          {"fp16", DType::float16},
                                                          {"half", DType::float16},
                                                          {"double", DType::float64},
                                                          {"bf16", DType::bfloat16}};

constexpr std::pair<std::string_view, int64_t> formats[] = {
    {"NCHW", 0},         {"NHWC", 1},          {"ND", 2},     {"NC1HWC0", 3},     {"FRACTAL_Z", 4},
    {"NC1HWC0_C04", 12}, {"HWCN", 16},         {"NDHWC", 27}, {"FRACTAL_NZ", 29}, {"NCDHW", 30},
    {"NDC1HWC0", 32},    {"FRACTAL_Z_3D", 33}, {"NC", 35}};

}  // namespace

DType ascend_dtype(const std::string& name) {
  std::string plain = lower_case(name);
  if (plain.starts_with("dt_")) plain.erase(0, 3);
  if (const auto dtype = dtype_named(plain)) return *dtype;
  for (const auto& [alias, dtype] : aliases) {
    if (alias == plain) return dtype;
  }
  throw Error("the type \"{}\" is not supported", name);
}

DType ascend_dtype(int64_t code) {
  for (const auto& [dtype, number] : dtype_codes) {
    if (number == code) return dtype;
  }
  throw Error("the type number {} is not supported", code);
}

int64_t ascend_code(DType dtype) {
  return std::ranges::find(dtype_codes, dtype, &std::pair<DType, int64_t>::first)->second;
}

std::string ascend_format(const std::string& name) {
  for (const auto& [format, code] : formats) {
    if (lower_case(std::string(format)) == lower_case(name)) return std::string(format);
  }
  throw Error("the format \"{}\" is not supported", name);
}

int64_t ascend_format_code(const std::string& format) {
  return std::ranges::find(formats, format, &std::pair<std::string_view, int64_t>::first)->second;
}

}  // namespace kpack
