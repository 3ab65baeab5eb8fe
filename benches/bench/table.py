"""Results as a Markdown table, which also reads well in a terminal."""

from bench.result import Result, rounded

HEADINGS = ["Row", "stoker", "Peer", "Ratio", "Target", "Met"]
LEGEND = "A ratio above 1 is in stoker's favour. A target is the least ratio that meets it."


def render(results: list[Result]) -> str:
    rows = [HEADINGS, *map(cells, results)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]
    return "\n".join([*lines, "", LEGEND])


def cells(result: Result) -> list[str]:
    return [
        result.row,
        result.stoker if isinstance(result.stoker, str) else result.unit.show(result.stoker),
        peer(result),
        "" if result.ratio is None else rounded(result.ratio),
        "" if result.target is None else rounded(result.target),
        verdict(result),
    ]


def peer(result: Result) -> str:
    if result.peer_name is None:
        return ""
    figure = "absent" if result.peer is None else result.unit.show(result.peer)
    return f"{result.peer_name}: {figure}"


def verdict(result: Result) -> str:
    if result.target is None:
        return ""
    if result.ratio is None:
        return "unknown"
    return "yes" if result.ratio >= result.target else "NO"
