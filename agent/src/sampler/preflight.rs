//! Whether this host can be profiled, and if not, what to change.

use std::path::Path;

use rustix::thread::CapabilitySet;

use super::btf;

/// A failure that trying again will not mend.
#[derive(Debug, thiserror::Error)]
#[error("{cause}. {remedy}.")]
pub struct UnsupportedHost {
    pub cause: String,
    pub remedy: &'static str,
}

pub struct Check {
    pub name: &'static str,
    /// On success, what was found.
    pub run: fn(allow_unsafe_kernel: bool) -> Result<String, UnsupportedHost>,
}

/// The newest of the kernel's helpers that the programs cannot do without, and what each is for.
const HELPERS: [(&str, &str); 4] = [
    ("bpf_ringbuf_reserve", "to send samples"),
    ("bpf_get_current_task_btf", "to read a thread's state"),
    ("bpf_snprintf", "to name the kernel's functions"),
    ("bpf_task_pt_regs", "to read a thread's registers"),
];

pub const CHECKS: [Check; 3] = [
    Check { name: "kernel", run: kernel },
    Check { name: "BTF", run: |_| type_information(btf::PATH.as_ref()) },
    Check { name: "privilege", run: |_| privilege() },
];

pub fn require_supported_host(allow_unsafe_kernel: bool) -> Result<(), UnsupportedHost> {
    CHECKS.iter().try_for_each(|check| (check.run)(allow_unsafe_kernel).map(drop))
}

/// By what the kernel has, and not by its version: distributions backport eBPF to old numbers.
pub(super) fn require_features(has_function: impl Fn(&str) -> bool) -> Result<(), UnsupportedHost> {
    let missing = HELPERS.iter().find(|(name, _)| !has_function(name));
    missing.map_or(Ok(()), |(name, purpose)| {
        Err(UnsupportedHost {
            cause: format!("this kernel is too old: it lacks the eBPF helper {name}, {purpose}"),
            remedy: "Use Linux 5.15 or later, or a kernel to which its eBPF has been backported",
        })
    })
}

fn kernel(allow_unsafe: bool) -> Result<String, UnsupportedHost> {
    let names = rustix::system::uname();
    let (release, build) = (names.release().to_string_lossy(), names.version().to_string_lossy());
    judge_kernel(&release, &build, allow_unsafe)
}

fn judge_kernel(release: &str, build: &str, allow_unsafe: bool) -> Result<String, UnsupportedHost> {
    // Debian's release string keeps a patch level of 0, and gives the real one here.
    let version = build.rsplit_once("Debian ").and_then(|(_, version)| numbers(version));
    match version.or_else(|| numbers(release)).unwrap_or_default() {
        // "mm: Fix copy_from_user_nofault()" went into 6.4, and from there into 6.1.36 and 6.3.10.
        (5, 19, _) | (6, 0 | 2, _) | (6, 1, ..36) | (6, 3, ..10) if !allow_unsafe => {
            Err(UnsupportedHost {
                cause: format!(
                    "Linux {release} can freeze when a stack is read from the timer interrupt"
                ),
                remedy: "Upgrade to 6.1.36, 6.3.10, 6.4 or later; if your kernel has the patch \
                     \"mm: Fix copy_from_user_nofault()\", pass --allow-unsafe-kernel",
            })
        }
        _ => Ok(format!("Linux {release}")),
    }
}

fn numbers(version: &str) -> Option<(u32, u32, u32)> {
    let mut parts = version.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().ok());
    Some((parts.next()??, parts.next()??, parts.next().flatten().unwrap_or(0)))
}

fn type_information(path: &Path) -> Result<String, UnsupportedHost> {
    path.exists().then(|| path.display().to_string()).ok_or_else(|| UnsupportedHost {
        cause: format!("the kernel has no BTF type information: {} is missing", path.display()),
        remedy: "Use a kernel built with CONFIG_DEBUG_INFO_BTF=y; in a container, mount /sys",
    })
}

fn privilege() -> Result<String, UnsupportedHost> {
    let held = rustix::thread::capabilities(None).map(|sets| sets.effective);
    let held = held.unwrap_or(CapabilitySet::empty());
    if held.contains(CapabilitySet::SYS_ADMIN) {
        return Ok("CAP_SYS_ADMIN".to_owned());
    }
    let needed = [(CapabilitySet::BPF, "CAP_BPF"), (CapabilitySet::PERFMON, "CAP_PERFMON")];
    let missing = needed.iter().filter(|(capability, _)| !held.contains(*capability));
    match missing.map(|&(_, name)| name).collect::<Vec<_>>().join(" and ") {
        none if none.is_empty() => Ok("CAP_BPF and CAP_PERFMON".to_owned()),
        missing => Err(UnsupportedHost {
            cause: format!("sampling needs privilege, and this process lacks {missing}"),
            remedy: "Run it with sudo, or grant those capabilities",
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_only_the_versions_that_can_freeze() {
        let debian = |version| format!("#1 SMP PREEMPT_DYNAMIC Debian {version} (2023-05-08)");
        let cases = [
            ("5.14.0-503.11.1.el9_5.x86_64", "#1 SMP PREEMPT_DYNAMIC".into(), "fit"),
            ("5.15.0-91-generic", "#101-Ubuntu SMP".into(), "fit"),
            ("5.19.0-50-generic", "#50-Ubuntu SMP".into(), "freeze"),
            ("6.1.0-9-amd64", debian("6.1.27-1"), "freeze"),
            ("6.1.0-10-amd64", debian("6.1.37-1"), "fit"),
            ("6.1.35", "#1".into(), "freeze"),
            ("6.1.36", "#1".into(), "fit"),
            ("6.2.16-3-pve", "#1 SMP".into(), "freeze"),
            ("6.3.9-arch1-1", "#1".into(), "freeze"),
            ("6.3.10-arch1-1", "#1".into(), "fit"),
            ("6.4-rc1", "#1".into(), "fit"),
            ("7.0.0", "#1".into(), "fit"),
        ];
        for (release, build, expected) in cases {
            let verdict =
                judge_kernel(release, &build, false).map_or_else(|u| u.cause, |_| "fit".into());
            assert!(verdict.contains(expected), "{release}: {verdict}");
            assert!(judge_kernel(release, &build, true).is_ok());
        }
    }

    #[test]
    fn names_the_helper_that_an_old_kernel_lacks() {
        assert!(require_features(|_| true).is_ok());
        let message = require_features(|name| name != "bpf_task_pt_regs").unwrap_err().to_string();
        assert!(message.contains("lacks the eBPF helper bpf_task_pt_regs"), "{message}");
    }

    #[test]
    fn names_the_option_that_a_kernel_without_btf_lacks() {
        let message = type_information("/nonexistent/vmlinux".as_ref()).unwrap_err().to_string();
        assert!(message.contains("CONFIG_DEBUG_INFO_BTF"), "{message}");
    }
}
