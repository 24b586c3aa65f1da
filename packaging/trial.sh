#!/bin/sh
# What an operator does with the package. `cargo xtask systemd-guest` runs this in a throwaway guest.
set -eu
grep -q systemd.unit=trial.service /proc/cmdline
trap 'journalctl --no-pager --output=cat --unit=rootward' EXIT

step() { echo "== $*"; }
fail() { echo "FAILED: $*"; exit 1; }
property() { systemctl show --value --property="$1" rootward; }
is() { [ "$(property "$1")" = "$2" ]; }
eventually() {
    deadline=$(($(date +%s) + 180))
    until "$@"; do
        [ "$(date +%s)" -lt $deadline ] || fail "$*"
        sleep 1
    done
}
metric() { busybox wget -qO- http://127.0.0.1:7411/metrics | grep -q "$1"; }
# Stacks since the last start with the program's names, and a kernel frame's.
has_names() {
    rootward merge /var/lib/rootward --where systemd_unit=shop.service --where "round=$1" \
        --type "$2" -o /tmp/shop.folded 2>/dev/null && grep -q "$3" /tmp/shop.folded
}
profiles() {
    eventually has_names "$1" samples '^_start;.*;main;beat;burn '
    eventually has_names "$1" off_cpu '^_start;.*;main;rest;.*;do_nanosleep'
}
configure() {
    printf 'frequency = 99\ninterval = "1s"\nevents = ["cpu", "wait"]\nlabels = { round = "%s" }\n' \
        "$1" >/etc/rootward/agent.toml
}

step "Another user runs a program that only they can read, in a namespace of its own"
install -d -m 700 -o nobody /home/nobody
install -m 700 -o nobody /root/pulse /home/nobody/
systemd-run --quiet --unit=shop --uid=nobody --property=PrivateTmp=yes /home/nobody/pulse

step "The package installs, starts and is enabled"
dpkg --install /root/rootward.deb
is ActiveState active || fail "it is not running"
systemctl --quiet is-enabled rootward
systemd-analyze verify --man=no rootward.service
systemd-analyze security --no-pager --threshold=40 rootward >/tmp/security || fail "$(cat /tmp/security)"
tail -n 1 /tmp/security

step "A reload takes a good file, and refuses a bad one"
pid=$(property MainPID)
configure reloaded
systemctl reload rootward
profiles reloaded
echo 'intervall = 1' >/etc/rootward/agent.toml
if systemctl reload rootward; then fail "a bad file was reloaded"; fi
is MainPID "$pid" || fail "it did not outlive the reloads"

step "A bad file at the start brings no loop"
if systemctl restart rootward; then fail "it started with a bad file"; fi
is SubState failed || fail "it is $(property SubState)"

step "Without CAP_SYS_ADMIN it works wherever perf events are not restricted further than usual"
echo 2 >/proc/sys/kernel/perf_event_paranoid
overrides=/etc/systemd/system/rootward.service.d
mkdir -p $overrides
ln -s /dev/null $overrides/perf-event-paranoid.conf
printf '[Service]\nWatchdogSec=15\nRestartSec=1\n' >$overrides/quick.conf
systemctl daemon-reload
if property CapabilityBoundingSet | grep -q sys_admin; then fail "it still has CAP_SYS_ADMIN"; fi
systemd-analyze security --no-pager rootward | tail -n 1
configure least
systemctl start rootward
profiles least
if journalctl --quiet --unit=rootward | grep openat2; then fail "the unit blocks a system call"; fi

step "The watchdog spares a live agent, and replaces a stuck one"
sleep 16
is NRestarts 0 || fail "a live agent was restarted"
kill -STOP "$(property MainPID)"
eventually is NRestarts 1
eventually is ActiveState active
metric 'rootward_windows_lost_total{reason="killed"} [1-9]' || fail "the open window was not counted"

step "It stops cleanly, and purging leaves no file"
systemctl stop rootward
is Result success || fail "it ended with $(property Result)"
dpkg --purge rootward
for path in /usr/bin/rootward /etc/rootward /var/lib/rootward; do
    if [ -e $path ] || [ -L $path ]; then fail "$path is left"; fi
done
echo "The service passed"
