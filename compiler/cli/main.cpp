#include "compiler/cli/program.h"

int main(int argc, char** argv) { return kpack::cli::run_program(argc, argv); }
