//! The container, pod and systemd unit that a process's cgroups name.

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// Each is empty where it does not apply.
    pub container_id: String,
    /// LXC and nspawn name a cgroup after its container, where others give an id.
    pub container_name: String,
    pub pod_uid: String,
    pub systemd_unit: String,
    /// Its path in version 2, or else in the first hierarchy in which it is not at the top.
    pub cgroup: String,
}

impl Placement {
    /// From the text of `/proc/PID/cgroup`, of version 1 or 2.
    pub fn of_cgroup_file(text: &str) -> Self {
        let paths = || text.lines().filter_map(|line| line.splitn(3, ':').nth(2));
        // The innermost one is what a process in nested containers calls its own.
        let find = |parse: fn(&str) -> Option<String>| {
            paths().find_map(|path| path.rsplit('/').find_map(parse)).unwrap_or_default()
        };
        let unified = text.lines().filter_map(|line| line.strip_prefix("0::"));
        let cgroup = unified.chain(paths()).find(|&path| path != "/").or(paths().next());
        Self {
            container_id: find(container_id),
            container_name: paths().find_map(container_name).unwrap_or_default(),
            pod_uid: find(pod_uid),
            systemd_unit: find(unit),
            cgroup: cgroup.unwrap_or_default().into(),
        }
    }
}

/// `ID` with the cgroupfs driver, `RUNTIME-ID.scope` with systemd's, or `SLICE:RUNTIME:ID`.
fn container_id(folder: &str) -> Option<String> {
    let (runtime, id) =
        folder.trim_end_matches(".scope").rsplit_once(['-', ':']).unwrap_or(("", folder));
    let is_id = id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    // conmon watches a container from outside.
    (is_id && !runtime.ends_with("conmon")).then(|| id.to_owned())
}

/// The innermost that a path names. Each engine keeps its monitor in a cgroup beside it.
fn container_name(path: &str) -> Option<String> {
    let folders = Vec::from_iter(path.split('/'));
    let name = folders.windows(2).rev().find_map(|pair| match *pair {
        ["lxc" | "lxc.payload", name] => Some(name),
        [unit, "payload"] if unit.starts_with("systemd-nspawn@") => {
            unit.strip_prefix("systemd-nspawn@")?.strip_suffix(".service")
        }
        // A virtual machine has a scope there too, but no payload.
        [scope, "payload"] if folders.contains(&"machine.slice") => {
            let name = scope.strip_suffix(".scope")?;
            Some(name.strip_prefix("machine-").unwrap_or(name))
        }
        [_, folder] => folder.strip_prefix("lxc.payload."),
        _ => None,
    });
    Some(name?.replace("\\x2d", "-"))
}

/// `podUID`, or `kubepods-CLASS-podUID.slice` with underscores for dashes.
fn pod_uid(folder: &str) -> Option<String> {
    let name = folder.split(['.', ':']).next()?;
    let uid =
        name.strip_prefix("pod").or_else(|| Some(name.split_once("-pod")?.1))?.replace('_', "-");
    // A static pod's is a hash without dashes.
    let is_uid =
        [32, 36].contains(&uid.len()) && uid.bytes().all(|b| b.is_ascii_hexdigit() || b == b'-');
    is_uid.then_some(uid)
}

fn unit(folder: &str) -> Option<String> {
    (folder.ends_with(".service") || folder.ends_with(".scope")).then(|| folder.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "3f4e5d6c7b8a99887766554433221100ffeeddccbbaa00112233445566778899";
    const POD: &str = "0b1c2d3e-4f50-6172-8394-a5b6c7d8e9f0";

    fn place(text: &str) -> Placement {
        let text = text.replace("ID", ID).replace("U_U", &POD.replace('-', "_")).replace("UU", POD);
        Placement::of_cgroup_file(&text)
    }

    #[test]
    fn knows_each_runtimes_containers() {
        for text in [
            "0::/system.slice/docker-ID.scope",
            "12:cpu,cpuacct:/docker/ID\n0::/",
            "0::/machine.slice/libpod-ID.scope/container",
            "3:pids:/libpod_parent/libpod-ID",
            "0::/default/ID",
        ] {
            let found = place(text);
            assert_eq!((&*found.container_id, &*found.pod_uid), (ID, ""), "{text}");
        }
    }

    #[test]
    fn knows_the_names_of_system_containers() {
        for (text, name) in [
            ("0::/lxc.payload.web-1/system.slice/nginx.service", "web-1"),
            ("0::/lxc.payload.outer/lxc.payload.inner/init.scope", "inner"),
            ("4:memory:/lxc/101/ns\n0::/", "101"),
            ("0::/machine.slice/systemd-nspawn@web-1.service/payload/init.scope", "web-1"),
            (r"0::/machine.slice/machine-web\x2d1.scope/payload", "web-1"),
            ("0::/machine.slice/web.scope/payload", "web"),
            ("0::/lxc.monitor.web", ""),
            ("0::/machine.slice/systemd-nspawn@web.service/supervisor", ""),
            (r"0::/machine.slice/machine-qemu\x2d1\x2dweb.scope/libvirt/vcpu0", ""),
        ] {
            assert_eq!(place(text).container_name, name, "{text}");
        }
    }

    #[test]
    fn knows_pods_under_both_drivers() {
        for text in [
            "0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_U.slice/cri-containerd-ID.scope",
            "0::/kubepods.slice/kubepods-podU_U.slice/crio-ID.scope",
            "4:memory:/kubepods/besteffort/podUU/ID",
            "4:memory:/kubepods/podUU/crio-ID",
            "1:name=systemd:/system.slice/containerd.service/kubepods-burstable-podU_U.slice:cri-containerd:ID",
        ] {
            let found = place(text);
            assert_eq!((&*found.container_id, &*found.pod_uid), (ID, POD), "{text}");
        }
    }

    #[test]
    fn a_service_and_a_containers_monitor_are_no_containers() {
        let cgroup = "/system.slice/nginx.service/workers".to_owned();
        let nginx =
            Placement { systemd_unit: "nginx.service".into(), cgroup, ..Placement::default() };
        assert_eq!(place("2:cpu:/other\n0::/system.slice/nginx.service/workers\n"), nginx);
        assert_eq!(place("3:pids:/\n2:cpu:/other\n0::/").cgroup, "/other");
        assert_eq!(place("0::/machine.slice/libpod-conmon-ID.scope").container_id, "");
        assert_eq!(place("0::/system.slice/podman.service").pod_uid, "");
    }
}
