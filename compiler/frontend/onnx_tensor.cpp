#include "compiler/frontend/onnx_tensor.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <charconv>
#include <fstream>

#include "packer/support/error.h"
#include "packer/support/files.h"

namespace kpack {
namespace {

namespace fs = std::filesystem;

/// By the specification of Git LFS.
constexpr int64_t max_pointer_bytes = 1024;

int64_t byte_count(const std::string& key, const std::string& text) {
  int64_t value = -1;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), value);
  if (parsed.ptr != text.data() + text.size() || value < 0)
    throw Error("its external {} is \"{}\", not a byte count", key, text);
  return value;
}

bool is_below(const fs::path& path, const fs::path& folder) {
  return *fs::weakly_canonical(fs::absolute(path))
              .lexically_relative(fs::weakly_canonical(folder))
              .begin() != "..";
}

Array read_external(const onnx::TensorProto& tensor, DType dtype, const std::vector<int64_t>& shape,
                    const fs::path& file, FileLog& files) {
  const int64_t bytes = Array::bytes_for(dtype, shape);
  fs::path location;
  int64_t offset = 0;
  for (const auto& entry : tensor.external_data()) {
    if (entry.key() == "location") location = fs::path(entry.value()).lexically_normal();
    if (entry.key() == "offset") offset = byte_count(entry.key(), entry.value());
    if (entry.key() == "length" && byte_count(entry.key(), entry.value()) != bytes) {
      throw Error("its shape needs {} bytes of data, but it has {}", bytes, entry.value());
    }
  }
  const fs::path path = file.parent_path() / location;
  // A link may lead elsewhere only where the model's own file does, as in a download cache.
  if (location.empty() || location.is_absolute() || *location.begin() == ".." ||
      !(is_below(path, fs::absolute(file).parent_path()) ||
        is_below(path, fs::weakly_canonical(fs::absolute(file)).parent_path()))) {
    throw Error("its external data \"{}\" is outside the model's folder", location.string());
  }
  std::error_code problem;
  const auto size = static_cast<int64_t>(fs::file_size(path, problem));
  if (problem) throw Error("cannot read {}: {}", path.string(), problem.message());
  if (size <= max_pointer_bytes) read_file(path);  // Refuses a Git LFS pointer by name.
  if (offset > size || bytes > size - offset) {
    throw Error("{} is truncated: it has {} bytes, but {} are needed from offset {}", path.string(),
                size, bytes, offset);
  }
  if (std::ranges::count(files, path) == 0) files.push_back(path);
  const Array array(dtype, shape);
  if (!std::ifstream(path, std::ios::binary)
           .seekg(offset)
           .read(reinterpret_cast<char*>(array.bytes().data()), bytes)) {
    throw Error("cannot read {}", path.string());
  }
  return array;
}

/// `stored_as` is the type that the field's numbers are values of.
template <typename Number, typename Field>
Array from_field(const Field& field, DType stored_as, DType dtype,
                 const std::vector<int64_t>& shape) {
  const Array values =
      Array::of(stored_as, std::vector<Number>(field.begin(), field.end())).reshaped(shape);
  return {dtype, shape, values.bytes()};
}

Array read_values(const onnx::TensorProto& tensor, DType dtype, const std::vector<int64_t>& shape,
                  const fs::path& file, FileLog& files) {
  if (tensor.data_location() == onnx::TensorProto::EXTERNAL)
    return read_external(tensor, dtype, shape, file, files);
  if (tensor.has_raw_data()) return {dtype, shape, bytes_of(tensor.raw_data())};
  switch (dtype) {
    case DType::float32:
      return {dtype, shape,
              std::as_bytes(std::span(tensor.float_data().data(),
                                      static_cast<size_t>(tensor.float_data_size())))};
    case DType::float64: return from_field<double>(tensor.double_data(), dtype, dtype, shape);
    case DType::int64: return from_field<int64_t>(tensor.int64_data(), dtype, dtype, shape);
    case DType::uint32:
    case DType::uint64: return from_field<int64_t>(tensor.uint64_data(), dtype, dtype, shape);
    default:
      return from_field<int64_t>(tensor.int32_data(), is_half(dtype) ? DType::uint16 : dtype, dtype,
                                 shape);
  }
}

DType supported_dtype(const onnx::TensorProto& tensor) {
  const auto dtype = dtype_from_onnx(tensor.data_type());
  if (!dtype) throw Error("the type {} is not supported", onnx_type_name(tensor.data_type()));
  return *dtype;
}

int64_t packed_bytes(const NarrowType& type, const std::vector<int64_t>& shape) {
  return (Array::bytes_for(type.holder, shape) * type.bits + 7) / 8;
}

}  // namespace

std::optional<DType> dtype_from_onnx(int64_t code) {
  const auto* found =
      std::ranges::find(all_dtypes, code, [](DType type) { return static_cast<int64_t>(type); });
  return found != std::end(all_dtypes) ? std::optional(*found) : std::nullopt;
}

std::string onnx_type_name(int64_t code) {
  if (const auto dtype = dtype_from_onnx(code)) return std::string(name_of(*dtype));
  static const std::map<int64_t, std::string> others = {
      {0, "undefined"},     {8, "string"},          {14, "complex64"},  {15, "complex128"},
      {17, "float8e4m3fn"}, {18, "float8e4m3fnuz"}, {19, "float8e5m2"}, {20, "float8e5m2fnuz"},
      {21, "uint4"},        {22, "int4"},           {23, "float4e2m1"}, {24, "float8e8m0"},
      {25, "uint2"},        {26, "int2"},           {27, "float6e2m3"}, {28, "float6e3m2"}};
  return others.contains(code) ? others.at(code) : fmt::format("number {}", code);
}

std::optional<NarrowType> NarrowType::named(const std::string& name) {
  static const std::map<std::string, NarrowType> all = {{"int2", {2, DType::int8}},
                                                        {"int4", {4, DType::int8}},
                                                        {"uint2", {2, DType::uint8}},
                                                        {"uint4", {4, DType::uint8}}};
  return all.contains(name) ? std::optional(all.at(name)) : std::nullopt;
}

Array NarrowType::unpack(const std::vector<int64_t>& shape, Bytes data) const {
  const int64_t needed = packed_bytes(*this, shape);
  if (needed != std::ssize(data))
    throw Error("its shape needs {} bytes of data, but it has {}", needed, data.size());
  const Array values(holder, shape);
  const auto step = static_cast<size_t>(bits);
  for (size_t bit = 0; std::byte& value : values.bytes()) {
    const int code = std::to_integer<int>(data[bit / 8] >> bit % 8) & ((1 << bits) - 1);
    value = static_cast<std::byte>(code > highest() ? code - (1 << bits) : code);
    bit += step;
  }
  return values;
}

Array read_tensor(const onnx::TensorProto& tensor, const fs::path& file, FileLog& files) {
  return within(fmt::format("tensor \"{}\"", tensor.name()), [&]() -> Array {
    const std::vector<int64_t> shape(tensor.dims().begin(), tensor.dims().end());
    if (const auto narrow = NarrowType::named(onnx_type_name(tensor.data_type()))) {
      const Array packed =
          read_values(tensor, DType::uint8, {packed_bytes(*narrow, shape)}, file, files);
      return narrow->unpack(shape, packed.bytes());
    }
    return read_values(tensor, supported_dtype(tensor), shape, file, files);
  });
}

Array decode_tensor_proto(const std::string& bytes, const fs::path& file, FileLog& files) {
  onnx::TensorProto tensor;
  if (!tensor.ParseFromString(bytes))
    throw Error("not an ONNX tensor: it is malformed or truncated");
  supported_dtype(
      tensor);  // With no declaration to go with it, a narrow type would pass for bytes.
  return read_tensor(tensor, file, files);
}

std::string encode_tensor_proto(const Array& array, const std::string& name) {
  onnx::TensorProto tensor;
  tensor.set_name(name);
  tensor.set_data_type(static_cast<int32_t>(array.dtype()));
  for (const int64_t dim : array.shape()) tensor.add_dims(dim);
  tensor.set_raw_data(array.bytes().data(), array.bytes().size());
  return tensor.SerializeAsString();
}

}  // namespace kpack
