//! Pipelines that their program does not close.

use std::process::Command;

use millpond::{Builder, Durability, Egress, Error, ErrorKind, Row, sink_fn};

#[derive(Row)]
struct Number {
    n: u64,
}

/// Set in a child that runs the test's other half.
const CHILD: &str = "MILLPOND_TEST_CHILD";

#[test]
fn exit_writes_what_an_open_pipeline_holds_and_prints_a_loss() {
    if std::env::var_os(CHILD).is_some() {
        let broken = Egress::sink(sink_fn(|_| Err(Error::fatal("broken")))).flush_interval(None);
        let pipeline =
            Builder::new().add_egress(Egress::jsonl("out.ndjson")).add_egress(broken).open().unwrap();
        let mut publisher = pipeline.publisher().unwrap();
        publisher.publish(&pipeline.layout("t").unwrap(), &Number { n: 7 }).unwrap();
        std::process::exit(3);
    }
    let (folder, test) = (tempfile::tempdir().unwrap(), std::thread::current());
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", test.name().unwrap()]).env(CHILD, "").current_dir(&folder);
    let output = child.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(3) && printed.contains("1 are in doubt"), "{printed}");
    assert_eq!(std::fs::read_to_string(folder.path().join("out.ndjson")).unwrap(), "{\"n\":7}\n");
}

#[test]
fn a_log_follows_a_lone_host_sink_with_no_name_and_refuses_to_guess_between_two() {
    for sinks in [1, 2] {
        let folder = tempfile::tempdir().unwrap();
        let open = |names: &[&str]| {
            let mut builder = Builder::new();
            for index in 0..sinks {
                let egress = Egress::sink(sink_fn(|_| Ok(()))).flush_interval(None);
                builder
                    .add_egress(names.get(index).into_iter().fold(egress, |egress, name| egress.name(name)));
            }
            builder.with_durability(Durability::new(folder.path().display())).open()
        };
        let first = open(&[]).unwrap();
        let mut publisher = first.publisher().unwrap();
        publisher.publish(&first.layout("t").unwrap(), &Number { n: 7 }).unwrap();
        first.cancel().unwrap();

        if sinks == 2 {
            let error = open(&[]).unwrap_err();
            assert!(
                error.kind() == ErrorKind::Wal && error.message().contains("cannot tell apart"),
                "{error}"
            );
        }
        let second = open(if sinks == 2 { &["host", "host-2"] } else { &[] });
        let report = second.unwrap().close().unwrap();
        assert_eq!(Vec::from_iter(report.egress.iter().map(|line| line.delivered)), vec![1; sinks]);
    }
}
