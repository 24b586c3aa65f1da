# `cargo xtask package` defines `rootward_version`, and `staged`: the folder of files to pack.
Name: rootward
Version: %{rootward_version}
Release: 1
Summary: eBPF profiler for native and interpreted programs
License: MIT OR Apache-2.0
ExclusiveArch: x86_64
AutoReqProv: no
Requires(pre): /usr/sbin/useradd
Recommends: ca-certificates

# The binary is packed as it was tested.
%global __os_install_post %{nil}
%global _build_id_links none

%description
Rootward takes whole, named stacks of optimized programs without frame
pointers. Its service keeps a local history and pushes to Pyroscope, Parca
or an OpenTelemetry Collector.

%install
cp -a "%{staged}/." "%{buildroot}"

%pre
getent passwd rootward >/dev/null ||
    useradd --system --user-group --home-dir /var/lib/rootward --shell /sbin/nologin rootward

%post
if [ "$1" -eq 1 ]; then systemctl --no-reload preset rootward.service >/dev/null 2>&1 || :; fi

%preun
if [ "$1" -eq 0 ]; then systemctl disable --now rootward.service >/dev/null 2>&1 || :; fi

%postun
systemctl daemon-reload >/dev/null 2>&1 || :
if [ "$1" -ge 1 ]; then systemctl try-restart rootward.service >/dev/null 2>&1 || :; fi

%files
/usr/bin/rootward
%dir /etc/rootward
%config(noreplace) /etc/rootward/agent.toml
/usr/lib/rootward
/usr/lib/systemd/system/rootward.service
/usr/share/bash-completion/completions/rootward
/usr/share/fish/vendor_completions.d/rootward.fish
/usr/share/zsh/site-functions/_rootward
%doc /usr/share/man/man1/*
%doc /usr/share/doc/rootward
