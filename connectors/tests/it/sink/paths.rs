//! Templates, routers, and paths that cannot work.

use std::fs;

use millpond_connectors::sink::SinkSettings;
use millpond_core::settings::HostRef;
use millpond_core::{ErrorKind, Record, Router};

use super::*;

fn partitioned(range: Range<i64>, partitions: i64) -> RecordBatch {
    batch([("id", integers(range.clone())), ("p", integers(range.map(|id| id % partitions)))])
}

#[test]
fn a_path_that_cannot_work_is_an_error_at_open_that_names_it() {
    let fixture = SinkFixture::new();
    fs::write(fixture.path("file"), "").unwrap();
    fs::create_dir(fixture.path("folder")).unwrap();
    let refusal = |template| sink::jsonl(&JsonlOptions::new(template), &fixture.log).err().unwrap();
    for (path, cause) in [
        ("file/", "file"),
        ("out.gz", "out.gz\" names a compressed file"),
        ("file/deeper/{table}/", "file: a file has that name"),
        ("file/out.ndjson", "file"),
        ("file/{table}.ndjson", "file"),
        ("folder", "folder is a folder; end the path with /"),
    ] {
        let error = refusal(fixture.template(path));
        assert!(
            error.kind() == ErrorKind::Config && error.message().contains(&format!("/{cause}")),
            "{error}"
        );
    }
    assert!(refusal(Template::parse("ftp://lake/").unwrap()).message().contains("is a URL"));
    let mut options = JsonlOptions::new(fixture.template("lake/"));
    options.rolling.max_file_rows = Some(0);
    assert_eq!(options.check().unwrap_err().message(), "max_file_rows must be above 0");
}

#[test]
fn hostile_values_each_get_one_folder_of_their_own_inside_the_lake() {
    let long = "é".repeat(400);
    let names =
        ["..", ".", "", "../../out", "/abs", "a/b", "a%2Fb", "a\\b", "\0", "a\nb", "{x}", &long, &long[2..]];
    for path in ["lake/{name}/", "lake/name={name}/"] {
        let fixture = SinkFixture::new();
        let mut running = fixture.run(fixture.jsonl(path, |_| {}));
        running.push("../table", batch([("name", texts(names))]));
        running.finish();
        assert_eq!(fixture.rows_per_file(), vec![1; names.len()]);
        assert!(fixture.files().iter().all(|file| file.ancestors().nth(2).unwrap() == fixture.path("lake")));
    }
}

#[test]
fn more_partitions_than_open_files_get_one_file_each_and_keep_their_order() {
    let fixture = SinkFixture::new();
    let mut running = fixture.run(fixture.jsonl("p={p}/", |options| options.rolling.max_open_files = 30));
    for flush in 0..3 {
        running.push("t", partitioned(flush * 200..flush * 200 + 200, 40));
    }
    wait_until(|| fixture.open_files() == 30);
    running.finish();
    assert_eq!((fixture.files().len(), fixture.warnings_about("")), (40, 0));
    for partition in 0..40 {
        let rows =
            all_files(&fixture.path(&format!("p={partition}"))).into_iter().flat_map(|file| read(&file));
        assert!(rows.map(|row| row["id"].as_i64().unwrap()).eq((partition..600).step_by(40)));
    }
}

#[test]
fn a_roll_may_have_max_partitions_and_one_more_spares_the_rows_before_it() {
    let fixture = SinkFixture::new();
    let mut running = fixture.run(fixture.jsonl("{id}/", |options| options.rolling.max_partitions = 3));
    running.push("t", ids(0..3));
    running.publisher.flush().unwrap();
    running.push("t", ids(3..6));
    running.push("t", ids(5..7));
    let report = running.close();
    assert_eq!((report.delivered, fixture.ids()), (6, Vec::from_iter(0..6)));
    assert!(
        report.error.unwrap().message().contains(r#"max_partitions (3) files at once, the next in "6/""#)
    );
}

#[test]
fn a_template_without_a_final_slash_appends_to_a_file_for_each_value() {
    let fixture = SinkFixture::new();
    let sink = fixture.jsonl("logs/{table}-{p}.ndjson", |options| options.rolling.max_open_files = 2);
    fixture.write(sink, [partitioned(0..6, 3), partitioned(6..9, 3)]);
    assert_eq!(fixture.files(), [0, 1, 2].map(|p| fixture.path(&format!("logs/t-{p}.ndjson"))));
    assert_eq!(fixture.ids(), [0, 3, 6, 1, 4, 7, 2, 5, 8]);
}

fn routed(fixture: &SinkFixture, routes: &[&str], with_error_output: bool) -> EgressReport {
    let router: Router =
        Arc::new(|record: &Record<'_>| Some(record.table().to_owned()).filter(|to| to != "none"));
    let sink = fixture.jsonl("lake/", |options| options.path_router = Some(HostRef::unnamed(router)));
    let mut running = fixture.run_with(sink, |options| {
        options.error_output =
            with_error_output.then(|| EgressOptions::new("bad", fixture.jsonl("rejects", |_| {})));
    });
    routes.iter().zip(0..).for_each(|(route, id)| running.push(route, ids(id..id + 1)));
    running.close()
}

#[test]
fn a_router_chooses_folders_and_drops_records() {
    let fixture = SinkFixture::new();
    let report = routed(&fixture, &["eu/2026", "none", "./eu//2026/", "us"], false);
    assert_eq!((report.delivered, report.dropped), (3, 1));
    let folders: Vec<_> = fixture.files().iter().map(|file| file.parent().unwrap().to_owned()).collect();
    assert_eq!(
        (folders, fixture.ids()),
        (vec![fixture.path("lake/eu/2026"), fixture.path("lake/us")], vec![0, 2, 3])
    );
}

#[test]
fn a_router_cannot_leave_the_folder() {
    let fixture = SinkFixture::new();
    let outside = fixture.path("outside");
    let report = routed(&fixture, &["../outside", outside.to_str().unwrap(), "a/../../outside", "ok"], true);
    assert_eq!((report.delivered, report.dead_lettered, outside.exists()), (1, 3, false));
    let rejected = &read(&fixture.path("rejects"))[0];
    assert_eq!(rejected["raw"], r#"{"id":0}"#);
    assert!(rejected["error"].as_str().unwrap().contains(r#""../outside", which leaves the sink's folder"#));

    let error = routed(&fixture, &["../outside"], false).error.unwrap();
    assert!(error.message().contains("leaves the sink's folder") && !outside.exists(), "{error}");
}

#[test]
fn a_route_has_1024_bytes_and_255_a_name_and_no_more() {
    let fixture = SinkFixture::new();
    let deep = |bytes: usize| format!("{}/", "d".repeat(99)).repeat(bytes / 100) + &"e".repeat(bytes % 100);
    let routes = ["n".repeat(255), deep(1024), "n".repeat(256), deep(1025), deep(1_000_001)];
    let report = routed(&fixture, &Vec::from_iter(routes.iter().map(String::as_str)), true);
    assert_eq!((report.delivered, report.dead_lettered), (2, 3));
    assert!(routes[..2].iter().all(|route| all_files(&fixture.path("lake").join(route)).len() == 1));
    for rejected in read(&fixture.path("rejects")) {
        let error = rejected["error"].as_str().unwrap();
        assert!(error.contains("255 bytes a name and 1024 in all") && error.len() < 2000, "{error:.3000}");
    }
}
