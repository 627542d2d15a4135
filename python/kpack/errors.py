"""What kpack raises. The extension modules find these classes by name."""


class Error(Exception):
    """A model, a pack or a run has a fault, which the message names."""


class ArgumentError(Error, ValueError):
    """An argument is wrong: a flag's value, or an input's name, dtype or shape."""


class TargetError(Error):
    """The pack has no code that this processor can run."""
