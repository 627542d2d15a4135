// A file's graph, as its author wrote it. Front ends fill this in, and know nothing of ops.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <variant>

#include "compiler/ir/array.h"
#include "packer/ascend/tbe_import.h"

namespace kpack {

/// Far above what any real model needs; they make a runaway file fail quickly.
inline constexpr size_t max_nodes = 200'000;
inline constexpr int max_nesting = 24;
inline constexpr int64_t max_streams = 64;

/// A fixed dim has low == high.
struct DimSpec {
  int64_t low = 0;
  std::optional<int64_t> high;
  std::string name;

  static DimSpec fixed(int64_t value) { return {value, value, {}}; }
  bool is_fixed() const { return high == low; }
};
using ShapeSpec = std::vector<DimSpec>;

/// TFLite's: one scale, or one for each index along `axis`.
struct Quantization {
  std::vector<double> scales;
  std::vector<int64_t> zero_points;
  int64_t axis = 0;
  bool operator==(const Quantization&) const = default;
};

struct TensorSpec {
  std::string name;
  DType dtype = DType::none;
  std::string foreign_type;        ///< What it is instead, if kpack has no such type.
  std::optional<ShapeSpec> shape;  ///< Absent if even the rank is unknown.

  Quantization quantization;

  // Ascend only. The origin is what a blocked layout stands for.
  std::string format;
  std::string origin_format;
  std::optional<ShapeSpec> origin_shape;
};

struct ModelGraph;

/// Bools are integers, and a single value is a list of one.
using Attribute = std::variant<std::vector<int64_t>, std::vector<double>, std::vector<std::string>,
                               Array, std::shared_ptr<const ModelGraph>>;

/// Whose vocabulary an op's name is from.
enum class Dialect : uint8_t {
  onnx,
  ascend,
  tflite,
  function,  ///< Its attribute "body" is the graph that it stands for.
  custom,
};

/// What the keys that kpack adds to an op's JSON say.
struct Binding {
  std::optional<size_t> stream;
  std::filesystem::path tbe;
  TbeUse tbe_use;
  std::filesystem::path cpu_object;
  PrebuiltKernel cpu_kernel;
  std::string json;  ///< The op as it was written, for the vendor's compiler.
};

struct Node {
  Dialect dialect = Dialect::onnx;
  std::string type;
  std::string label;  ///< How messages refer to it.
  int64_t opset = 0;
  std::vector<std::string> inputs;  ///< An empty name is an absent tensor.
  std::vector<std::string> outputs;
  std::map<std::string, Attribute> attributes;
  Binding binding;
  std::string domain;  ///< Of a custom ONNX op.
};

struct ModelGraph {
  std::vector<TensorSpec> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, Array> constants;
  std::map<std::string, TensorSpec> declared;
  std::vector<Node> nodes;
};

/// Adds the names that a node reads, those that its subgraphs take from outside included.
void list_reads(const Node& node, std::vector<const std::string*>& names);

/// What becomes one entry.
struct Model {
  std::string name;
  std::string source;  ///< The file, as the user named it.
  ModelGraph graph;
  std::map<std::string, std::string> metadata = {};  ///< Text that the file holds for its users.
};

/// Chooses the front end by the file's extension.
std::vector<Model> read_models(const std::filesystem::path& path, FileLog& files);
/// The same for contents in memory. `path` only names them.
std::vector<Model> read_models(const std::filesystem::path& path, std::string contents,
                               FileLog& files);

std::string lower_case(std::string text);

}  // namespace kpack
