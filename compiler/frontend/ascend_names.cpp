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

/// Those that `atc --singleop` reads, with the numbers that it puts in names. It has none for 28.
// clang-format off
constexpr std::pair<std::string_view, int64_t> formats[] = {
    {"NCHW", 0}, {"NHWC", 1}, {"ND", 2}, {"NC1HWC0", 3}, {"FRACTAL_Z", 4}, {"NC1C0HWPAD", 5},
    {"NHWC1C0", 6}, {"FSR_NCHW", 7}, {"FRACTAL_DECONV", 8}, {"C1HWNC0", 9},
    {"FRACTAL_DECONV_TRANSPOSE", 10}, {"FRACTAL_DECONV_SP_STRIDE_TRANS", 11}, {"NC1HWC0_C04", 12},
    {"FRACTAL_Z_C04", 13}, {"CHWN", 14}, {"DECONV_SP_STRIDE8_TRANS", 15}, {"HWCN", 16},
    {"NC1KHKWHWC0", 17}, {"BN_WEIGHT", 18}, {"FILTER_HWCK", 19}, {"LOOKUP_LOOKUPS", 20},
    {"LOOKUP_KEYS", 21}, {"LOOKUP_VALUE", 22}, {"LOOKUP_OUTPUT", 23}, {"LOOKUP_HITS", 24},
    {"C1HWNCOC0", 25}, {"MD", 26}, {"NDHWC", 27}, {"FRACTAL_NZ", 29}, {"NCDHW", 30}, {"DHWCN", 31},
    {"NDC1HWC0", 32}, {"FRACTAL_Z_3D", 33}, {"CN", 34}, {"NC", 35}, {"DHWNC", 36},
    {"FRACTAL_Z_3D_TRANSPOSE", 37}, {"FRACTAL_ZN_LSTM", 38}, {"FRACTAL_Z_G", 39}};
// clang-format on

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
