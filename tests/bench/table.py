"""Markdown tables, printed a row at a time."""

import statistics


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*titles):
    print()
    row(*titles)
    row("---", *["--:"] * (len(titles) - 1))


def geometric_means(rows):
    """Of each column, without the cells that are None."""
    columns = [[cell for cell in column if cell] for column in zip(*rows, strict=True)]
    return [statistics.geometric_mean(column) if column else None for column in columns]


def ratios(values):
    return [f"{value:.2f}x" if value else "fails" for value in values]
