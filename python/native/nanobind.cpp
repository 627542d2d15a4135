// nanobind's library, whose sources lie in its Python package, outside this tree.
#include <nb_combined.cpp>  // NOLINT(bugprone-suspicious-include)
