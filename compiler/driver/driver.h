// The compiler as a library. It prints nothing and writes no output, and any number of threads may
// call it at once, whatever stack they have. Bad input throws an Error.
#pragma once

#include "compiler/driver/request.h"

namespace kpack {

template <typename Product>
struct Compiled {
  Product product;
  std::vector<Target> targets;
  FileLog files_read;
};

Compiled<PackWriter> compile(const Request& request);

/// What `compile` would make, as text.
Compiled<std::string> list(const Request& request, const Listing& listing);

}  // namespace kpack
