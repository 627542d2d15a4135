#pragma once

#include "compiler/frontend/model.h"
#include "compiler/frontend/zip_archive.h"

namespace kpack {

/// Reads a NumPy `.npy` file or an ONNX `.pb` tensor. Of an `.npz` file, it reads the only array or
/// else the one called `name`.
Array read_tensor_file(const std::filesystem::path& path, FileLog& files,
                       const std::string& name = {});

/// The named arrays that `numpy.savez` and `savez_compressed` write. Each is decoded only when it
/// is asked for, so the others may be of any type.
class NpzFile {
 public:
  static bool has_extension(const std::filesystem::path& path);

  explicit NpzFile(std::filesystem::path path);

  std::vector<std::string> names() const;
  Array read(const std::string& name) const;

 private:
  std::filesystem::path path_;
  ZipArchive archive_;
};

/// NumPy has no bfloat16; like ml_dtypes, these take two raw bytes ("V2") to be one.
Array decode_npy(const std::string& bytes);
std::string encode_npy(const Array& array);

}  // namespace kpack
