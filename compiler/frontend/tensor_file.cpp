#include "compiler/frontend/tensor_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "compiler/frontend/onnx_tensor.h"
#include "compiler/ir/evaluate.h"
#include "packer/support/error.h"
#include "packer/support/files.h"

namespace kpack {
namespace {

constexpr std::string_view npy_magic = "\x93NUMPY";
constexpr std::string_view npy_extension = ".npy";

/// NumPy's kind and size, without the byte order.
std::string type_code(DType dtype) {
  const char kind = dtype == DType::boolean    ? 'b'
                    : dtype == DType::bfloat16 ? 'V'
                    : is_float(dtype)          ? 'f'
                    : is_signed(dtype)         ? 'i'
                                               : 'u';
  return fmt::format("{}{}", kind, size_of(dtype));
}

/// The text after `'key':` in the header's dictionary.
std::string_view field(std::string_view header, std::string_view key) {
  const size_t start =
      header.find_first_not_of("'\": ", std::min(header.find(key), header.size()) + key.size());
  if (start == std::string_view::npos) throw Error("the .npy header has no \"{}\"", key);
  return header.substr(start);
}

std::vector<int64_t> parse_shape(std::string_view text) {
  std::vector<int64_t> shape;
  for (size_t at = 0; (at = text.find_first_not_of("(, L", at)) != std::string_view::npos;) {
    if (text[at] == ')') return shape;
    const auto parsed =
        std::from_chars(text.data() + at, text.data() + text.size(), shape.emplace_back());
    if (parsed.ec != std::errc() || std::ssize(shape) > max_rank) break;
    at = static_cast<size_t>(parsed.ptr - text.data());
  }
  throw Error("the .npy header has a malformed shape, or one of a rank past {}", max_rank);
}

Array from_column_major(const Array& array) {
  const Tensor stored = constant(array.reshaped({array.shape().rbegin(), array.shape().rend()}));
  return evaluate(compute(array.dtype(), {array.shape().begin(), array.shape().end()},
                          [&](const Index& i) { return stored.stored({i.rbegin(), i.rend()}); }));
}

ZipArchive open_archive(const std::filesystem::path& path) {
  std::string bytes = read_file(path, max_array_bytes);
  return within(path.string(), [&] { return ZipArchive(std::move(bytes)); });
}

}  // namespace

Array decode_npy(const std::string& bytes) {
  if (bytes.size() < 12 || !bytes.starts_with(npy_magic))
    throw Error("not a .npy file: the magic number is missing");
  const size_t start = bytes[6] == 1 ? 10 : 12;
  uint32_t length = 0;
  std::memcpy(&length, &bytes[8], start - 8);
  if (length > bytes.size() - start) throw Error("the .npy file is truncated inside its header");
  const std::string_view header = std::string_view(bytes).substr(start, length);

  std::string_view descr = field(header, "descr");
  descr = descr.substr(0, descr.find_first_of("'\""));
  const auto* dtype = std::ranges::find_if(all_dtypes, [&](DType type) {
    return descr.size() == 3 && descr.substr(1) == type_code(type);
  });
  if (dtype == std::end(all_dtypes))
    throw Error("the NumPy type \"{:.20}\" is not supported", descr);

  const Array array(*dtype, parse_shape(field(header, "shape")),
                    bytes_of(bytes).subspan(start + length));
  if (descr[0] == '>') {
    const auto size = static_cast<size_t>(size_of(*dtype));
    for (size_t at = 0; at < array.bytes().size(); at += size)
      std::ranges::reverse(array.bytes().subspan(at, size));
  }
  return field(header, "fortran_order").starts_with("True") ? from_column_major(array) : array;
}

std::string encode_npy(const Array& array) {
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  size_of(array.dtype()) == 1 ? '|' : '<', type_code(array.dtype()),
                  fmt::join(array.shape(), ", "), array.shape().size() == 1 ? "," : "");
  header.append(63 - (10 + header.size()) % 64, ' ').push_back('\n');
  std::string file(npy_magic);
  file += {1, 0, static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  return (file + header)
      .append(reinterpret_cast<const char*>(array.bytes().data()), array.bytes().size());
}

bool NpzFile::has_extension(const std::filesystem::path& path) {
  return lower_case(path.extension().string()) == ".npz";
}

NpzFile::NpzFile(std::filesystem::path path)
    : path_(std::move(path)), archive_(open_archive(path_)) {}

std::vector<std::string> NpzFile::names() const {
  std::vector<std::string> names;
  for (const std::string& member : archive_.names()) {
    if (member.ends_with(npy_extension))
      names.push_back(member.substr(0, member.size() - npy_extension.size()));
  }
  return names;
}

Array NpzFile::read(const std::string& name) const {
  if (const std::vector<std::string> all = names(); std::ranges::count(all, name) == 0) {
    throw Error("{} has no array \"{}\"; it has [{}]", path_.string(), name, fmt::join(all, ", "));
  }
  return within(fmt::format("{}: array \"{}\"", path_.string(), name), [&] {
    return decode_npy(archive_.read(name + std::string(npy_extension), max_array_bytes));
  });
}

Array read_tensor_file(const std::filesystem::path& path, FileLog& files, const std::string& name) {
  files.push_back(path);
  if (NpzFile::has_extension(path)) {
    const NpzFile file(path);
    const std::vector<std::string> names = file.names();
    return file.read(names.size() == 1 ? names[0] : name);
  }
  const std::string bytes = read_file(path, max_array_bytes);
  return within(path.string(), [&] {
    return lower_case(path.extension().string()) == ".pb" ? decode_tensor_proto(bytes, path, files)
                                                          : decode_npy(bytes);
  });
}

}  // namespace kpack
