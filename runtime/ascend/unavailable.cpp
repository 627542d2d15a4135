// The vendor's ACL library exists only for Linux.
#include "kpack/ascend.hpp"

namespace kpack::runtime {

// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is every platform's.
std::shared_ptr<Device> ascend_device(AscendOptions) {
  throw Error(KPACK_DEVICE_ERROR, "an Ascend device needs Linux");
}

}  // namespace kpack::runtime
