"""Spans of time, in words."""

_UNITS = (("days", 86400), ("h", 3600), ("min", 60))


def in_words(seconds: float) -> str:
    unit, size = next(((unit, size) for unit, size in _UNITS if seconds >= 2 * size), ("s", 1))
    return f"{max(seconds / size, 1):,.0f} {unit}"


def about(seconds: float) -> str:
    return f"about {in_words(seconds)}"
