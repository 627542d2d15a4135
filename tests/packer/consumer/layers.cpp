// Lists the entries of an embedded pack through the C++ API.
#include <iostream>
#include <kpack/pack.hpp>

#include "layers_pack.h"

int main() {
  const kpack::runtime::Pack pack(layers_pack, sizeof layers_pack);
  pack.verify();
  for (const std::string& entry : pack.entries()) std::cout << entry << '\n';
}
