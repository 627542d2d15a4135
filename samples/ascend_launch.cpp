// Launches a dynamic TBE kernel of one float32 input, with its tiling from a callback.
//
//   ascend_launch PACK [ACL_LIBRARY]
#include <cstring>
#include <kpack/ascend.hpp>
#include <kpack/kernel_mod.hpp>
#include <numeric>

#include "print.h"

using namespace kpack::runtime;

/// What the tiling means is between a kernel and its author. Here it is one factor.
static Tiling tile(const KernelInfo& kernel, const Attributes&) {
  const float factor = 2;
  Tiling tiling{.key = 1, .block_dim = 4, .workspace_sizes = {kernel.inputs[0].bytes}};
  tiling.data.resize(sizeof factor);
  std::memcpy(tiling.data.data(), &factor, sizeof factor);
  return tiling;
}

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  const std::shared_ptr<Device> device =
      ascend_device({.library = argc > 2 ? argv[2] : "", .tiling = tile});
  const KernelMod kernel(Pack(argv[1]), "", 0, device->soc());
  const Shape& shape = kernel.info().inputs[0].shape;
  std::vector<float> values(
      std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies<>()));
  std::iota(values.begin(), values.end(), 0);
  const Buffer host = Buffer::of(values);

  const Buffer x = device->allocate(kernel.input_sizes()[0]);
  const Buffer y = device->allocate(kernel.output_sizes()[0]);
  device->upload(x, host.data, host.size);
  Stream stream(device);
  kernel.launch({x}, {device->allocate(kernel.workspace_sizes()[0])}, {y}, stream);
  stream.synchronize();
  device->download(host.data, y, host.size);
  print(host, host.size);
}
