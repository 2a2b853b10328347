//! The endpoint of a host's pipeline.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::mpsc;

use millpond::{Builder, Egress, Error, Logger, Row, sink_fn};

#[derive(Row)]
struct Login {
    password: &'static str,
}

fn get(address: &str, path: &str) -> String {
    let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

#[test]
fn a_pipeline_serves_its_stats_with_no_errors_text_until_it_is_closed() {
    let (lines, logged) = mpsc::channel();
    let pipeline = Builder::new()
        .with_metrics(0)
        .with_logger(Logger::new(move |_, line| _ = lines.send(line.to_owned())))
        .add_egress(Egress::sink(sink_fn(|_| Err(Error::fatal("cannot store hunter2")))).name("out"))
        .open()
        .unwrap();
    let line = logged.recv().unwrap();
    let address = line.split('/').nth(2).unwrap();
    assert!(address.starts_with("127.0.0.1:") && get(address, "/healthz").starts_with("HTTP/1.1 200"));

    let mut publisher = pipeline.publisher().unwrap();
    publisher.publish(&pipeline.layout("logins").unwrap(), &Login { password: "hunter2" }).unwrap();
    publisher.flush().unwrap_err();
    let (health, metrics) = (get(address, "/healthz"), get(address, "/metrics"));
    assert!(health.starts_with("HTTP/1.1 503") && health.ends_with("\r\n\r\nout: failed\n"), "{health}");
    assert!(metrics.ends_with(&millpond::prometheus_text(&pipeline.stats())), "{metrics}");
    assert!(metrics.contains("\nmillpond_published_records_total 1\n") && !metrics.contains("hunter2"));

    let _silent = TcpStream::connect(address).unwrap();
    pipeline.close().unwrap_err();
    Builder::new().with_metrics(address).add_egress(Egress::new("drop")).open().expect("the port is free");
}
