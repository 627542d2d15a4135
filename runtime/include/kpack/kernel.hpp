#pragma once

#include <functional>

#include "kpack/types.hpp"

namespace kpack::runtime {

/// An operand of a `Kernel`, in host memory. `data` is set only during `execute`.
struct Tensor {
  TensorInfo info;
  void* data = nullptr;
};

/// The base of an op that the application implements. A session makes one object for each use of
/// the op. Throwing from a hook fails the run with that exception.
class Kernel {
 public:
  virtual ~Kernel() = default;

  /// Once, when the session is made. Attributes are known, and shapes if they are static.
  virtual void prepare() {}
  /// Before the first run at new shapes.
  virtual void resize() {}
  virtual void execute() = 0;

  const std::vector<Tensor>& inputs() const { return inputs_; }
  const std::vector<Tensor>& outputs() const { return outputs_; }
  void set_inputs(std::vector<Tensor> tensors) { inputs_ = std::move(tensors); }
  void set_outputs(std::vector<Tensor> tensors) { outputs_ = std::move(tensors); }
  void set_input(size_t index, Tensor tensor) { inputs_.at(index) = std::move(tensor); }
  void set_output(size_t index, Tensor tensor) { outputs_.at(index) = std::move(tensor); }

  /// The node's name, and its op's.
  const std::string& name() const { return name_; }
  const std::string& type() const { return type_; }
  const Attributes& attributes() const { return attributes_; }
  /// Of the session that runs it.
  const kpack_context* context() const { return context_; }

 private:
  friend class ExternalKernels;
  std::string name_;
  std::string type_;
  Attributes attributes_;
  const kpack_context* context_ = nullptr;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
};

class KernelRegistry {
 public:
  using Factory = std::function<std::unique_ptr<Kernel>()>;

  /// `dtypes` are those of the op's inputs.
  void add(const std::string& op, const std::vector<kpack_dtype>& dtypes, Factory factory) {
    factories_[{op, dtypes}] = std::move(factory);
  }

  template <typename Implementation>
  void add(const std::string& op, const std::vector<kpack_dtype>& dtypes) {
    add(op, dtypes, [] { return std::make_unique<Implementation>(); });
  }

 private:
  friend class ExternalKernels;
  std::map<std::pair<std::string, std::vector<kpack_dtype>>, Factory> factories_;
};

}  // namespace kpack::runtime
