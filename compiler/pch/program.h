// The precompiled header of the subcommands.
#include "compiler/cli/commands.h"
#include "compiler/pch/libraries.h"
