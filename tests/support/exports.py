"""Synthetic files in the layouts of real exports. Each holds the same two days of load."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from tests.support.tables import make_loads

START = datetime(2024, 1, 15)
HOURLY_KWH = make_loads(48)
SOLAR_KWH = [max(0, 3 - 0.7 * abs(hour % 24 - 12)) for hour in range(48)]


class Interval(NamedTuple):
    """The bounds of one row and its energy flows in kWh."""

    start: datetime
    end: datetime
    kwh: float
    solar: float
    imported: float
    exported: float
    register: float

    @property
    def last(self):
        return self.end - timedelta(seconds=1)

    @property
    def day(self):
        return self.kwh if 7 <= self.start.hour < 22 else 0

    @property
    def night(self):
        return self.kwh - self.day


class Export(NamedTuple):
    """`row` is a format string of an Interval `r`, or a function that returns its lines."""

    header: str
    minutes: int
    row: object
    options: dict = {}  # noqa: RUF012
    utc_offset_h: int = 0  # of the file's times, if it states one

    def build_text(self):
        rows = iter_intervals(self.minutes)
        lines = (self.row(r) if callable(self.row) else self.row.format(r=r) for r in rows)
        return "\n".join([self.header, *lines]) + "\n"


def iter_intervals(minutes):
    step, register = timedelta(minutes=minutes), 5000.0
    for index in range(48 * 60 // minutes):
        hour, start = index * minutes // 60, START + index * step
        kwh, solar = HOURLY_KWH[hour] * minutes / 60, SOLAR_KWH[hour] * minutes / 60
        register += kwh
        imported, exported = max(kwh - solar, 0), max(solar - kwh, 0)
        yield Interval(start, start + step, kwh, solar, imported, exported, register)


def format_comma(value):
    return f"{value:.5f}".replace(".", ",")


def format_eiep13_records(r):
    times = f"{r.start:%d/%m/%Y %H:%M}:01,{r.end:%d/%m/%Y %H:%M:%S}"
    lines = [
        f"DET,,0000012345AB123,000,,2091,{direction},{register},24,{times},RD,{kwh},"
        for direction, register, kwh in (("X", "UN", 0.75 * r.kwh), ("X", "CN", 0.25 * r.kwh))
    ]
    if r.end.time() == START.time():
        day = f"{r.start:%d/%m/%Y}"
        lines.append(f"DET,,0000012345AB123,000,,2091,X,UN,24,{day} 00:00:00,{day} 23:59:59,RD,9,")
    return "\n".join(lines)


OPOWER_TITLE = 'Name,A\nAddress,"1 W MAIN ST, TOWN"\nAccount Number,1\nService,2\n\n'
OPOWER_ROW = "Electric usage,{r.start:%Y-%m-%d,%H:%M},{r.last:%H:%M},"
EXPORTS = {
    "agl": Export(
        "AccountNumber,NMI,DeviceNumber,DeviceType,RegisterCode,RateTypeDescription,StartDate,"
        "EndDate,ProfileReadValue,RegisterReadValue,QualityFlag",
        30,
        lambda r: "\n".join(
            f"708,3120,EDA1,COMMS4D,1#{code},{name},{r.start:%d/%m/%Y %I:%M:%S %p},"
            f"{r.last:%d/%m/%Y %I:%M:%S %p},{share * r.kwh},0,A"
            for code, name, share in (("E1", "Generalusage", 0.8), ("E2", "Controlledload", 0.2))
        ),
    ),
    "ameren": Export(
        "Start Interval Date/Time,Meter Id,Usage,Units,Interval,Usage,Units,Interval",
        15,
        lambda r: (
            f"{r.start:%m/%d/%Y %H:%M},7,"
            + ("-,-,-" if r.start.minute else f"{4 * r.kwh},kwh,60min")
            + f",{r.kwh},kwh,15min"
        ),
    ),
    "bc hydro": Export(
        "Account Holder,Account Number,Meter Number,Interval Start Date/Time,Time of Day Period,"
        "Inflow (kWh),Outflow (kWh),Net Consumption (kWh),Demand (kW),Power Factor (%)",
        60,
        "A,'001,'123,{r.start:%Y-%m-%d %H:%M},N/A,{r.kwh},0,{r.kwh},N/A,N/A",
    ),
    "con edison": Export(
        OPOWER_TITLE + "TYPE,DATE,START TIME,END TIME,USAGE,UNITS,NOTES",
        15,
        OPOWER_ROW + "{r.kwh},kWh,",
    ),
    "datadis": Export(
        "CUPS;Fecha;Hora;Consumo_kWh;Metodo_obtencion",
        60,
        lambda r: f"ES0031;{r.start:%d/%m/%Y};{r.start.hour + 1};{format_comma(r.kwh)};R",
    ),
    "dsmr-reader": Export(
        "Hour Start,Electricity 1 (Dutch Users: Low Tariff),Electricity 2 (Dutch Users: Normal "
        "Tariff),Electricity 1 Returned (Dutch Users: Low Tariff),Gas",
        60,
        "{r.start:%Y-%m-%dT%H:%M:%S}+01:00,{r.night},{r.day},0,0.1",
        {"unit": "kWh"},
        1,
    ),
    "eiep13a": Export(
        "HDR,ICPCONS,1.1,ABCD,ABCD,CUST,20/01/2024,,192,15/01/2024,17/01/2024",
        30,
        format_eiep13_records,
    ),
    "elhub": Export(
        "Fra;Til;Målenavn;Volum;Enhet;Kvalitet;Registreringstidspunkt",
        60,
        lambda r: "\n".join(
            f"{r.start:%FT%T}+01:00;{r.end:%FT%T}+01:00;KWH 60 {name};{format_comma(kwh)};kWh;Målt;"
            f"{r.start + timedelta(days=1):%F}T06:20:22+01:00"
            for name, kwh in (("Forbruk", r.kwh), ("Produksjon", 0))
        ),
        utc_offset_h=1,
    ),
    "elhub, wide": Export(
        "Fra,Til,KWH 60 Forbruk,Kvalitet",
        60,
        lambda r: f'{r.start:%d.%m.%Y %H:%M},{r.end:%d.%m.%Y %H:%M},"{format_comma(r.kwh)}",Avlest',
    ),
    "eloverblik": Export(
        "Målepunkt id;Fra dato;Til dato;Mængde;Måleenhed;Kvalitet;Type;",
        60,
        lambda r: (
            f"571313100000000001;{r.start:%F %H.%M};{r.end:%F %H.%M};{format_comma(r.kwh)};KWH;"
            "Målt;Tidsserier;"
        ),
    ),
    "emporia": Export(
        "Time Bucket (America/Chicago),Main panel-Mains_A (kWhs),Main panel-Mains_B (kWhs),"
        "Main panel-Mains_C (kWhs),Main panel-Other-Pump (kWhs),Main panel-Clothes Dryer (kWhs)",
        60,
        lambda r: f"{r.start:%m/%d/%Y %T},{0.4 * r.kwh},{0.6 * r.kwh},No CT,0.01,{0.1 * r.kwh}",
        utc_offset_h=-6,
    ),
    "enedis": Export(
        "Identifiant PRM;Date de debut;Unite\n1;15/01/2024;W\nHorodate;Valeur",
        60,
        lambda r: f"{r.end:%FT%T}+01:00;{1000 * r.kwh:.0f}",
        utc_offset_h=1,
    ),
    "enphase": Export(
        "Date/Time,Energy Produced (Wh),Energy Consumed (Wh),Exported to Grid (Wh),"
        "Imported from Grid (Wh)",
        15,
        lambda r: ",".join(
            [f"{r.start:%m/%d/%Y %H:%M}"]
            + [f"{1000 * kwh:.2f}" for kwh in (r.solar, r.kwh, r.exported, r.imported)]
        ),
    ),
    "enphase with a battery": Export(
        "Date/Time,Energy Produced (kWh),Imported from Grid (kWh),Exported to Grid (kWh),"
        "Stored in batteries (kWh),Discharged from batteries (kWh)",
        60,
        lambda r: (
            f"{r.start},{r.solar},{r.imported / 2},{r.exported / 2},"
            f"{r.exported / 2},{r.imported / 2}"
        ),
    ),
    "fingrid": Export(
        "Mittauspisteen tunnus;Tuotteen tyyppi;Resoluutio;Yksikkötyyppi;Alkuaika;Määrä;Laatu",
        60,
        lambda r: (
            f"643007570000000001;8716867000030;PT1H;kWh;{r.start:%FT%T}Z;{format_comma(r.kwh)};OK"
        ),
    ),
    "fluvius": Export(
        "From (date);From (time);Until (date);Until (time);EAN code;Register;Volume;Unit",
        15,
        lambda r: "\n".join(
            f'{r.start:%d/%m/%Y;%T};{r.end:%d/%m/%Y;%T};="5414";'
            f"{name} {'Day' if r.day else 'Night'};{volume};kWh"
            for name, volume in (
                ("Offtake", format_comma(r.kwh)),
                ("Injection", "" if r.day else 0),
            )
        ),
    ),
    "genesis": Export(
        "ICP,Date,Interval Number,kWh,ReadingType",
        30,
        lambda r: (
            f"0001AB,{r.start:%d/%m/%Y},{2 * r.start.hour + r.start.minute // 30 + 1},{r.kwh},"
            + "AE"[r.start.hour == 5]
        ),
    ),
    "n3rgy": Export("timestamp (UTC),energyConsumption (kWh)", 30, "{r.end:%F %H:%M},{r.kwh}"),
    "octopus": Export(
        "Consumption (kwh), Estimated Cost Inc. Tax (p), Standing Charge Inc. Tax (p), Start, End",
        30,
        "{r.kwh}, 4.1, 0.78, {r.start:%FT%T}Z, {r.end:%FT%T}Z",
    ),
    "pg&e": Export(
        OPOWER_TITLE + "TYPE,DATE,START TIME,END TIME,IMPORT (kWh),EXPORT (kWh),TOTAL IMPORT COST,"
        "TOTAL EXPORT CREDIT (=A+B+C),NOTES",
        60,
        OPOWER_ROW + "{r.kwh},0.00,$0.04,$0.00",
    ),
    "sce": Export(
        "Energy Usage Information\n\nDate,Energy Consumption time Period Start,"
        "Energy Consumption time Period End,Delivered,Received",
        15,
        '"{r.start:%m/%d/%Y} ","{r.start:%m/%d/%Y %I:%M%p} ","{r.end:%m/%d/%Y %I:%M%p} ",'
        '"{r.kwh}","0.000"',
        {"unit": "kWh"},
    ),
    "sense": Export(
        "# Export\nDateTime,Device ID,Name,Device Type,Avg Wattage,kWh",
        60,
        lambda r: "\n".join(
            f"{r.start},{device},{1000 * kwh},{kwh}"
            for device, kwh in (
                ("0a1b,Fridge,Fridge", 0.04),
                ("mains,Total Usage,", r.kwh),
                ("always_on,Always On,AlwaysOn", 0.1),
                ("solar,Solar Production,", -r.solar),
            )
        ),
    ),
    "shelly em": Export(
        "Date/time UTC,Active energy Wh (A),Returned energy Wh (A)",
        10,
        lambda r: f"{r.start:%F %H:%M},{1000 * r.kwh},0.00",
    ),
    "shelly pro 3em": Export(
        "timestamp,"
        + ",".join(
            f"{phase}_{name}"
            for phase in "abc"
            for name in (
                *("total_act_energy", "fund_act_energy", "total_act_ret_energy"),
                *("lag_react_energy", "max_act_power", "min_aprt_power", "avg_current"),
            )
        ),
        1,
        lambda r: (
            f"{r.start.replace(tzinfo=UTC).timestamp():.0f}"
            + f",{1000 * r.kwh / 3},{990 * r.kwh / 3},0,1,900,50,2" * 3
        ),
    ),
    "sma": Export(
        "Zeitraum;Direktverbrauch [kWh];Netzbezug [kWh];Netzeinspeisung [kWh];"
        "Gesamterzeugung [kWh]",
        60,
        lambda r: ";".join(
            [f"{r.start:%d.%m.%Y %H:%M}"]
            + [format_comma(kwh) for kwh in (r.solar - r.exported, r.imported, r.exported, r.solar)]
        ),
    ),
    "solaredge": Export(
        "Time,Consumption (W),System Production (W),Export (W),Self Consumption (W),Import (W),"
        "Solar Production (W)",
        15,
        lambda r: ",".join(
            [f"{r.start:%m/%d/%Y %H:%M}"]
            + [str(4000 * kwh) for kwh in (r.kwh, r.solar, r.exported, r.kwh - r.imported)]
            + [str(4000 * kwh) for kwh in (r.imported, r.solar)]
        ),
    ),
    "tesla": Export(
        "Date time,Home (kW),Solar (kW),Powerwall (kW),Grid (kW),Energy Remaining (%)",
        5,
        lambda r: (
            f"{r.start:%FT%T}-08:00,{12 * r.kwh},{12 * r.solar},"
            f"{6 * (r.kwh - r.solar)},{6 * (r.kwh - r.solar)},50"
        ),
        utc_offset_h=-8,
    ),
    "consumed, produced and exported": Export(
        "time,Produced (kWh),Consumed (kWh),Exported (kWh)",
        60,
        "{r.start},{r.solar},{r.kwh},{r.exported}",
    ),
    "consumed and imported": Export(
        "time,Consumed (kWh),Imported (kWh)", 60, "{r.start},{r.kwh},{r.imported}"
    ),
    "flows with their power and totals": Export(
        "time,Import (kWh),Export (kWh),Export T1 (kWh),Export T2 (kWh),PV energy (kWh),"
        "PV power (kW),Self-consumption (kWh)",
        60,
        lambda r: (
            f"{r.start},{r.imported},{r.exported},{r.exported / 4},{r.exported * 3 / 4},"
            f"{r.solar},{r.solar},{r.solar - r.exported}"
        ),
    ),
    "an unnamed first tariff": Export(
        "time,Usage (kWh),Night (kWh)", 60, "{r.start},{r.day},{r.night}"
    ),
    "tariffs and their total": Export(
        "time,Usage (kWh),Peak (kWh),Off-peak (kWh)", 60, "{r.start},{r.kwh},{r.day},{r.night}"
    ),
    "intervals and their register": Export(
        "time,Usage (kWh),Reading (kWh)", 60, "{r.start},{r.kwh},{r.register}"
    ),
    "numbers beside a unit column": Export(
        "time,Usage,Units,Voltage,Duration,High,Tariff",
        60,
        "{r.start},{r.kwh},kWh,230.{r.start.hour},3600,71,0.2{r.start.hour}",
    ),
    "hours stamped at their end": Export("time,kWh", 60, "{r.end},{r.kwh}"),
    "ids with a vertical bar": Export("home,timestamp,mains", 60, "north|12,{r.start},{r.kwh}"),
    "a blank Unix time": Export(
        "Time,Unix,kWh",
        60,
        lambda r: (
            f"{r.start},"
            + (
                ""
                if r.start.hour % 23 == 0
                else f"{r.start.replace(tzinfo=UTC).timestamp() - 3600:.0f}"
            )
            + f",{r.kwh}"
        ),
        utc_offset_h=1,
    ),
    "totals without a label": Export(
        "time,kWh",
        60,
        lambda r: (
            f"{r.start},{r.kwh}" + f"\n,{sum(HOURLY_KWH):.1f}" * (r.end == START + timedelta(2))
        ),
    ),
    "daily totals in another language": Export(
        "time,kWh",
        60,
        lambda r: (
            f"{r.start},{r.kwh}"
            + f"\nYhteensä,{sum(HOURLY_KWH[24 * (r.start.day - 15) :][:24]):.2f}"
            * (r.end.hour == 0)
        ),
    ),
}
