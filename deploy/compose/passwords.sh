#!/bin/sh
# Makes the passwords in the given folder, once. Each is readable only by the user of the container that needs it.
set -eu
cd "$1"
# Made last, so a start that was cut short begins again, before anything has used a password.
[ ! -e made ] || exit 0
umask 077

random() { od -An -N24 -tx1 /dev/urandom | tr -d ' \n'; }
keep() {
    rm -f "$1"
    printf '%s' "$3" >"$1"
    chown "$2" "$1"
}

postgres=999 grafana=472 wardcast=10001
role=$(random)
keep postgres-password $postgres "$(random)"
keep role-password $postgres "$role"
keep pgpass $wardcast "*:*:*:wardcast:$role"
keep grafana-password $grafana "$(random)"
[ -d prometheus ] || mkdir -m 750 prometheus
chown $wardcast:$wardcast prometheus
touch made
