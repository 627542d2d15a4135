// Written against the first C++ API. It must always build and run as it is, so never edit it.
#include <kpack/ed25519.h>

#include <cstdio>
#include <kpack/kernel_mod.hpp>
#include <kpack/single_op.hpp>

using namespace kpack::runtime;

namespace {

class Scale : public Kernel {
  void execute() override {
    const auto gain = static_cast<float>(attributes().at("gain").reals.at(0));
    for (int64_t i = 0; i < inputs()[0].info.shape[0]; ++i)
      static_cast<float*>(outputs()[0].data)[i] = gain * static_cast<float*>(inputs()[0].data)[i];
  }
};

void print(const Buffer& buffer, size_t bytes) {
  for (size_t i = 0; i < bytes / sizeof(float); ++i)
    std::printf(i > 0 ? " %g" : "%g", static_cast<const float*>(buffer.data)[i]);
  std::printf("\n");
}

void run(const Pack& pack) {
  const Buffer x = Buffer::of<float>({1, 2, 3, 4, 5, 6});
  const KernelMod add(pack, "add");
  const Buffer sum = host_device()->allocate(add.output_sizes()[0]);
  Stream first;
  Stream second;
  add.launch({x, x}, {}, {sum}, first);
  second.wait(first.record());
  second.synchronize();
  print(sum, sum.size);

  SingleOp op({pack});
  op.set_op_type("ReduceSumD")
      .set_input_descs({{.dtype = KPACK_FLOAT32, .shape = {2, 3}}})
      .set_output_descs({{.dtype = KPACK_FLOAT32, .shape = {2}}})
      .set_attribute("axes", {.integers = {1}})
      .set_inputs({x})
      .run();
  print(op.output_data(0), op.output_size(0));

  KernelRegistry kernels;
  kernels.add<Scale>("Delay", {KPACK_FLOAT32});
  Session session(pack, "delay", host_device(), kernels);
  const std::vector<Buffer> outputs = session.allocate_outputs();
  session.bind({&x, 1}, outputs);
  session.run();
  print(outputs[0], session.output(0).bytes);
}

}  // namespace

/// Takes a pack, and its public key on standard input.
int main(int argc, char** argv) {
  uint8_t key[KPACK_PUBLIC_KEY_BYTES];
  if (argc != 2 || std::fread(key, sizeof key, 1, stdin) != 1) return 2;
  try {
    run(Pack(argv[1], kpack_trust_key(key)));
  } catch (const Error& error) {
    std::printf("%s\n", error.what());
    return 1;
  }
}
