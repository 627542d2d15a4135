// Asks for sizes before and after the input shapes are known.
#include <cstdio>
#include <kpack/shapes.hpp>

using namespace kpack::runtime;

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  ShapeInferenceEngine shapes(Pack(argv[1]), "row_sums");
  std::printf("at most %zu bytes\n", shapes.output(0, KPACK_BOUND).bytes);
  shapes.resize({{5, 3}});
  std::printf("%zu bytes in, %zu out\n", shapes.kernel(0).inputs[0].bytes, shapes.output(0).bytes);
}
