"""The units that tables use, and how one converts to another."""

TIME_OF_DAY = "time of day"
"""Hours since midnight."""

LARGE_NUMBERS = "units"
"""Plain numbers among which `m` is a million, rather than a metre or a minute."""

MULTIPLIERS = {
    **dict.fromkeys(("k", "thousand", "tsd"), 1e3),
    **dict.fromkeys(("lakh", "lakhs"), 1e5),
    **dict.fromkeys(("m", "mn", "mio", "mln", "million", "millions"), 1e6),
    **dict.fromkeys(("crore", "crores"), 1e7),
    **dict.fromkeys(("b", "bn", "billion", "billions"), 1e9),
}

_CURRENCY_SPELLINGS = (
    "$ usd us$ dollar|€ eur euro|£ gbp|¥ jpy yen 円|₹ inr rs rupee|kr sek nok dkk|chf fr sfr"
    "|pln zł zl|czk kč|huf|brl r$|cad c$ ca$|aud a$ au$|nzd nz$|hkd hk$|sgd s$|mxn mx$|zar|krw ₩"
    "|cny rmb yuan 元|rub ₽|try ₺ tl|idr rp|myr rm|php ₱|thb ฿|ils ₪|ngn ₦|kes ksh|aed|sar|vnd ₫"
)
_DAY = 86_400.0
# For each dimension, the spellings of each unit and its size.
_SIZES: dict[str, dict[str, float]] = {
    "mass": {
        "ug μg mcg": 1e-9,
        "mg milligram": 1e-6,
        "g gr gram gramme": 1e-3,
        "kg kilo kilogram": 1.0,
        "t tonne": 1e3,
        "oz ounce": 0.028349523125,
        "lb pound": 0.45359237,
        "st stone": 6.35029318,
    },
    "length": {
        "mm millimeter millimetre": 1e-3,
        "cm centimeter centimetre": 1e-2,
        "m meter metre": 1.0,
        "km kilometer kilometre": 1e3,
        "in inch inches \" '' \u201d": 0.0254,
        "ft foot feet ' \u2019": 0.3048,
        "yd yard": 0.9144,
        "mi mile": 1609.344,
    },
    "time": {
        "ns": 1e-9,
        "us μs": 1e-6,
        "ms msec millisecond": 1e-3,
        "s sec second": 1.0,
        "min minute": 60.0,
        "h hr hour": 3600.0,
        "d day": _DAY,
        "wk w week": 7 * _DAY,
        "mo mth mon month": 365.25 / 12 * _DAY,
        "yr y yo year": 365.25 * _DAY,
    },
    "volume": {"ml cc": 1e-3, "cl": 1e-2, "dl": 0.1, "l liter litre": 1.0},
    "area": {"m² sqm": 1.0, "ft² sqft": 0.09290304, "ha hectare": 1e4, "acre": 4046.8564224},
    "speed": {"km/h kph kmh": 1.0, "mph": 1.609344, "m/s": 3.6},
    "energy": {"wh": 1.0, "kwh": 1e3, "mwh": 1e6, "kj": 1 / 3.6, "kcal": 4.184 / 3.6},
    "data": {"byte": 1.0, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12}
    | {"kib": 2.0**10, "mib": 2.0**20, "gib": 2.0**30, "tib": 2.0**40},
    "temperature": {"°c c celsius degc": 1.0, "°f f fahrenheit degf": 5 / 9},
}
_FREEZING = {"°f": 32.0}

_UNITS = {
    spellings.split()[0]: (dimension, size)
    for dimension, sizes in _SIZES.items()
    for spellings, size in sizes.items()
} | {TIME_OF_DAY: ("time", 3600.0)}
CURRENCIES = frozenset(spellings.split()[0] for spellings in _CURRENCY_SPELLINGS.split("|"))
_NAMES = {
    spelling: spellings.split()[0]
    for group in (*_SIZES.values(), _CURRENCY_SPELLINGS.split("|"))
    for spellings in group
    for spelling in spellings.split()
}


def unit_name(text: str) -> str:
    """One name for `lb`, `lbs.` and `pounds`. An unknown unit loses only its plural."""
    text = text.removesuffix(" old").replace(".", "").replace(" ", "")
    singular = text.removesuffix("s") if len(text) > 2 else text
    return _NAMES.get(text) or _NAMES.get(singular, singular)


def is_listed(unit: str) -> bool:
    return unit in _UNITS or unit in CURRENCIES


def conversion(unit: str, target: str, known: bool = False) -> tuple[float, float] | None:
    """The factor and offset from `unit` to `target`, if any. With `known`, both must be listed."""
    if not known and unit in ("", target):
        return 1.0, 0.0
    if not known and unit == "%" and not target:
        return 0.01, 0.0
    if not known and unit == "st" and target not in _UNITS:  # As in 1st.
        return 1.0, 0.0
    if not known and unit in ("m", "mm") and target in (LARGE_NUMBERS, *CURRENCIES):
        return 1e6, 0.0
    if target not in _UNITS:
        return None
    dimension, size = _UNITS[target]
    if unit == "m" and dimension == "time":
        unit = "mo" if target in ("yr", "mo") else "min"
    if unit not in _UNITS or _UNITS[unit][0] != dimension:
        return None
    factor = _UNITS[unit][1] / size
    return factor, _FREEZING.get(target, 0.0) - factor * _FREEZING.get(unit, 0.0)
