#include "runtime/cpp/find_op.h"

namespace kpack::runtime {

OpHandle::OpHandle(const std::vector<Pack>& packs, const OpDesc& op, std::shared_ptr<Device> device,
                   const KernelRegistry& kernels)
    : is_host_(device->soc().empty()) {
  auto [pack, entry] = find_op(packs, op, device->soc());
  session_ = std::make_shared<Session>(std::move(pack), entry, std::move(device), kernels);
  std::vector<Shape> shapes;
  for (const TensorDesc& input : op.inputs) {
    if (input.dtype && !input.value) shapes.push_back(input.shape);
  }
  session_->resize(shapes);
}

void OpHandle::launch(std::span<const Buffer> inputs, std::span<const Buffer> outputs,
                      Stream& stream) const {
  if (stream.device() != session_->device() && !(is_host_ && stream.device()->soc().empty())) {
    throw Error(KPACK_INVALID_ARGUMENT, "the stream is another device's");
  }
  if (is_host_ && stream.mode() == Stream::Mode::immediate) {
    session_->bind(inputs, outputs, Session::Hold::borrowed);
    session_->run();
    return;
  }
  stream.enqueue([session = session_, inputs = std::vector(inputs.begin(), inputs.end()),
                  outputs = std::vector(outputs.begin(), outputs.end())](Queue& queue) {
    session->bind(inputs, outputs, Session::Hold::borrowed);
    session->run(queue);
  });
}

SingleOp& SingleOp::set_op_type(std::string type) {
  op_.type = std::move(type);
  handle_.reset();
  return *this;
}

SingleOp& SingleOp::set_input_descs(std::vector<TensorDesc> descs) {
  op_.inputs = std::move(descs);
  handle_.reset();
  return *this;
}

SingleOp& SingleOp::set_output_descs(std::vector<TensorDesc> descs) {
  op_.outputs = std::move(descs);
  handle_.reset();
  return *this;
}

SingleOp& SingleOp::set_attribute(const std::string& name, Attribute value) {
  op_.attributes[name] = std::move(value);
  handle_.reset();
  return *this;
}

SingleOp& SingleOp::set_stream(std::shared_ptr<Stream> stream) {
  if (!stream) throw Error(KPACK_INVALID_ARGUMENT, "the stream is null");
  stream_ = std::move(stream);
  handle_.reset();
  return *this;
}

SingleOp& SingleOp::set_inputs(std::vector<Buffer> buffers) {
  inputs_ = std::move(buffers);
  return *this;
}

SingleOp& SingleOp::create_handle() {
  handle_.emplace(packs_, op_, stream_->device(), kernels_);
  return *this;
}

void SingleOp::run() {
  ran_.reset();
  const OpHandle handle = handle_ ? *handle_ : OpHandle(packs_, op_, stream_->device(), kernels_);
  outputs_ = handle.session().allocate_outputs();
  handle.launch(inputs_, outputs_, *stream_);
  ran_ = handle;
  ran_on_ = stream_;
}

TensorInfo SingleOp::output(size_t index) const {
  if (!ran_) throw Error(KPACK_INVALID_ARGUMENT, "the op has not run");
  ran_on_->synchronize();
  return ran_->session().output(index);
}

const Buffer& SingleOp::output_data(size_t index) const {
  output(index);
  // Values may have made the output larger than the buffer that it was given.
  if (const Buffer used = ran_->session().output_buffer(index); used.size > outputs_[index].size)
    outputs_[index] = used;
  return outputs_[index];
}

size_t SingleOp::output_size(size_t index) const { return output(index).bytes; }

Shape SingleOp::output_shape(size_t index) const { return output(index).shape; }

}  // namespace kpack::runtime
