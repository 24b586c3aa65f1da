//! INPUT from standard input and from a server.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::{fs, thread};

use rootward_tests::{CommandExt as _, data, rootward, rootward_path};

/// Answers one request, and gives its own address.
fn serve(status: &'static str, body: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
        write!(client, "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
        client.write_all(&body).unwrap();
    });
    address
}

#[test]
fn standard_input_and_a_url_give_what_the_file_does() {
    let path = data("go-types-heap.pb.gz");
    let expected = rootward().arg("report").arg(&path).succeeds().stdout;
    let piped = |words: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("cat $1 | $0 {words}")]).arg(rootward_path()).arg(&path).finish()
    };
    assert_eq!(piped("report -").stdout, expected);
    assert!(piped("diff - -").stderr.contains("standard input: it can be read only once"));
    let url = format!("HTTP://{}/debug/pprof/heap", serve("200 OK", fs::read(&path).unwrap()));
    assert_eq!(rootward().args(["report", &url]).succeeds().stdout, expected);
}

#[test]
fn a_servers_refusal_is_told_without_the_urls_secrets() {
    let address = serve("404 Not Found", b"Unknown profile\n".to_vec());
    let url = format!("http://me:secret@{address}/debug/pprof/haep?token=secret");
    let message = rootward().args(["report", &url]).fails(1);
    assert!(message.contains("/haep: the server answered 404 Not Found: Unknown profile"));
    assert!(!message.contains("secret"), "{message}");
    let message = rootward().args(["report", &format!("{address}/debug/pprof/heap")]).fails(1);
    assert!(message.contains("a URL starts with http://"), "{message}");
}
