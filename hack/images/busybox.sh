#!/usr/bin/env bash
# Fills a directory with a minimal root file system made from this machine's busybox.
#
#   hack/images/busybox.sh DIR
source "$(dirname "$0")/../lib.sh"

(($# == 1)) || usage
busybox=$(command -v busybox)
install -d -m 755 "$1" "$1/bin"
install -d -m 1777 "$1/tmp"
install -m 755 "$busybox" "$1/bin/busybox"
for applet in $(busybox --list); do
  [[ $applet == busybox ]] || ln -sf busybox "$1/bin/$applet"
done
# Some distributions link it dynamically.
for library in $(ldd "$busybox" 2>/dev/null | grep -o '/[^ ]*'); do
  install -D "$library" "$1$library"
done
