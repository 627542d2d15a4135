#include "compiler/frontend/model.h"

#include <algorithm>
#include <set>

#include "compiler/frontend/onnx.h"
#include "compiler/frontend/singleop.h"
#include "compiler/frontend/tflite.h"
#include "packer/support/error.h"
#include "packer/support/files.h"
#include "packer/support/json_reader.h"

namespace kpack {

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

std::vector<Model> read_models(const std::filesystem::path& path, FileLog& files) {
  const std::string extension = lower_case(path.extension().string());
  if (extension != ".json" && extension != ".onnx" && extension != ".tflite")
    throw Error("{}: expected a .json, .onnx, .tflite or .kop file", path.string());
  files.push_back(path);
  return read_models(path, read_file(path, extension == ".json" ? max_json_bytes : max_file_bytes),
                     files);
}

std::vector<Model> read_models(const std::filesystem::path& path, std::string contents,
                               FileLog& files) {
  const std::string extension = lower_case(path.extension().string());
  std::vector<Model> models = within(path.string(), [&] {
    if (extension == ".tflite") return std::vector{read_tflite(contents, path)};
    return extension == ".json" ? read_singleop(contents, path.parent_path())
                                : std::vector{read_onnx(std::move(contents), path, files)};
  });
  for (Model& model : models) model.source = path.string();
  return models;
}

void list_reads(const Node& node, std::vector<const std::string*>& names) {
  for (const std::string& input : node.inputs) names.push_back(&input);
  if (node.dialect == Dialect::function) return;
  for (const auto& [name, attribute] : node.attributes) {
    const auto* body = std::get_if<std::shared_ptr<const ModelGraph>>(&attribute);
    if (body == nullptr) continue;
    std::vector<const std::string*> inner;
    std::set<std::string> own;
    for (const TensorSpec& input : (*body)->inputs) own.insert(input.name);
    for (const auto& [stored, values] : (*body)->constants) own.insert(stored);
    for (const Node& each : (*body)->nodes) {
      list_reads(each, inner);
      own.insert(each.outputs.begin(), each.outputs.end());
    }
    for (const std::string& output : (*body)->outputs) inner.push_back(&output);
    std::ranges::copy_if(inner, std::back_inserter(names),
                         [&](const std::string* read) { return !own.contains(*read); });
  }
}

}  // namespace kpack
