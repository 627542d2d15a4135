"""The `kpack` command, and where the package keeps its files."""

import os
import sys

FOLDER = os.path.dirname(os.path.abspath(__file__))
PROGRAM = os.path.join(FOLDER, "kpack")


def main() -> None:
    """Replaces this process with the program."""
    # The loader looks for the program's library beside it, and without /proc needs telling where.
    os.execve(PROGRAM, [PROGRAM, *sys.argv[1:]], {**os.environ, "LD_ORIGIN_PATH": FOLDER})


def config() -> None:
    """The `kpack-config` command, which tells a build system where the runtime is."""
    import argparse

    parser = argparse.ArgumentParser(description="Prints a folder of the installed kpack package.")
    choices = parser.add_mutually_exclusive_group(required=True)
    for flag, folder, text in [
        ("--prefix", FOLDER, "for CMAKE_PREFIX_PATH; it holds include, lib and share"),
        ("--pkgconfigdir", os.path.join(FOLDER, "lib", "pkgconfig"), "for PKG_CONFIG_PATH"),
    ]:
        choices.add_argument(flag, dest="folder", action="store_const", const=folder, help=text)
    print(parser.parse_args().folder)


if __name__ == "__main__":
    main()
