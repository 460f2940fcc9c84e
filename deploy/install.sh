#!/bin/sh
# Installs or upgrades loadlens as a service on Debian 12 or 64-bit Raspberry Pi OS, or later.
# Run it as root from a checkout. The contents of an existing config and store are kept.
set -eu

checkout=$(cd "$(dirname "$0")/.." && pwd)
[ "$(id -u)" = 0 ] || { echo "Run this as root: sudo $0" >&2; exit 2; }
case $(dpkg --print-architecture) in
    amd64 | arm64) ;;
    *) echo "loadlens needs a 64-bit system: numba has no wheels for this one" >&2; exit 2 ;;
esac
umask 022

apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends ca-certificates python3-venv
id loadlens >/dev/null 2>&1 ||
    useradd --system --user-group --home-dir /var/lib/loadlens --shell /usr/sbin/nologin loadlens

# The system's Python is too old, so loadlens gets its own.
PATH=/usr/bin:/bin "$checkout/scripts/get-python" /opt/loadlens-python
python=/opt/loadlens-python/bin/python$(cat "$checkout/.python-version")

# Download everything first, so that a failure leaves the installed version working.
work_directory=$(mktemp -d /var/tmp/loadlens.XXXXXX)
trap 'rm -rf "$work_directory"' EXIT
"$python" -m venv "$work_directory/venv"
"$work_directory/venv/bin/pip" wheel --quiet --only-binary :all: --no-binary tailer \
    --constraint "$checkout/constraints.txt" --wheel-dir "$work_directory/wheels" "$checkout"
"$python" -m venv --clear --without-pip /opt/loadlens
"$work_directory/venv/bin/pip" --python /opt/loadlens/bin/python install --quiet --no-index --no-deps \
    "$work_directory"/wheels/*.whl
find /opt/loadlens/lib/*/site-packages -type d -name tests -prune -exec rm -r {} +

install -d -m 0750 -o loadlens -g loadlens /var/lib/loadlens
install -d -m 0755 /etc/loadlens
# With this link, a config's default state_dir is the same for the service and for commands.
[ -e /etc/loadlens/state ] || ln -s /var/lib/loadlens /etc/loadlens/state
# Version 0.1's `init` left the password readable by root only.
find /etc/loadlens -maxdepth 1 -type f -name '*.mqtt-password' -exec chgrp loadlens {} + -exec chmod 0640 {} +
config=/etc/loadlens/loadlens.toml
if [ ! -e "$config" ]; then
    install -m 0660 -g loadlens /dev/null "$config"
elif ! grep -qs '^ReadWritePaths=' /etc/systemd/system/loadlens.service; then
    # Only once, so that a later `chmod g-w` keeps the page from changing the config.
    chgrp loadlens "$config"
    chmod g+rw "$config"
fi
install -m 0644 "$checkout/deploy/loadlens.toml" /etc/loadlens/sample.toml
install -m 0644 "$checkout"/deploy/systemd/*.service /etc/systemd/system/
cat >/usr/local/bin/loadlens <<'WRAPPER'
#!/bin/sh
export LOADLENS_CONFIG="${LOADLENS_CONFIG:-/etc/loadlens/loadlens.toml}"
exec /opt/loadlens/bin/loadlens "$@"
WRAPPER
chmod 0755 /usr/local/bin/loadlens

if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart loadlens.service 'loadlens@*.service'
fi
[ -s "$config" ] || cat <<'NEXT'
Installed. Next:
  sudo systemctl enable --now loadlens
Then open http://127.0.0.1:8321/ on this machine to set it up, or run `sudo loadlens init`.
NEXT
