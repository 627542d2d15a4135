// Describes an op, and lets the runtime find it among those that were compiled.
#include <kpack/single_op.hpp>

#include "print.h"

using namespace kpack::runtime;

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  SingleOp op({Pack(argv[1])});
  op.set_op_type("ReduceSumD")
      .set_input_descs({{KPACK_FLOAT32, {2, 3}}})
      .set_output_descs({{KPACK_FLOAT32, {2}}})
      .set_attribute("axes", {.integers = {1}})
      .set_stream(std::make_shared<Stream>())
      .set_inputs({Buffer::of<float>({1, 2, 3, 4, 5, 6})})
      .run();
  print(op.output_data(0), op.output_size(0));
}
