#!/bin/sh
# Installs napari-mshan for this user on Linux or macOS, with a Python of its own and a launcher.
set -eu
cd "$(dirname "$0")"

PATH="$PATH:$HOME/.local/bin"
command -v uv >/dev/null || curl -LsSf https://astral.sh/uv/install.sh | sh
uv tool install --reinstall-package napari-mshan --python "$(cat .python-version)" ".[all]"
programs=$(uv tool dir --bin)

if [ "$(uname)" = Darwin ]; then
  launcher="$HOME/Applications/napari-mshan.command"
  content=$(printf '#!/bin/sh\nexec "%s"' "$programs/mshan-viewer")
else
  launcher="${XDG_DATA_HOME:-$HOME/.local/share}/applications/napari-mshan.desktop"
  content=$(printf '[Desktop Entry]\nType=Application\nName=napari-mshan\nExec="%s"' "$programs/mshan-viewer")
fi
mkdir -p "$(dirname "$launcher")"
printf '%s\n' "$content" >"$launcher"
chmod +x "$launcher"

echo "Start napari-mshan from your applications: $launcher"
"$programs/mshan" doctor
