"""The names of a home's built-in channels. Any other channel is a submeter."""

MAINS = "mains"
SOLAR = "solar"
EXPORT = "export"
BATTERY = "battery"
TEMPERATURE = "temperature"

# Energy flows that make the mains reading differ from the home's own load.
LOCAL_FLOWS = (SOLAR, EXPORT, BATTERY)
ENERGY_FLOWS = (MAINS, *LOCAL_FLOWS)
BUILT_IN_CHANNELS = (*ENERGY_FLOWS, TEMPERATURE)
