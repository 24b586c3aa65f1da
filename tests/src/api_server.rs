//! A loopback stand-in for Kubernetes' API server, which lists and watches the pods of one node.

use std::collections::BTreeMap;
use std::io::{self, BufRead as _, BufReader, Write as _};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use serde_json::{Value, json};

use crate::Deployment;

const NODE: &str = "node-1";

#[derive(Default)]
struct Store {
    /// The resource version after an event is its place, counted from 1.
    events: Vec<Value>,
    /// A watch cannot start before this version.
    oldest_version: usize,
    refusal: Option<u16>,
    requests: Vec<String>,
}

pub struct ApiServer {
    address: SocketAddr,
    store: Arc<(Mutex<Store>, Condvar)>,
}

impl ApiServer {
    pub const TOKEN: &str = "a-service-accounts-token";

    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { address: listener.local_addr().unwrap(), store: Arc::default() };
        let store = server.store.clone();
        thread::spawn(move || {
            for (stream, store) in listener.incoming().flatten().zip(std::iter::repeat(store)) {
                thread::spawn(move || answer(stream, &store));
            }
        });
        server.send("BOOKMARK", json!({}));
        server
    }

    /// The table `[kubernetes]` that leads here. It writes the file `token`, which the table names.
    pub fn table_for(&self, deployment: &Deployment) -> String {
        deployment.write("token", Self::TOKEN);
        let url = format!("http://{}", self.address);
        format!("[kubernetes]\nnode = '{NODE}'\nurl = '{url}'\ntoken_file = 'token'\n")
    }

    pub fn send(&self, kind: &str, pod: Value) {
        self.change(|store| store.add(kind, pod));
    }

    /// Adds a pod of which only a list tells.
    pub fn compact_after(&self, pod: Value) {
        self.change(|store| {
            store.add("ADDED", pod);
            store.oldest_version = store.events.len();
        });
    }

    /// Ends the watches, and answers with this status from now on.
    pub fn refuse_with(&self, status: Option<u16>) {
        self.change(|store| store.refusal = status);
    }

    /// Each `list` and `watch` that was served.
    pub fn requests(&self) -> Vec<String> {
        self.store.0.lock().unwrap().requests.clone()
    }

    fn change(&self, change: impl FnOnce(&mut Store)) {
        change(&mut self.store.0.lock().unwrap());
        self.store.1.notify_all();
    }
}

impl Store {
    fn add(&mut self, kind: &str, mut pod: Value) {
        pod["metadata"]["resourceVersion"] = (self.events.len() + 1).to_string().into();
        self.events.push(json!({ "type": kind, "object": pod }));
    }

    fn list(&self) -> Value {
        let uid = |event: &Value| event["object"]["metadata"]["uid"].to_string();
        let latest: BTreeMap<_, _> = self.events.iter().map(|event| (uid(event), event)).collect();
        let pods = latest.values().filter(|it| it["type"] == "ADDED").map(|it| &it["object"]);
        let metadata = json!({ "resourceVersion": self.events.len().to_string() });
        json!({ "metadata": metadata, "items": Vec::from_iter(pods) })
    }
}

fn answer(mut stream: TcpStream, (store, changed): &(Mutex<Store>, Condvar)) -> io::Result<()> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let target = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
    let (path, query) = target.split_once('?').unwrap_or_default();
    let query: BTreeMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
    let is_of_node =
        query.get("fieldSelector").is_some_and(|it| *it == format!("spec.nodeName={NODE}"));
    let mut store = store.lock().unwrap();
    let status = match store.refusal {
        Some(status) => status,
        None if !head.contains(&format!("authorization: Bearer {}", ApiServer::TOKEN)) => 401,
        None if path != "/api/v1/pods" || !is_of_node => 403,
        None => 200,
    };
    write!(stream, "HTTP/1.1 {status} \r\nconnection: close\r\n\r\n")?;
    if status != 200 {
        // As a gateway may, it quotes the request.
        return write!(stream, "{}", serde_json::json!({ "message": head.join(" ") }));
    } else if !query.contains_key("watch") {
        store.requests.push("list".into());
        return write!(stream, "{}", store.list());
    }
    store.requests.push("watch".into());
    let mut version: usize = query["resourceVersion"].parse().unwrap();
    while store.refusal.is_none() {
        if version < store.oldest_version {
            return writeln!(stream, "{}", json!({ "type": "ERROR", "object": { "code": 410 } }));
        }
        store.events[version..].iter().try_for_each(|event| writeln!(stream, "{event}"))?;
        version = store.events.len();
        store = changed.wait(store).unwrap();
    }
    Ok(())
}
