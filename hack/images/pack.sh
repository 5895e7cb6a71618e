#!/usr/bin/env bash
# Writes a directory to standard output as a one-layer docker-archive for this machine, or for IMAGE_ARCH.
#
#   hack/images/pack.sh NAME:TAG DIR [ENTRYPOINT...]
source "$(dirname "$0")/../lib.sh"

(($# >= 2)) || usage
name=$1 dir=$2
shift 2
entrypoint=
(($# == 0)) || printf -v entrypoint '"%s",' "$@"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tar --create --file "$work/layer.tar" --directory "$dir" --owner 0 --group 0 --numeric-owner --sort name --mtime @0 .
read -r digest _ < <(sha256sum "$work/layer.tar")

cat >"$work/config.json" <<JSON
{
  "os": "linux",
  "architecture": "${IMAGE_ARCH:-$(machine_arch)}",
  "config": {"Entrypoint": [${entrypoint%,}], "Env": ["PATH=/usr/local/go/bin:/bin"]},
  "rootfs": {"type": "layers", "diff_ids": ["sha256:$digest"]}
}
JSON
echo "[{\"RepoTags\": [\"$name\"], \"Config\": \"config.json\", \"Layers\": [\"layer.tar\"]}]" >"$work/manifest.json"
tar --create --directory "$work" manifest.json config.json layer.tar
