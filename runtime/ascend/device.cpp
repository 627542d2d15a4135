#include "runtime/ascend/device.h"

#include <algorithm>

namespace kpack::runtime {

AscendDevice::AscendDevice(AscendOptions options)
    : options_(std::move(options)), acl_(std::make_unique<const Acl>(options_.library)) {
  acl_->set_device(options_.device);
  try {
    acl_->get_context(&context_);
    soc_ = acl_->soc_name();
  } catch (const Error&) {
    acl_->reset_device.unchecked(options_.device);
    throw;
  }
}

AscendDevice::~AscendDevice() {
  try_to_enter();
  for (const auto& [digest, binary] : binaries_) {
    if (binary.handle != nullptr) acl_->unload_binary.unchecked(binary.handle);
  }
  acl_->reset_device.unchecked(options_.device);
}

const Acl& AscendDevice::enter() const {
  acl_->set_context(context_);
  return *acl_;
}

void AscendDevice::try_to_enter() const { acl_->set_context.unchecked(context_); }

std::shared_ptr<void> AscendDevice::own(Acl::Handle handle,
                                        const Acl::Function<Acl::Handle>& destroy) {
  return {handle, [device = shared_from_this(), &destroy](Acl::Handle ended) {
            device->try_to_enter();
            destroy.unchecked(ended);
          }};
}

Buffer AscendDevice::allocate(size_t bytes) {
  void* data = nullptr;
  enter().allocate(&data, std::max<size_t>(bytes, 1), Acl::huge_pages_first);
  return {data, bytes, own(data, acl_->release)};
}

void AscendDevice::upload(const Buffer& to, const void* from, size_t bytes) {
  if (bytes > 0) enter().copy(to.data, to.size, from, bytes, Acl::host_to_device);
}

void AscendDevice::download(void* to, const Buffer& from, size_t bytes) {
  if (bytes > from.size) throw Error(KPACK_BUFFER_TOO_SMALL, "a copy is longer than its buffer");
  if (bytes > 0) enter().copy(to, bytes, from.data, bytes, Acl::device_to_host);
}

Acl::Handle AscendDevice::function(const uint8_t* pack, const core::Table& tbe,
                                   const std::string& name) {
  using core::TbeField;
  const std::scoped_lock lock(mutex_);
  Binary& binary = binaries_[tbe.string(TbeField::sha256)];
  if (binary.handle == nullptr) {
    const core::Segment& segment = core::segments_of(pack)[tbe.get<uint32_t>(TbeField::segment)];
    binary.bytes.assign(pack + segment.offset, pack + segment.offset + segment.size);
    binary.handle = enter().load_binary(binary.bytes.data(), binary.bytes.size(),
                                        tbe.get<uint32_t>(TbeField::magic));
  }
  Acl::Handle found = binary.functions[name];
  if (found == nullptr) enter().get_function(binary.handle, name.c_str(), &found);
  return binary.functions[name] = found;
}

std::shared_ptr<Device> ascend_device(AscendOptions options) {
  return std::make_shared<AscendDevice>(std::move(options));
}

}  // namespace kpack::runtime
