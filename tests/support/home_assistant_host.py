"""Runs Home Assistant's core with the integrations that loadlens uses, on loopback only.

Arguments: the config directory, the HTTP port and the broker's port. Once it has started, the
directory has the files `admin-token` and `user-token`. It runs in Home Assistant's environment.
`hass` itself would also load integrations that use the network.
"""

import asyncio
import logging
import signal
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import time_machine
from homeassistant import bootstrap, config_entries, core, core_config, loader
from homeassistant.auth.const import GROUP_ID_ADMIN, GROUP_ID_USER
from homeassistant.auth.models import TOKEN_TYPE_LONG_LIVED_ACCESS_TOKEN
from homeassistant.helpers.recorder import async_initialize_recorder
from homeassistant.setup import async_setup_component

LOOPBACK = "127.0.0.1"
HOUR_S, SHORT_TERM_PERIOD_S = 3600, 300
INTEGRATIONS = ("recorder", "http", "auth", "websocket_api", "sensor", "energy", "mqtt")


async def set_up_integrations(hass, http_port):
    config = {"recorder": {"commit_interval": 0}}
    Path(hass.config.path("configuration.yaml")).touch()
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, config)
    await loader.async_get_custom_components(hass)
    await bootstrap.async_load_base_functionality(hass)
    await async_setup_component(hass, "homeassistant", config)
    await core_config.async_process_ha_core_config(hass, {"time_zone": "UTC"})
    async_initialize_recorder(hass)
    # An `http` table in the config is only a trial, after which the server binds all addresses.
    http_defaults = {"server_host": [LOOPBACK], "server_port": http_port}
    patch.dict("homeassistant.components.http.config._DEFAULT_CONFIG", http_defaults).start()
    # The original connects a UDP socket to a public address.
    patch("homeassistant.components.network.util.async_get_source_ip", lambda _: LOOPBACK).start()
    for domain in INTEGRATIONS:
        if not await async_setup_component(hass, domain, config):
            raise RuntimeError(f"the setup of {domain} failed")


async def add_broker(hass, port):
    if not hass.config_entries.async_entries("mqtt"):
        entry = config_entries.ConfigEntry(
            data={"broker": LOOPBACK, "port": port, "protocol": "5"},
            discovery_keys={},
            domain="mqtt",
            minor_version=1,
            options={},
            source=config_entries.SOURCE_USER,
            subentries_data=None,
            title=LOOPBACK,
            unique_id=None,
            version=2,
        )
        await hass.config_entries.async_add(entry)


async def write_token(hass, path, group_id):
    user = await hass.auth.async_create_user(path.name, group_ids=[group_id])
    refresh_token = await hass.auth.async_create_refresh_token(
        user,
        client_name=path.name,
        token_type=TOKEN_TYPE_LONG_LIVED_ACCESS_TOKEN,
        access_token_expiration=timedelta(days=3650),
    )
    path.with_suffix(".tmp").write_text(hass.auth.async_create_access_token(refresh_token))
    path.with_suffix(".tmp").rename(path)


def register_finish_hour_command(hass, clock):
    """Add the command `test/finish_hour`: move `clock` to the next hour, and compile this one."""
    from homeassistant.components import recorder, websocket_api
    from homeassistant.components.recorder.tasks import StatisticsTask

    @websocket_api.websocket_command({"type": "test/finish_hour"})
    @websocket_api.async_response
    async def finish_hour(hass, connection, message):
        instance = recorder.get_instance(hass)
        await hass.async_block_till_done()
        await instance.async_block_till_done()
        hour_s = int(time.time()) // HOUR_S * HOUR_S
        # After the second at which the recorder would start compiling by itself.
        clock.move_to(hour_s + HOUR_S + 20)
        for start_s in range(hour_s, hour_s + HOUR_S, SHORT_TERM_PERIOD_S):
            instance.queue_task(StatisticsTask(datetime.fromtimestamp(start_s, UTC), False))
        await instance.async_block_till_done()
        connection.send_result(message["id"], hour_s)

    websocket_api.async_register_command(hass, finish_hour)


async def run_server(directory, http_port, broker_port, clock):
    hass = core.HomeAssistant(str(directory))
    await set_up_integrations(hass, http_port)
    await add_broker(hass, broker_port)
    register_finish_hour_command(hass, clock)
    await hass.async_start()
    await write_token(hass, directory / "admin-token", GROUP_ID_ADMIN)
    await write_token(hass, directory / "user-token", GROUP_ID_USER)
    stop_requested = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop_requested.set)
    await stop_requested.wait()
    await hass.async_stop(force=True)


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    # At the start of an hour, so that only `test/finish_hour` ends it.
    with time_machine.travel((time.time() // HOUR_S + 1) * HOUR_S + 20) as clock:
        asyncio.run(run_server(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), clock))
