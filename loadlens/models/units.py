"""Conversion factors for the units of meters and of file columns."""

KWH_PER_UNIT = {
    "mWh": 1e-6,
    "Wh": 1e-3,
    "kWh": 1.0,
    "MWh": 1e3,
    "Wmin": 1 / 60_000,
    "Ws": 1 / 3.6e6,
    "J": 1 / 3.6e6,
    "kJ": 1 / 3600,
    "MJ": 1 / 3.6,
}
KW_PER_UNIT = {"mW": 1e-6, "W": 1e-3, "kW": 1.0, "MW": 1e3}
UNITS_BY_KIND = {"register": KWH_PER_UNIT, "interval": KWH_PER_UNIT, "power": KW_PER_UNIT}
# The factor from any energy unit to kWh, or from any power unit to kW.
TO_KILO = KWH_PER_UNIT | KW_PER_UNIT

# celsius = scale * value + offset
TO_CELSIUS = {
    "C": (1.0, 0.0),
    "°C": (1.0, 0.0),
    "F": (5 / 9, -160 / 9),
    "°F": (5 / 9, -160 / 9),
    "K": (1.0, -273.15),
}
