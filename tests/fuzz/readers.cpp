#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/SHA256.h>

#include <algorithm>
#include <fstream>

#include "compiler/frontend/onnx.h"
#include "compiler/frontend/singleop.h"
#include "compiler/frontend/tensor_file.h"
#include "compiler/frontend/tflite.h"
#include "compiler/lower/lower_model.h"
#include "compiler/ops/kop/ops.h"
#include "tests/fuzz/targets.h"

namespace kpack::fuzz {
namespace {

const ScratchFolder& folder() {
  static const ScratchFolder scratch;
  return scratch;
}

/// write_file slows down with each call: LLVM never shortens its list of files to remove on a
/// signal.
std::string overwrite(std::string_view name, std::string_view contents) {
  std::filesystem::remove(folder().path(name));  // Truncating it would wait for the disk.
  std::ofstream(folder().path(name), std::ios::binary) << contents;
  return folder().path(name);
}

TbeUse use_from(uint8_t bits) {
  TbeUse use;
  use.inputs = {true, (bits & 1) != 0};
  use.output_count = 1 + (bits >> 1 & 1);
  use.tiled_at_run_time = (bits & 4) != 0;
  if ((bits & 8) != 0) use.tiling = {1, 2, std::vector<int64_t>{64}, {}};
  use.parameter_order = static_cast<TbeUse::Order>((bits >> 4) % 3);
  return use;
}

}  // namespace

void read_json(const std::string& bytes) { lower_models(read_singleop(bytes, folder().path(""))); }

void read_onnx(const std::string& bytes) {
  FileLog files;
  lower_models({kpack::read_onnx(bytes, folder().path("model.onnx"), files)});
}

void read_tflite(const std::string& bytes) {
  lower_models({kpack::read_tflite(bytes, "model.tflite")});
}

void read_kop(const std::string& bytes) {
  FileLog files;
  const kop::Library library = kop::read_library({overwrite("ops.kop", bytes)}, files);
  lower_models(kop::standalone_models(library, {}, {}), {}, {{}, {}, false, &library});
}

void read_npy(const std::string& bytes) {
  const Array array = decode_npy(bytes);
  const Array again = decode_npy(encode_npy(array));
  if (again.shape() != array.shape() || !std::ranges::equal(again.bytes(), array.bytes()))
    throw std::logic_error("an array changed when it was written and read again");
}

void read_tbe(const std::string& bytes) {
  if (bytes.empty()) return;
  const auto [text, binary] = llvm::StringRef(bytes).drop_front().split('\0');
  const auto [before, after] = text.split("DIGEST");
  const std::string digest = llvm::toHex(llvm::SHA256::hash(llvm::arrayRefFromStringRef(binary)));
  overwrite("kernel.o", binary);
  FileLog files;
  import_tbe(overwrite("kernel.json", before.str() + digest + after.str()),
             use_from(static_cast<uint8_t>(bytes[0])), files);
}

}  // namespace kpack::fuzz
