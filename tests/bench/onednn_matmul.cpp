// Times oneDNN's float32 matmul on weights packed beforehand.
//
//   onednn_matmul M N K SECONDS A.bin B.bin C.bin
//
// Reads A and B, writes C, and prints the median time of one product in microseconds.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <dnnl.hpp>
#include <fstream>
#include <string>

int main(int argc, char** argv) {
  if (argc != 8) return 2;
  using dnnl::memory;
  const memory::dim m = std::stol(argv[1]);
  const memory::dim n = std::stol(argv[2]);
  const memory::dim k = std::stol(argv[3]);
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);
  const auto matrix = [&](memory::dim rows, memory::dim columns, const char* path) {
    memory result({{rows, columns}, memory::data_type::f32, memory::format_tag::ab}, engine);
    std::ifstream(path, std::ios::binary)
        .read(static_cast<char*>(result.get_data_handle()), rows * columns * 4);
    return result;
  };
  const memory a = matrix(m, k, argv[5]);
  memory b = matrix(k, n, argv[6]);
  const memory c = matrix(m, n, "");

  const dnnl::matmul::primitive_desc plan(engine, a.get_desc(),
                                          {{k, n}, memory::data_type::f32, memory::format_tag::any},
                                          c.get_desc());
  memory packed(plan.weights_desc(), engine);
  dnnl::reorder(b, packed).execute(stream, b, packed);
  const dnnl::matmul product(plan);
  const dnnl_exec_arg_t arguments[] = {
      {DNNL_ARG_SRC, a.get()}, {DNNL_ARG_WEIGHTS, packed.get()}, {DNNL_ARG_DST, c.get()}};

  const auto time = [&](int count) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < count; ++i)
      dnnl_primitive_execute(product.get(), stream.get(), 3, arguments);
    stream.wait();
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
               .count() /
           count;
  };
  time(1);
  const int batch = static_cast<int>(std::clamp(50 / time(1), 1.0, 1000.0));
  std::vector<double> samples;
  for (double left = std::stod(argv[4]) * 1e6; samples.size() < 5 || left > 0;
       left -= samples.back() * batch)
    samples.push_back(time(batch));
  std::ranges::sort(samples);
  std::ofstream(argv[7], std::ios::binary)
      .write(static_cast<const char*>(c.get_data_handle()), m * n * 4);
  std::printf("%f\n", samples[samples.size() / 2]);
}
