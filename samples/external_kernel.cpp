// Implements the op "Delay", which was compiled with --external Delay, and runs it twice.
#include <kpack/session.hpp>

#include "print.h"

using namespace kpack::runtime;

/// Adds an echo of its last input.
class Delay : public Kernel {
 public:
  void prepare() override { gain_ = static_cast<float>(attributes().at("gain").reals.at(0)); }

  void resize() override { last_.assign(inputs()[0].info.bytes / sizeof(float), 0); }

  void execute() override {
    const auto* x = static_cast<const float*>(inputs()[0].data);
    auto* y = static_cast<float*>(outputs()[0].data);
    for (size_t i = 0; i < last_.size(); ++i) {
      y[i] = x[i] + gain_ * last_[i];
      last_[i] = x[i];
    }
  }

 private:
  float gain_ = 0;
  std::vector<float> last_;
};

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  KernelRegistry kernels;
  kernels.add<Delay>("Delay", {KPACK_FLOAT32});
  Session session(Pack(argv[1]), "delay", host_device(), kernels);
  const std::vector<Buffer> inputs = {Buffer::of<float>({2, 4, 6, 8})};
  const std::vector<Buffer> outputs = session.allocate_outputs();
  session.bind(inputs, outputs);
  for (int i = 0; i < 2; ++i) {
    session.run();
    print(outputs[0], session.output(0).bytes);
  }
}
