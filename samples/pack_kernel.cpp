// Builds a pack from an object file and its size lists, with the packer's library.
//
//   pack_kernel reverse_rows.o OUT.kpack
#include "packer/prebuilt_kernel.h"

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  kpack::PrebuiltKernel kernel;
  kernel.binary = kpack::read_file(argv[1]);
  kernel.symbol = "reverse_rows";
  kernel.block_dim = 2;
  kpack::PackWriter pack;
  kpack::add_kernel_entry(pack, "reverse", {"x86-64"}, kernel, {32}, {32});
  kpack::write_file(argv[2], pack.finish());
}
