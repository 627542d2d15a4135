#pragma once

#include <map>

#include "compiler/ir/tensor.h"
#include "packer/prebuilt_kernel.h"

namespace kpack {

/// A kernel for the AI Core. It takes its inputs, and then one output.
struct AiCoreKernel {
  std::vector<Tensor> inputs;
  PrebuiltKernel code;
};

/// MLIR's name for an element type. A bool in memory is a byte.
std::string element_type(DType dtype);
std::string tensor_type(const std::vector<int64_t>& sizes, const std::string& element);

/// The text of one function, in the form that the vendor's compiler takes from Triton: it is given
/// flat buffers and its block's number, and itself moves tiles between them and the core.
class MlirFunction {
 public:
  struct Value {
    std::string name;
    std::string type;
  };

  /// Some elements of an argument. `position` names an i64, and strides count elements.
  struct Window {
    std::string position;
    std::vector<int64_t> sizes;
    std::vector<int64_t> strides;
  };

  /// The i32 arguments that say which block this is, and of how many.
  static constexpr std::string_view block_index = "%block_x";
  static constexpr std::string_view block_count = "%blocks_x";

  explicit MlirFunction(DType result) : result_(result) {}

  std::string fresh_name();
  void line(const std::string& text);
  /// Gives the name of the operation's result.
  std::string value(const std::string& operation);
  /// The same for one with no side effect, which need not be written again while it is in scope.
  std::string pure(const std::string& operation);
  /// Writes `head`, and then whatever `body` writes between braces.
  void region(const std::string& head, const std::function<void()>& body);

  std::string integer(int64_t number, std::string_view type = "i64");
  std::string real(double number);
  std::string empty(const std::string& type);
  /// A float32 tensor of one scalar.
  std::string filled(const std::string& scalar, const std::string& type);

  /// A loop over [0, count). `body` is given an i64. `fold` also carries a value from trip to trip.
  void loop(int64_t count, const std::function<void(const std::string&)>& body);
  std::string fold(
      int64_t count, const Value& initial,
      const std::function<std::string(const std::string& trip, const std::string& carried)>& body);

  Value view(const Tensor& input, const Window& window);
  /// Memory in the core.
  Value buffer(const std::vector<int64_t>& sizes, const std::string& element);
  void copy(const Value& from, const Value& to);
  /// What a buffer holds once it has been filled.
  std::string contents(const Value& buffer);
  std::string transposed(const std::string& matrix, int64_t rows, int64_t columns,
                         const std::string& element);
  /// Rounds to the nearest, if it must.
  std::string converted(const std::string& tile, const std::vector<int64_t>& sizes,
                        const std::string& from, const std::string& to);
  void store(const std::string& tile, const Window& window);

  /// `core` is "vector" or "cube". The function's name is a digest of its text and of `soc`.
  AiCoreKernel finish(std::string_view core, int64_t block_dim, const std::string& soc) const;

 private:
  Value view(const std::string& argument, DType dtype, const Window& window);
  std::string loop_head(const std::string& counter, int64_t count);

  DType result_;
  std::vector<Tensor> inputs_;
  std::string body_;
  int names_ = 0;
  std::vector<std::map<std::string, std::string>> scopes_{1};  ///< From operations to names.
};

}  // namespace kpack
