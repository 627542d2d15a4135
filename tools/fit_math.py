"""Fits the polynomials of the inline math functions: writes compiler/codegen/polynomials.h.

Each one interpolates its function at Chebyshev nodes, in 60-digit arithmetic, with the least
degree that meets its tolerance. Run it with mpmath installed, then format the header.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mpmath as mp

mp.mp.dps = 60
HEADER = Path(__file__).parent.parent / "compiler/codegen/polynomials.h"


@dataclass
class Fit:
    name: str
    meaning: str
    function: Callable[[Any], Any]
    low: float
    high: float
    slack: float  # The error allowed, in units of the type's precision.
    centred: bool = False
    high_float32: float | None = None


def of_square(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda z: function(mp.sqrt(z))


FITS = [
    Fit("exp", "(exp(r) - 1 - r) / r^2", lambda r: (mp.expm1(r) - r) / r**2, -0.35, 0.351, 2),
    Fit(
        "log",
        "(2 atanh(s) - 2s) / s^3, of s^2",
        of_square(lambda s: (2 * mp.atanh(s) - 2 * s) / s**3),
        1e-20,
        0.0295,
        16,
    ),
    Fit("erf_near", "erf(x) / x, of x^2", of_square(lambda x: mp.erf(x) / x), 1e-20, 1, 1),
    Fit("erf_far", "log(erfc(x))", lambda x: mp.log(mp.erfc(x)), 1, 6, 8, True, 4),
    Fit(
        "sin",
        "(sin(r) - r) / r^3, of r^2",
        of_square(lambda r: (mp.sin(r) - r) / r**3),
        1e-20,
        0.62,
        1,
    ),
    Fit(
        "cos",
        "(cos(r) - 1) / r^2, of r^2",
        of_square(lambda r: (mp.cos(r) - 1) / r**2),
        1e-20,
        0.62,
        1,
    ),
    Fit(
        "atan",
        "(atan(x) - x) / x^3, of x^2",
        of_square(lambda x: (mp.atan(x) - x) / x**3),
        1e-20,
        1,
        1,
    ),
]


def fit(item: Fit, high: float, precision: float) -> str:
    centre = (item.low + high) / 2 if item.centred else 0
    for terms in range(2, 40):
        coefficients, error = mp.chebyfit(
            lambda t: item.function(t + centre),
            [item.low - centre, high - centre],
            terms,
            error=True,
        )
        if error <= item.slack * precision:
            listed = ", ".join(repr(float(c)) for c in coefficients)
            return f"{{{centre}, {{{listed}}}}}"
    raise ValueError(f"{item.name} does not converge")


def main() -> None:
    lines = [
        "// Written by tools/fit_math.py.",
        "#pragma once\n",
        "#include <initializer_list>\n",
        "namespace kpack::polynomials {\n",
        "/// In powers of (x - centre), highest first.",
        "struct Polynomial { double centre; std::initializer_list<double> coefficients; };\n",
        "struct Fit { Polynomial float32; Polynomial float64; };\n",
    ]
    for item in FITS:
        single = fit(item, item.high_float32 or item.high, 2.0**-24)
        double = fit(item, item.high, 2.0**-53)
        lines += [
            f"/// {item.meaning}",
            f"inline constexpr Fit {item.name} = {{{single}, {double}}};\n",
        ]
    HEADER.write_text("\n".join([*lines, "}  // namespace kpack::polynomials\n"]))


if __name__ == "__main__":
    main()
