"""Patterns for the header words and units that utilities and loggers use.

Unless they concern units, the patterns match the output of `normalize_header`.
"""

import re
import unicodedata
from functools import lru_cache

from loadlens.models.readings import StreamKind

# Headers are matched without case, so mW and mWh would be confused with MW and MWh.
HEADER_UNITS = ("W", "kW", "MW", "Wh", "kWh", "MWh")
ELECTRIC_UNITS = {unit.lower(): unit for unit in HEADER_UNITS} | {
    "watt": "W",
    "watts": "W",
    "k w": "kW",
    "k wh": "kWh",
    "k_wh": "kWh",
    "kw h": "kWh",
    "kwhs": "kWh",
    "kwatts": "kW",
    "wattage": "W",
    "kilowatt": "kW",
    "kilowatts": "kW",
    "watt-hours": "Wh",
    "kilowatt-hours": "kWh",
}
ELECTRIC_UNIT_PATTERN = re.compile(
    r"(?:(?:[\s_]in)?[\s_]|\bin |(?<![a-z/]))(?<!per )"
    r"((?:kilo)?watt-hours|(?:kilo)?watts?|wattage|k[ _]wh|[km]?wh|kw|m?w(?=\W*$))"
    r"(?![a-z]|/m)|(kwh)$",
    re.IGNORECASE,
)
OTHER_UNIT_PATTERN = re.compile(
    r"(°|º|deg ?)?[cf]|k|%( ?rh)?|k?v|m?a|hz|[hk]?pa|m?bar|psi|ppm|lu?x|k?va|k?varh?|[kmg]j|"
    r"m[3³](/[hs])?|l(/(s|min|h))?|m/s|km/h|mph|w/m[2²]|cfm|gpm|gal|ccf|therms?|(k|mm)?btu(/h)?|"
    r"tons?|kg|mm|[$€£]|eur|usd|gbp",
    re.IGNORECASE,
)
TEMPERATURE_SCALE_PATTERN = re.compile("(celsius|fahrenheit)$", re.IGNORECASE)
BRACKETS_PATTERN = re.compile(r"\s*[(\[]\s*(?:in )?([^()\[\]]*?)\s*[)\]]")


def _compile_word_pattern(alternatives: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{alternatives})\b")


def _compile_exact_pattern(alternatives: str) -> re.Pattern[str]:
    return re.compile(rf"^(?:{alternatives})$")


TIME = _compile_word_pattern(
    r"\w*time\w*|\w*date\w*|ts|t$|dt|day|unix|epoch|utc|start|end|from|to|period\w*|interval|"
    r"last changed|zeit\w*|\w*zeit|datum|von|bis|beginn|ende|tijd\w*|van|tot|fecha|hora|data|ora|"
    r"heure|jour|dato|tid|fra|til|hour|he|stunde|uur|\w*aika|giorno|czas"
)
END = _compile_word_pattern(
    r"end(ing|time|date)?|to|until|stop|he|bis|ende|tot|eind\w*|fin|fine|till?|loppu\w*|horodate"
)
# Timestamps that are not the time of the reading.
METADATA_TIME = _compile_word_pattern(r"revis\w+|created|modified|exported|inserted|billing")
START = _compile_word_pattern(r"start\w*|begin\w*|from|von|van|debut|fra")
PERIOD_NUMBER = _compile_exact_pattern(
    r"(hour|hr|he|hora|ora|stunde|uur|heure)( (ending|beginning|of day))?|"
    r"((settlement|trading) )?(period|periodo)( (number|no))?|interval (number|no)"
)
DATE_PARTS = {
    "year": _compile_exact_pattern("year|yyyy|jahr|jaar|annee"),
    "month": _compile_exact_pattern("month|monat|maand|mois"),
    "day": _compile_exact_pattern("day|tag|dag|jour"),
    "minute": _compile_exact_pattern("minute|min"),
}
SITE = (  # in order of priority
    _compile_exact_pattern(r"(home|house|household|dwelling|site)( ?(id|name|no|number))?"),
    _compile_exact_pattern(
        r"(customer|consumer|client|building|bldg)( ?(id|name|no|number))?|lclid|dataid"
    ),
    _compile_exact_pattern(
        r"nmi|mpan|mprn|esi ?id|icp|cups|ean( code)?|pod|prm|meter( ?(id|no|number))?|id"
    ),
)
VARIABLE = _compile_exact_pattern(
    r"entity id|statistic id|variable|field|(sensor|point|object|tag)( id| name)?|metric|channel"
)
READING_TYPE = _compile_exact_pattern(
    r"((read|reading|usage|data) )?type|register|direction|energy flow direction|con gen|"
    r"consumption category|consumption surplusgeneration|malena[vm]n|rate type description"
)
READING_METADATA = _compile_word_pattern("status|flags?|quality|reliability|reference|events?")
DESCRIPTIVE = _compile_word_pattern(r"(name|description|type)$")  # more readable than an id
UNIT = _compile_exact_pattern(r"units?|uom|unit of measure(ment)?|einheit|eenheid|unite")
VALUE = _compile_exact_pattern(
    r"(read |meter |object |present )?(value|state|reading|quantity|volume?|amount|"
    r"(mess)?wert|waarde|valeur|valor|valore|mængde|maara|varde)?"
)
TOTALS_ROW = r"(?i)^\s*(grand |sub-?)?(totals?|totaal|totale|sum|summe|gesamt|average|mean)\b"

OUTDOOR_TEMPERATURE = _compile_word_pattern(
    r"^(outdoor|outside|temp|temperature)( (c|f|celsius|fahrenheit))?$|t out|"
    r"(outdoor|outside)( air)? temp\w*|aussentemperatur|buitentemperatuur"
)
NOT_ENERGY = _compile_word_pattern(
    r"costs?|price|kosten|preis|volts?|voltage|amps?|frequency|factor|reactive|apparent|k?varh?|"
    r"k?va|temp|temperat\w+|humidity|pressure|gas(?! (boiler|heater|hob))|co2|quality|flags?|"
    r"issues|interpolated|coverage|notes?|remarks?|comments?|duration|unnamed|id|serial|soc|rssi|"
    r"current( l\d)?$|status$|peak demand|react|aprt|fund|(min|max) (\w+ )?power|credit|"
    r"^(is|has|num) \w+|[hc]dd|degree\w*|area|occupan\w+|bedrooms|latitude|longitude|"
    r"account|(device|meter) number|irradiance|dew ?point|(dry|wet) ?bulb|wind ?speed|set ?point|"
    r"^((year|month|week|weekday|day|hour|min|max|of|is|index|number|standing|charges?|unit|rate|"
    r"estimated|actual|tariff?|[va]) ?)+$"
)
# Excluded even if the unit is kW or kWh.
NOT_A_LOAD = _compile_word_pattern(
    r"costs?|price|(?<!\d )min|max|peak demand|reactive|gas|yesterday|forecast|remaining|capacity"
)
POWER = _compile_word_pattern(r"power|demand|leistung|vermogen|puissance|potencia")
ENERGY = _compile_word_pattern(r"energy|energie|energia")
QUANTITY = _compile_word_pattern(rf"{POWER.pattern}|{ENERGY.pattern}|active|avg|electric\w*|sensor")
REGISTER = _compile_word_pattern(
    r"cumulative|register|counter|zahlerstand|meterstand|today|daily total"
)
PHASE_OR_TARIFF = _compile_word_pattern(
    r"(l|p|phase ?|fase ?)[1-4abc]|(t|tarie?ff? ?|rate ?)(\d+|[abc])|rate \w+|[12] 8 [1-4]|"
    r"(second )?tarie?ff?|ht|nt|hp|hc|(o(ff|n) ?|mid ?)?peak|shoulder|economy|"
    r"day|night|dag|tag|nacht|low|high|normaa?l|dal|piek|laag|hoog"
)
# Names in which a lone 1 to 3 or A to C is a phase or a tariff, and not another home.
NUMBERED_COMPONENT = _compile_word_pattern(
    r"^(?!.*\b(home|house|flat|apartment|unit|site)\b).*"
    r"\b(mains|energy|electricity|(im|ex)port|delivered|returned)"
)
CONTROLLED_LOAD = _compile_word_pattern(r"controlled( ?load)?|cl\d?|dedicated circuit")
DISCHARGE = _compile_word_pattern(r"discharg\w+|entlad\w+|out(put|flow)?|from batter\w+")
PART_OF_LOAD = _compile_word_pattern(
    r"appliance ?\d+|sub ?meter\w*|device|circuit|plug|always on|self ?consum\w+|autoconsum\w+|"
    r"(direkt|eigen)verbrauch"
)

FLOW_PATTERNS = {  # the first match wins
    "export": _compile_word_pattern(
        r"export\w*|feed ?in|returned|received|surplus\w*|to grid|\w*einspeisung|teruglevering|"
        r"injection|injectie|2 8 \d|outflow|ret|teruggeleverd|vertid\w+|excedent\w+|immessa|"
        r"^\d\d produksjon"
    ),
    "solar": _compile_word_pattern(
        r"solar|pv|generat(ion|ed)|produc(tion|ed)|\w*erzeugung|opwek\w*|gg"
    ),
    "battery": _compile_word_pattern(r"battery|batterie\w*"),
    "import": _compile_word_pattern(
        r"import\w*|grid|delivered|bezug|netzbezug|levering|afname|1 8 \d|inflow|offtake|purchased|"
        r"prelevement|prelevata"
    ),
}
FLOW_ALIASES = ("pv", "generation", "grid export", "feed in")  # recognized in tidy files too
LOAD = _compile_word_pattern(
    r"consum\w+|(general)?usage|use|load|\w*verbrauch|verbruik|consommation|forbru[kg]|kulutus"
)
NET = _compile_word_pattern("net")
TOTAL = _compile_word_pattern(r"total|totaal|gesamt\w*|aggregate|agg")
WHOLE_HOME = _compile_word_pattern(rf"mains?|whole (house|home)|{TOTAL.pattern}")
MAINS = (  # in order of priority
    _compile_word_pattern(r"mains|aggregate|agg|whole (house|home)|gc|general supply"),
    _compile_word_pattern("main"),
    LOAD,
    _compile_word_pattern(r"net|total|house|home|meter|electricity|zahlerstand|meterstand"),
)
GROSS_LOAD = _compile_exact_pattern(
    rf"(total )?(({LOAD.pattern}|home|house(hold)?|site|gross) ?)+(total)?"
)
# In a tidy file, these are not custom categories.
MAINS_DUPLICATE = re.compile(
    rf"^(net|total)$|{GROSS_LOAD.pattern}|{CONTROLLED_LOAD.pattern}|^mains "
)

# (header pattern, unit, kind) of published data sets whose headers have no unit.
DATASET_COLUMNS: tuple[tuple[re.Pattern[str], str, StreamKind], ...] = (
    (re.compile(r"DE_KN_\w+", re.IGNORECASE), "kWh", "register"),  # Open Power System Data
    (re.compile(r"P_agg", re.IGNORECASE), "W", "power"),  # Plegma
    (re.compile(r".*ProfileReadValue"), "kWh", "interval"),  # AGL
)
REFIT_HEADERS = {"unix", "aggregate", "appliance1"}  # in watts


@lru_cache(maxsize=4096)
def normalize_header(header: str) -> str:
    """Return `header` as lower-case words without accents or punctuation."""
    decomposed = unicodedata.normalize("NFKD", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", header))
    unaccented = "".join(letter for letter in decomposed if not unicodedata.combining(letter))
    return " ".join(re.findall(r"[^\W_]+", unaccented.casefold()))


def is_site_header(header: str) -> bool:
    """Return whether `header` denotes a site identifier."""
    return any(pattern.search(normalize_header(header)) for pattern in SITE)


def is_generic_header(header: str) -> bool:
    """Return whether `header`, such as `Value (°F)`, does not name what it measures."""
    return bool(VALUE.search(normalize_header(split_unit(header)[0])))


def parse_unit(text: str) -> str | None:
    """Return the unit if `text` is only a unit, such as `[KWH]`, and otherwise None."""
    stripped = text.strip(" ()[]")
    return ELECTRIC_UNITS.get(stripped.lower()) or (
        stripped if OTHER_UNIT_PATTERN.fullmatch(stripped) else None
    )


def split_bracketed_unit(header: str) -> tuple[str, str | None]:
    """Split a header such as `Air (°C)` into name and unit. Other brackets stay in the name."""
    for match in BRACKETS_PATTERN.finditer(header):
        is_phase = match[1] in ("A", "C") and ELECTRIC_UNIT_PATTERN.search(header)
        if not is_phase and (unit := parse_unit(match[1])):
            return (header[: match.start()] + header[match.end() :]).strip(), unit
    return header, None


@lru_cache(maxsize=4096)
def split_unit(header: str) -> tuple[str, str | None]:
    """Like `split_bracketed_unit`, but also split `Usage_kWh`, `kW` and `Import in Wh`."""
    name, unit = split_bracketed_unit(header)
    if not unit and (scale := TEMPERATURE_SCALE_PATTERN.search(header)):
        return header, f"°{scale[0][0].upper()}"
    match = ELECTRIC_UNIT_PATTERN.search(header)
    if unit or not match:
        return name, unit
    name = header[: match.start()] + header[match.end() :]
    if NOT_ENERGY.search(normalize_header(name)) and not match[0].lower().endswith("wh"):
        return header, None  # in Temp_W, W means west
    return name.strip(" _-/,"), ELECTRIC_UNITS[(match[1] or match[2]).lower()]
