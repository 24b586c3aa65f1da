//! Through a real nginx, which wants TLS, a client certificate and a prefix, and a real Squid.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt as _;
use std::process::Command;

use rootward_tests::{CommandExt, Running, rootward, scratch, spare_address, wait_until};
use tempfile::TempDir;

use crate::KINDS;
use crate::stand_in::Collector;

const CREDENTIALS: [&str; 3] =
    ["--push-ca-file=ca.pem", "--push-cert-file=client.pem", "--push-key-file=client.key"];

struct Gateway {
    _nginx: Running,
    address: SocketAddr,
    collector: Collector,
    folder: TempDir,
}

impl Gateway {
    fn start() -> Self {
        let (collector, address, folder) = (Collector::start(), spare_address(), scratch());
        // The servers' workers are not root.
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        let issue = |name: &str, more: &str| {
            let words = format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
                 -keyout {name}.key -out {name}.pem {more}"
            );
            Command::new("openssl").current_dir(&folder).args(words.split_whitespace()).succeeds();
        };
        let leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
        issue("ca", "");
        issue("other-ca", "");
        issue("client", leaf);
        issue("server", &format!("{leaf} -addext subjectAltName=IP:{}", address.ip()));

        let upstream = collector.address;
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let temporary = temporary.map(|kind| format!("{kind}_temp_path temporary;")).concat();
        let config = format!(
            "daemon off; pid nginx.pid; events {{}}
            http {{ access_log off; {temporary} server {{
                listen {address} ssl http2;
                ssl_certificate server.pem; ssl_certificate_key server.key;
                ssl_client_certificate ca.pem; ssl_verify_client on;
                location /profiles/ {{ proxy_pass http://{upstream}/; }}
                location ~ ^/profiles/(parca|opentelemetry) {{
                    rewrite ^/profiles(.*) $1 break; grpc_pass grpc://{upstream};
                }}
            }} }}"
        );
        fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let mut nginx = Command::new("/usr/sbin/nginx");
        nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path());
        Self { _nginx: serve(&mut nginx, address), address, collector, folder }
    }

    fn check(&self, kind: &str, scheme: &str) -> Command {
        let mut command = rootward();
        command.current_dir(&self.folder).arg("check");
        command.arg(format!("--push={kind}={scheme}://{}/profiles", self.address));
        command
    }

    fn probes(&self) -> [i64; 4] {
        KINDS.map(|kind| self.collector.windows(kind).values().sum())
    }
}

fn serve(command: &mut Command, address: SocketAddr) -> Running {
    let server = command.start();
    wait_until("the server to listen", || {
        assert!(server.status().is_none(), "{}", server.wait());
        TcpStream::connect(address).is_ok()
    });
    server
}

#[test]
fn every_kind_goes_through_nginx_and_each_mistake_is_named() {
    let gateway = Gateway::start();
    for kind in KINDS {
        gateway.check(kind, "https").args(CREDENTIALS).succeeds();
    }
    assert_eq!(gateway.probes(), [1; 4]);
    for (scheme, flags, advice) in [
        ("https", &["--push-ca-file=other-ca.pem"][..], "give the CA's certificate"),
        ("https", &CREDENTIALS[..1], "client certificate"),
        ("http", &[], "scheme"),
    ] {
        let said = gateway.check("pyroscope", scheme).args(flags).finish().expect_code(1).stdout;
        assert!(said.contains(advice), "{said}");
    }
    let wrong_key = [CREDENTIALS[0], CREDENTIALS[1], "--push-key-file=server.key"];
    let said = gateway.check("parca", "https").args(wrong_key).fails(2);
    assert!(said.contains("server.key is not the certificate's key"), "{said}");
}

#[test]
fn every_kind_goes_through_squid_unless_no_proxy_names_the_host() {
    let (gateway, address) = (Gateway::start(), spare_address());
    let (folder, host) = (gateway.folder.path().display(), gateway.address.ip());
    let config = format!(
        "http_port {address}
        acl gateway dst {host}
        acl known req_header Proxy-Authorization ^Basic.bWU6czNjcmV0$
        http_access allow gateway known
        http_access deny all
        visible_hostname localhost
        dns_nameservers 127.0.0.1
        udp_outgoing_address 127.0.0.1
        udp_incoming_address 127.0.0.1
        pinger_enable off
        pid_filename none
        access_log stdio:{folder}/access.log
        cache_log {folder}/cache.log
        "
    );
    let path = gateway.folder.path().join("squid.conf");
    fs::write(&path, config).unwrap();
    let _squid = serve(Command::new("/usr/sbin/squid").args(["-N", "-f"]).arg(path), address);
    let through = |kind, login: &str| {
        let mut command = gateway.check(kind, "https");
        command.args(CREDENTIALS).env("HTTPS_PROXY", format!("http://{login}@{address}"));
        command
    };
    for kind in KINDS {
        through(kind, "me:s3cret").succeeds();
        let refusal = through(kind, "me:s3cret2").finish().expect_code(1).stdout;
        assert!(refusal.contains("proxy") && !refusal.contains("s3cret"), "{refusal}");
        through(kind, "me:s3cret2").env("NO_PROXY", format!("example.com,{host}")).succeeds();
    }
    assert_eq!(gateway.probes(), [2; 4]);
}
