//! Debian's own servers under load, each in a network that has only loopback.

use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use rootward_tests::{Record, Sample, scratch};

use super::measure::table;
use crate::setup;

const NGINX_CONFIG: &str = "daemon off; pid nginx.pid; events {}
http {
    access_log off; gzip on; gzip_types *; gzip_http_version 1.0;
    server { listen 127.0.0.1:8080; root .; }
}";

/// The name, the process, and a script that starts it, loads it and stops it.
const SERVERS: [(&str, &str, &str); 3] = [
    (
        "PostgreSQL under `pgbench`",
        "postgres",
        "PATH=$(pg_config --bindir):$PATH; export PGHOST=127.0.0.1 PGUSER=nobody PGDATABASE=postgres
         as() { setpriv --reuid nobody --regid nogroup --clear-groups \"$@\"; }
         as initdb --no-sync data
         as pg_ctl -D data -o '-k \"\" -h 127.0.0.1 -F' start
         pgbench --initialize; pgbench --client 4 --time 6
         as pg_ctl -D data stop",
    ),
    (
        "Redis under `redis-benchmark`",
        "redis-server",
        "redis-server --bind 127.0.0.1 --save '' &
         until redis-cli ping; do sleep 0.1; done
         redis-benchmark -q -n 40000 -P 4 -r 100000 -t set,get,incr,lpush,sadd,hset,zadd,lrange_100
         redis-cli shutdown; wait",
    ),
    (
        "nginx under `ab`",
        "nginx",
        "/usr/sbin/nginx -e stderr -p . -c nginx.conf &
         until [ -f nginx.pid ]; do sleep 0.1; done
         ab -q -t 6 -n 1000000 -c 8 -H 'Accept-Encoding: gzip' http://127.0.0.1:8080/nginx.conf
         kill $!; wait",
    ),
];

pub fn run(rootward: &Path) -> Result<String> {
    setup::debian_packages(&[
        "apache2-utils",
        "iproute2",
        "nginx-light",
        "postgresql",
        "redis-server",
    ])?;
    let rows = SERVERS.iter().map(|&(name, process, script)| {
        let folder = scratch();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777))?;
        fs::write(folder.path().join("nginx.conf"), NGINX_CONFIG)?;
        let mut command = Command::new(rootward);
        command.current_dir(&folder).env_remove("DEBUGINFOD_URLS").env_remove("SUDO_UID");
        let script = format!("ip link set lo up; {script}");
        let recording = Record::through(command, 997)
            .command("unshare", &["--net", "sh", "-ec", &script])
            .run();
        let is_server = |sample: &Sample| sample.label("process").starts_with(process);
        let all = recording.profile.count(is_server);
        ensure!(all > 500, "{name} was hardly sampled:\n{}", recording.describe());
        let whole = recording.profile.count(|sample| is_server(sample) && sample.is_whole());
        Ok(vec![name.into(), all.to_string(), format!("{:.2}%", 100.0 * whole as f64 / all as f64)])
    });
    let header = ["Debian's stripped build of", "Samples", "Whole"];
    Ok(table(&header, rows.collect::<Result<Vec<_>>>()?))
}
