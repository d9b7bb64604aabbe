#!/bin/sh
# Makes Prometheus's key in the given file, once. Having a key is also what lets the service listen beyond loopback.
set -eu
[ ! -s "$1" ] || exit 0
umask 027
wardcast keys create --name "prometheus-$(date -u +%Y%m%d-%H%M%S)" --scope metrics >"$1.new"
mv "$1.new" "$1"
