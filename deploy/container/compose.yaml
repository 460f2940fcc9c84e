# loadlens beside a broker that already runs. Put loadlens.toml next to this file.
# On the host's network, 127.0.0.1 in the config means the host, and the page stays on loopback.
services:
  loadlens:
    build:
      context: ../..
      dockerfile: deploy/container/Containerfile
    restart: unless-stopped
    stop_grace_period: 30s
    network_mode: host
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    tmpfs: [/tmp]
    environment:
      - LOADLENS_MQTT_PASSWORD
      - LOADLENS_INFLUXDB_PASSWORD
      - LOADLENS_INFLUXDB_TOKEN
      - LOADLENS_WEB_PASSWORD
      - LOADLENS_NOTIFICATIONS_URLS
    volumes:
      - ./loadlens.toml:/etc/loadlens/loadlens.toml:ro
      - state:/var/lib/loadlens
      - cache:/var/cache/loadlens

volumes:
  state:
  cache:
