#!/bin/sh
# The image under Podman, and the .rpm under rpm. `cargo xtask matrix containers` runs this in a throwaway guest.
set -eu
grep -q systemd.unit=trial.service /proc/cmdline
trap 'podman logs agent; journalctl --no-pager --output=cat --unit=rootward' EXIT

step() { echo "== $*"; }
fail() { echo "FAILED: $*"; exit 1; }
eventually() {
    for _ in $(seq 60); do
        if "$@"; then return; fi
        sleep 2
    done
    fail "$*"
}
# Whole stacks with the program's names, among the samples that have the label $1.
has_names() {
    label=$1
    shift
    "$@" merge /var/lib/rootward --where "$label" -o - --format folded 2>/dev/null |
        grep -q '^_start;.*;main;beat;burn '
}

step "Podman loads the image, and runs the agent as the manual says"
systemctl start dbus
printf '[storage]\ndriver = "vfs"\nrunroot = "/run/containers"\ngraphroot = "/var/lib/containers"\n' \
    >/etc/containers/storage.conf
podman load --quiet --input /root/image.tar
image=$(podman images --quiet)
podman run -d --name agent --network=none --read-only --pid=host --cgroupns=host --uts=host --privileged \
    -v rootward:/var/lib/rootward -e ROOTWARD_INTERVAL=2s -e ROOTWARD_FREQUENCY=49 "$image"

step "It names a program that only another container has"
install -D /root/pulse /root/shop/pulse
id=$(podman run -d --network=none -v /root/shop:/shop:ro --entrypoint /shop/pulse "$image")
eventually has_names "container_id=$id" podman exec agent rootward
podman exec agent rootward merge /var/lib/rootward -o - --format html | grep -q '</html>' || fail "no page"
podman kill "$id"

step "It names the containers of nspawn and LXC"
mkdir -p /root/shop/usr /root/shop/proc /root/shop/dev
systemd-nspawn --quiet --console=passive --private-network --directory=/root/shop --machine=web-1 /pulse &
eventually has_names container=web-1 podman exec agent rootward
machinectl terminate web-1
printf 'lxc.rootfs.path = /root/shop\nlxc.net.0.type = empty\nlxc.apparmor.profile = unconfined\n' >/root/lxc.conf
lxc-start --name=web-2 --rcfile=/root/lxc.conf -- /pulse
eventually has_names container=web-2 podman exec agent rootward

step "It stops cleanly"
podman stop --time 60 agent
[ "$(podman inspect --format '{{.State.ExitCode}}' agent)" = 0 ] || fail "it did not exit with 0"

step "rpm installs the service, which profiles, and erases it"
# rpm does not know of Debian's useradd.
rpm --install --nodeps /root/rootward.rpm
echo 2 >/proc/sys/kernel/perf_event_paranoid
printf 'frequency = 49\ninterval = "2s"\n' >/etc/rootward/agent.toml
systemctl enable --now rootward
eventually has_names container=web-2 rootward
rpm --erase rootward
if systemctl --quiet is-active rootward || [ -e /usr/bin/rootward ]; then fail "it is still there"; fi
echo "The service passed"
