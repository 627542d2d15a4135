#pragma once

#include <optional>

#include "kpack/session.hpp"

namespace kpack::runtime {

struct TensorDesc {
  /// Absent for an optional input that is left out.
  std::optional<kpack_dtype> dtype;
  Shape shape = {};
  std::string format = "ND";
  /// The bytes of an input that was compiled as a constant. It then takes no buffer.
  std::optional<std::vector<uint8_t>> value = std::nullopt;

  bool operator==(const TensorDesc&) const = default;
};

struct OpDesc {
  std::string type;
  std::vector<TensorDesc> inputs = {};
  std::vector<TensorDesc> outputs = {};
  Attributes attributes = {};
};

/// A compiled op, found once. Copies share it; one thread at a time may use them.
class OpHandle {
 public:
  /// Finds the op in the packs: an exact match if there is one, else the first whose ranges fit.
  /// If none does, the Error names the nearest candidate and the field that differs.
  OpHandle(const std::vector<Pack>& packs, const OpDesc& op,
           std::shared_ptr<Device> device = host_device(), const KernelRegistry& kernels = {});

  /// On an immediate host stream this allocates nothing, and throws a failure at once. On any other
  /// it shares the buffers until they are done with. Use one stream at a time: there is one arena.
  void launch(std::span<const Buffer> inputs, std::span<const Buffer> outputs,
              Stream& stream) const;

  const Session& session() const { return *session_; }

 private:
  std::shared_ptr<Session> session_;
  bool is_host_;
};

/// Describes an op, runs it, and holds its outputs.
class SingleOp {
 public:
  explicit SingleOp(std::vector<Pack> packs, KernelRegistry kernels = {})
      : packs_(std::move(packs)), kernels_(std::move(kernels)) {}

  // Changing the description, or the stream, drops the handle.
  SingleOp& set_op_type(std::string type);
  SingleOp& set_input_descs(std::vector<TensorDesc> descs);
  SingleOp& set_output_descs(std::vector<TensorDesc> descs);
  SingleOp& set_attribute(const std::string& name, Attribute value);
  /// An immediate stream on the host until this is called.
  SingleOp& set_stream(std::shared_ptr<Stream> stream);

  /// One for each input that is neither absent nor a constant, on the stream's device.
  SingleOp& set_inputs(std::vector<Buffer> buffers);

  const std::string& op_type() const { return op_.type; }
  const std::vector<TensorDesc>& input_descs() const { return op_.inputs; }
  const std::vector<TensorDesc>& output_descs() const { return op_.outputs; }
  const Attributes& attributes() const { return op_.attributes; }
  const std::shared_ptr<Stream>& stream() const { return stream_; }
  const std::vector<Buffer>& inputs() const { return inputs_; }

  /// Finds the op now, instead of on each `run`.
  SingleOp& create_handle();

  /// Allocates new outputs, and queues the op.
  void run();

  /// These wait for the stream, and throw if it failed. The data is on its device.
  const Buffer& output_data(size_t index) const;
  size_t output_size(size_t index) const;
  Shape output_shape(size_t index) const;

 private:
  TensorInfo output(size_t index) const;

  std::vector<Pack> packs_;
  KernelRegistry kernels_;
  OpDesc op_;
  std::shared_ptr<Stream> stream_ =
      std::make_shared<Stream>(host_device(), Stream::Mode::immediate);
  std::vector<Buffer> inputs_;
  std::optional<OpHandle> handle_;

  // Of the last run.
  std::optional<OpHandle> ran_;
  std::shared_ptr<Stream> ran_on_;
  mutable std::vector<Buffer> outputs_;
};

}  // namespace kpack::runtime
