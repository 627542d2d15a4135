// The fuzz targets. Each takes any bytes, and may refuse them with an Error. Whatever else it
// throws is a fault, as is all that the sanitizers report.
#pragma once

#include <string>

namespace kpack::fuzz {

// These go on to lower what they have read, since ops check much of a model.
void read_json(const std::string& bytes);
void read_onnx(const std::string& bytes);
void read_tflite(const std::string& bytes);
void read_kop(const std::string& bytes);

void read_npy(const std::string& bytes);

/// One byte that says how the op uses the kernel, its metadata, a zero byte, and its binary. The
/// word DIGEST in the metadata stands for the binary's SHA-256.
void read_tbe(const std::string& bytes);

/// Three int64s to use as dims, then a pack, whose checksums are put right. This opens it, runs its
/// dim programs and generates its tasks, but never runs its code.
void load_pack(const std::string& bytes);

}  // namespace kpack::fuzz
