#include "compiler/codegen/ai_core/mlir_function.h"

#include <fmt/format.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/SHA256.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "packer/ascend/bishengir.h"

namespace kpack {
namespace {

/// Enough that no two kernels share a name, even in packs that are linked later.
constexpr size_t digest_letters = 16;

std::string shape_text(const std::vector<int64_t>& sizes, const std::string& element) {
  return fmt::format("{}{}{}", fmt::join(sizes, "x"), sizes.empty() ? "" : "x", element);
}

}  // namespace

std::string element_type(DType dtype) {
  return fmt::format("{}{}", is_float(dtype) ? 'f' : 'i', bits_of(dtype));
}

std::string tensor_type(const std::vector<int64_t>& sizes, const std::string& element) {
  return "tensor<" + shape_text(sizes, element) + '>';
}

std::string MlirFunction::fresh_name() { return fmt::format("%{}", names_++); }

void MlirFunction::line(const std::string& text) {
  body_ += std::string(2 * scopes_.size(), ' ') + text + '\n';
}

std::string MlirFunction::value(const std::string& operation) {
  std::string name = fresh_name();
  line(name + " = " + operation);
  return name;
}

std::string MlirFunction::pure(const std::string& operation) {
  for (const auto& scope : scopes_) {
    if (const auto known = scope.find(operation); known != scope.end()) return known->second;
  }
  return scopes_.back()[operation] = value(operation);
}

void MlirFunction::region(const std::string& head, const std::function<void()>& body) {
  line(head + " {");
  scopes_.emplace_back();
  body();
  scopes_.pop_back();
  line("}");
}

std::string MlirFunction::integer(int64_t number, std::string_view type) {
  return pure(fmt::format("arith.constant {} : {}", number, type));
}

std::string MlirFunction::real(double number) {
  const auto single = static_cast<float>(number);
  return pure(std::isfinite(single)
                  ? fmt::format("arith.constant {:.8e} : f32", single)
                  : fmt::format("arith.constant 0x{:08X} : f32", std::bit_cast<uint32_t>(single)));
}

std::string MlirFunction::empty(const std::string& type) {
  return value("tensor.empty() : " + type);
}

std::string MlirFunction::filled(const std::string& scalar, const std::string& type) {
  return value(
      fmt::format("linalg.fill ins({0} : f32) outs({1} : {2}) -> {2}", scalar, empty(type), type));
}

std::string MlirFunction::loop_head(const std::string& counter, int64_t count) {
  const std::string first = integer(0, "index");
  const std::string last = integer(count, "index");
  return fmt::format("scf.for {} = {} to {} step {}", counter, first, last, integer(1, "index"));
}

void MlirFunction::loop(int64_t count, const std::function<void(const std::string&)>& body) {
  const std::string counter = fresh_name();
  region(loop_head(counter, count),
         [&] { body(pure(fmt::format("arith.index_cast {} : index to i64", counter))); });
}

std::string MlirFunction::fold(
    int64_t count, const Value& initial,
    const std::function<std::string(const std::string&, const std::string&)>& body) {
  if (count == 1) return body(integer(0), initial.name);
  const std::string counter = fresh_name();
  const std::string carried = fresh_name();
  const std::string head = loop_head(counter, count);
  std::string result = fresh_name();
  region(fmt::format("{} = {} iter_args({} = {}) -> ({})", result, head, carried, initial.name,
                     initial.type),
         [&] {
           const std::string trip =
               pure(fmt::format("arith.index_cast {} : index to i64", counter));
           line(fmt::format("scf.yield {} : {}", body(trip, carried), initial.type));
         });
  return result;
}

MlirFunction::Value MlirFunction::view(const std::string& argument, DType dtype,
                                       const Window& window) {
  const std::string element = element_type(dtype);
  const std::string strides = fmt::format("[{}]", fmt::join(window.strides, ", "));
  const std::string type =
      fmt::format("memref<{}, strided<{}, offset: ?>>", shape_text(window.sizes, element), strides);
  const std::string offset =
      pure(fmt::format("arith.index_cast {} : i64 to index", window.position));
  return {
      pure(fmt::format("memref.reinterpret_cast {} to offset: [{}], sizes: [{}], strides: {} "
                       ": memref<?x{}> to {}",
                       argument, offset, fmt::join(window.sizes, ", "), strides, element, type)),
      type};
}

MlirFunction::Value MlirFunction::view(const Tensor& input, const Window& window) {
  const auto number = std::ranges::find(inputs_, input) - inputs_.begin();
  if (number == std::ssize(inputs_)) inputs_.push_back(input);
  return view(fmt::format("%in{}", number), input.dtype(), window);
}

MlirFunction::Value MlirFunction::buffer(const std::vector<int64_t>& sizes,
                                         const std::string& element) {
  const std::string type = "memref<" + shape_text(sizes, element) + '>';
  return {value("memref.alloc() : " + type), type};
}

void MlirFunction::copy(const Value& from, const Value& to) {
  line(fmt::format("memref.copy {}, {} : {} to {}", from.name, to.name, from.type, to.type));
}

std::string MlirFunction::contents(const Value& buffer) {
  return value(
      fmt::format("bufferization.to_tensor {} restrict writable : {}", buffer.name, buffer.type));
}

std::string MlirFunction::transposed(const std::string& matrix, int64_t rows, int64_t columns,
                                     const std::string& element) {
  const std::string type = tensor_type({columns, rows}, element);
  return value(fmt::format("linalg.transpose ins({} : {}) outs({} : {}) permutation = [1, 0]",
                           matrix, tensor_type({rows, columns}, element), empty(type), type));
}

std::string MlirFunction::converted(const std::string& tile, const std::vector<int64_t>& sizes,
                                    const std::string& from, const std::string& to) {
  const std::string type = tensor_type(sizes, to);
  return value(
      fmt::format("hfusion.cast {{round_mode = #hfusion.round_mode<rint>}} ins({0} : {1}) outs({2} "
                  ": {3}) -> {3}",
                  tile, tensor_type(sizes, from), empty(type), type));
}

void MlirFunction::store(const std::string& tile, const Window& window) {
  const Value to = view("%out", result_, window);
  line(fmt::format("bufferization.materialize_in_destination {} in writable {} : ({}, {}) -> ()",
                   tile, to.name, tensor_type(window.sizes, element_type(result_)), to.type));
}

AiCoreKernel MlirFunction::finish(std::string_view core, int64_t block_dim,
                                  const std::string& soc) const {
  std::string parameters = "%lock: memref<?xi8>, %workspace: memref<?xi8>";
  for (size_t i = 0; i < inputs_.size(); ++i)
    parameters += fmt::format(", %in{}: memref<?x{}>", i, element_type(inputs_[i].dtype()));
  const std::string text = fmt::format(
      "({}, %out: memref<?x{}>, {}: i32, %blocks_y: i32, %blocks_z: i32, {}: i32, %block_y: i32, "
      "%block_z: i32) attributes {{SyncBlockLockArgIdx = 0 : i64, WorkspaceArgIdx = 1 : i64, {}, "
      "mix_mode = \"{}\"}} {{\n{}  return\n}}\n",
      parameters, element_type(result_), block_count, block_index, entry_mark,
      core == "cube" ? "mix" : "aiv", body_);
  const std::string digest =
      llvm::toHex(llvm::SHA256::hash(llvm::arrayRefFromStringRef(soc + text)), true);

  AiCoreKernel kernel{inputs_, {}};
  kernel.code.kind = schema::KernelKind::tbe;
  kernel.code.tbe.function = fmt::format("{}_{}", core, digest.substr(0, digest_letters));
  kernel.code.source = "func.func @" + kernel.code.tbe.function + text;
  kernel.code.block_dim = static_cast<uint32_t>(block_dim);
  return kernel;
}

}  // namespace kpack
