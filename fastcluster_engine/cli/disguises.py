"""Ids, codes, dates and years that are stored as plain numbers.

Each pattern matches a name as lower-case words with spaces between them.
"""

import re

import numpy as np

_WORDS_IN_ID = (
    r"(.* )?(\w*(paid|valid|humid|acid|lipid|fluid|solid|liquid|rapid|hybrid|grid|covid|resid|rigid"
    r"|caid|maid|laid|said|squid|amid|orchid|aphid|morbid|turbid|gravid|rancid|ploid)"
    r"|\w*(?<!ge)(?<!phot)(?<!vide)(?<!rep)(?<!inf)(?<!prom)(?<=\w)oid"
    r"|(fin|financial|state|foreign|federal|food)?aid|(max|min|open|high|low|last|best|avg)?bid"
    r"|n?kid|mid|lid|did|arid|avid|vivid|timid|lucid|tepid|skid|raid|braid|david|madrid)"
)
"""Words that only happen to end in "id"."""
_DATE = re.compile(
    r"(.* )?(\w*(?<!up)(?<!candi)(?<!vali)(?<!man)(?<!to )dates?|date\w+|timestamp|datum|fecha|dob"
    r"|dt|birthday|day|created|updated|modified)\d*( .*)?|.*ed (at|on)"
)
_TIME = re.compile(r".*time.*|(.* )?(ts|epoch|unix|utc|when|start|end|at|on|since|seen)( .*)?")
"""These may also be durations, which can be as large as a spreadsheet's dates."""
_YEAR = re.compile(r"(?!.*(per ?y(ea)?r|yearly)).*(year|yr).*|(.* )?(yob|fy|season|jahr|año|année)")

_SERIAL_DAYS = 10_000, 73_051
"""1927 to 2100, in a spreadsheet's count of days."""
_UNIX_SECONDS = 3e8, 4.1e9
"""1979 to 2099."""
_YEARS = 1500, 2100
_LEAST_FITTING_SHARE = 0.9
"""The share of values that must fit. The rest may be slips, or placeholders such as 9999."""


def ends_in_id(words: str) -> bool:
    """Whether the name is like `geonameid`, and unlike `prepaid`."""
    return words.endswith("id") and not re.fullmatch(_WORDS_IN_ID, words)


def is_code(words: str) -> bool:
    """Whether the name is like `admin1code`, and unlike `lines of code`."""
    return words.endswith("code") and not re.search(r"(of ?|lines ?|en|de)code$", words)


def may_be_time(words: str) -> bool:
    return any(pattern.fullmatch(words) for pattern in (_DATE, _TIME, _YEAR))


def is_date(words: str, values: np.ndarray) -> bool:
    """Whether these are yyyymmdd, Unix times from seconds to nanoseconds, or serial days."""
    if not ((dated := _DATE.fullmatch(words)) or _TIME.fullmatch(words)):
        return False
    values = values[values != 0]
    day, month, year = values % 100, values // 100 % 100, values // 10_000
    forms = [
        _within(day, (1, 31)) & _within(month, (1, 12)) & _within(year, _YEARS) & (day % 1 == 0),
        *(_within(values / 1000**power, _UNIX_SECONDS) for power in range(4)),
        _within(values, _SERIAL_DAYS) & bool(dated) & (not re.search(r"\b(per|\d+) day", words)),
    ]
    return any(map(_mostly, forms))


def is_year(words: str, values: np.ndarray) -> bool:
    values = values[values != 0]
    return bool(_YEAR.fullmatch(words)) and _mostly(_within(values, _YEARS) & (values % 1 == 0))


def _within(values: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    return (limits[0] <= values) & (values <= limits[1])


def _mostly(fits: np.ndarray) -> bool:
    return bool(fits.any() and fits.mean() >= _LEAST_FITTING_SHARE)
