#pragma once

#include "compiler/driver/request.h"
#include "kpack/session.hpp"

namespace kpack::test {

/// Memory that ends at a page which faults, and starts out as garbage.
class Fenced {
 public:
  explicit Fenced(size_t bytes);
  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  std::shared_ptr<void> mapping_;
  std::byte* data_;
  size_t size_;
};

/// The targets whose code runs here. Where the widest does not, its tiles and masks are still
/// tested, compiled for the instructions that this machine has.
std::vector<Target> runnable_targets();

struct CompileOptions : PassOptions {
  std::vector<Target> targets = {find_target("native").value()};
};

PackWriter pack_of(const std::vector<Entry>& entries, const CompileOptions& options);

/// A pack compiled into memory.
class LoadedPack {
 public:
  explicit LoadedPack(const Model& model, const CompileOptions& options = {});
  explicit LoadedPack(const Entry& entry, const CompileOptions& options = {});
  explicit LoadedPack(PackWriter writer, const char* entry = nullptr);

  const Fenced& bytes() const { return bytes_; }
  size_t size() const { return size_; }
  const runtime::Pack& pack() const { return pack_.value(); }
  kpack_module* module() const { return pack().module(); }
  const kpack_variant& variant() const { return variant_; }

 private:
  size_t size_ = 0;
  Fenced bytes_{0};
  std::optional<runtime::Pack> pack_;
  kpack_variant variant_ = {};
};

/// A context with every buffer bound, each fenced and of just the stated size.
class BoundRun {
 public:
  BoundRun(const kpack_variant& variant, const std::vector<Array>& inputs);

  kpack_context* context() const { return context_; }
  std::vector<Array> run(const kpack_executor* executor = nullptr) const;
  std::vector<Array> outputs() const;

 private:
  kpack_context* context_ = nullptr;
  std::vector<Fenced> outputs_;
  std::vector<Fenced> others_;
};

TensorSpec spec_of(std::string name, DType dtype, const std::vector<int64_t>& shape);
Node onnx_node(std::string type, std::vector<std::string> inputs, std::string output,
               std::map<std::string, Attribute> attributes = {});
std::vector<double> values_of(const Array& array);
std::string text_of(const kpack_error& error);

/// y = cumsum(softmax(x @ w)), with x of [rows, 3]. It has several kernels, and needs an arena.
Model classifier(const DimSpec& rows);

}  // namespace kpack::test
