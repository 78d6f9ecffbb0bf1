"""What a spreadsheet shows for a date, a time, a percentage, a fraction or an amount with a unit."""

import datetime
import re
from decimal import ROUND_HALF_UP, Decimal
from fractions import Fraction

_MONTHS = "January February March April May June July August September October November December"
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_TOKEN = re.compile(
    r'"[^"]*"|\[[^\]]*\]|[\\_*].|AM/PM|y+|m+|d+|h+|s+(?:\.0+)?|[#0?][#0?,]*(?:\.[#0?]*)?|.', re.IGNORECASE
)
# ISO dates read the same as stored, and the look of Excel's default date depends on the computer.
_LEFT_AS_STORED = re.compile(r"yyyy\\?-mm\\?-dd|mm-dd-yy$|m/d/yy h:mm$|.*general|.*e[+-]0|@", re.IGNORECASE)


def displayed(value: object, number_format: str) -> str | None:
    """None where the stored value says the same, or more exactly, or the format is not understood."""
    if isinstance(value, bool) or _LEFT_AS_STORED.match(number_format):
        return None
    sections = number_format.split(";")
    if isinstance(value, datetime.datetime | datetime.time | datetime.timedelta):
        return _moment(value, _TOKEN.findall(sections[0]))
    if not isinstance(value, int | float):
        return None
    if fraction := re.fullmatch(r"(#\\? )?\?+/(\?+)", sections[0]):
        return _fraction(value, bool(fraction[1]), len(fraction[2]))
    return _amount(value, _TOKEN.findall(sections[0]))


def _literal(token: str) -> str:
    if token[0] == "[":  # a currency, as in [$€-407]; else a colour or a language
        return token[2:-1].partition("-")[0] if token[1] == "$" else ""
    return "" if token[0] in "_*" else token.strip('"').removeprefix("\\")


def _amount(value: float, tokens: list[str]) -> str | None:
    places = [index for index, token in enumerate(tokens) if token[0] in "#0?"]
    if len(places) != 1:
        return None
    pattern = tokens[places[0]]
    before, after = ("".join(map(_literal, part)) for part in (tokens[: places[0]], tokens[places[0] + 1 :]))
    whole, _, decimals = pattern.partition(".")
    if not (before + after).strip() or whole.endswith(",") or after.startswith(","):  # a last comma scales
        return None
    number = abs(Decimal(repr(value))).scaleb(2 * tokens.count("%") + len(decimals))
    number = number.to_integral_value(ROUND_HALF_UP).scaleb(-len(decimals))
    digits, _, rest = f"{number:{',' * (',' in whole)}.{len(decimals)}f}".partition(".")
    rest = rest.rstrip("0").ljust(decimals.count("0"), "0")
    text = before + digits.zfill(whole.count("0")) + ("." + rest if rest else "") + after
    return ("-" if value < 0 else "") + text.strip()


def _fraction(value: float, is_mixed: bool, digits: int) -> str:
    nearest = abs(Fraction(value).limit_denominator(10**digits - 1))
    whole, rest = divmod(nearest, 1) if is_mixed else (0, nearest)
    return ("-" if value < 0 else "") + (" ".join(str(part) for part in (whole, rest) if part) or "0")


def _moment(value: datetime.datetime | datetime.time | datetime.timedelta, tokens: list[str]) -> str | None:
    start = datetime.datetime(1899, 12, 30)
    if isinstance(value, datetime.timedelta):
        value = start + value
    elif isinstance(value, datetime.time):
        value = datetime.datetime.combine(start, value)
    codes = [token.lower() for token in tokens]
    if any("s." in code or code in ("[m]", "[mm]", "[s]", "[ss]", "[$-f800]", "[$-f400]") for code in codes):
        return None
    month, day = _MONTHS.split()[value.month - 1], _DAYS.split()[value.weekday()]
    words = {"mmm": month[:3], "mmmm": month, "mmmmm": month[0], "ddd": day[:3], "dddd": day}
    words |= {"yy": f"{value:%y}", "yyyy": str(value.year), "am/pm": "AM" if value.hour < 12 else "PM"}
    elapsed = (value - start) // datetime.timedelta(hours=1)
    hour = (value.hour % 12 or 12) if "am/pm" in codes else value.hour
    numbers = {"d": value.day, "h": hour, "[h]": elapsed, "s": value.second, "m": value.month}
    numbers |= {"dd": value.day, "hh": hour, "[hh]": elapsed, "ss": value.second, "mm": value.month}
    fields = [index for index, code in enumerate(codes) if code in words or code in numbers]
    parts = list(map(_literal, tokens))
    for place, index in enumerate(fields):
        code = codes[index]
        # m is the month, except after hours or before seconds.
        after_hours = place > 0 and "h" in codes[fields[place - 1]]
        before_seconds = place + 1 < len(fields) and codes[fields[place + 1]] in ("s", "ss")
        number = value.minute if code[0] == "m" and (after_hours or before_seconds) else numbers.get(code)
        parts[index] = words.get(code) or str(number).zfill(len(code.strip("[]")))
    return "".join(parts).strip()
