// Stand-ins for the parts of LLVM that a static link leaves out. lld registers every back end and
// plug-in that LLVM was built with, and so would bring them all in. meson.build lists the names.
#include <cstdlib>

extern "C" {

void kpack_register_nothing() {}

/// Plug-ins serve link-time optimisation, and kpack gives lld no bitcode.
void kpack_no_plugin() { std::abort(); }
}
