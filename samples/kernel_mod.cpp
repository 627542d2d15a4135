// Launches one kernel on two streams, joined by an event: (x + x) + x.
#include <kpack/kernel_mod.hpp>

#include "print.h"

using namespace kpack::runtime;

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const KernelMod add(Pack(argv[1]), "add");
  const Buffer x = Buffer::of<float>({1, 2, 3, 4});
  const Buffer twice = host_device()->allocate(add.output_sizes()[0]);
  const Buffer thrice = host_device()->allocate(add.output_sizes()[0]);

  Stream first;
  Stream second;
  add.launch({x, x}, {}, {twice}, first);
  second.wait(first.record());
  add.launch({twice, x}, {}, {thrice}, second);
  second.synchronize();
  print(thrice, thrice.size);
}
