//! Paths and topics made from records.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray, TimestampSecondArray};
use millpond::*;

use crate::probe::assert_error;

fn render(template: &str, columns: Vec<(&str, ArrayRef)>, escape: Escape) -> Vec<String> {
    let (template, batch) =
        (Template::parse(template).unwrap(), RecordBatch::try_from_iter(columns).unwrap());
    let mut bound = template.bind("my_table", &batch);
    (0..batch.num_rows()).map(|row| bound.render(row, escape).unwrap_or("<none>").to_owned()).collect()
}

fn texts(texts: &[Option<&str>]) -> ArrayRef {
    Arc::new(StringArray::from(texts.to_vec()))
}

#[test]
fn a_time_is_written_in_its_own_offset() {
    let times =
        TimestampSecondArray::from(vec![Some(0), Some(53_999), Some(54_000), None]).with_timezone("+09:00");
    let paths = render("lake/{table}/day={at:%F}/{{x}}", vec![("at", Arc::new(times))], Escape::Path);
    let days = ["1970-01-01", "1970-01-01", "1970-01-02", "__HIVE_DEFAULT_PARTITION__"];
    assert_eq!(paths, days.map(|day| format!("lake/my_table/day={day}/{{x}}")));
    let spelled = texts(&[Some("2026-03-01T23:10:00-05:00"), Some("../x")]);
    assert_eq!(render("{at:%Y/%m/%H}", vec![("at", spelled)], Escape::Path), ["2026/03/23", "%2E.%2Fx"]);
}

#[test]
fn any_text_is_one_harmless_name_of_its_own() {
    let long = ["é".repeat(5000) + "a", "é".repeat(5000) + "b"];
    let hostile = [
        "..",
        ".",
        "",
        "a/b",
        "a%2Fb",
        "a_x2Fb",
        "\0",
        "/etc",
        "a\\b",
        "a b",
        "NULL",
        "_a",
        "__HIVE_DEFAULT_PARTITION__",
        "__EMPTY__",
        "_xFFnull",
    ];
    let values =
        Vec::from_iter(hostile.into_iter().chain(long.iter().map(String::as_str)).map(Some).chain([None]));
    for escape in [Escape::Path, Escape::Topic] {
        let names = render("{v}", vec![("v", texts(&values))], escape);
        assert_eq!(HashSet::<&String>::from_iter(&names).len(), values.len());
        for name in names {
            assert!(
                (1..=120).contains(&name.len())
                    && !name.starts_with('.')
                    && !name.contains(['/', '\\', '\0']),
                "{name}"
            );
            assert!(
                escape == Escape::Path
                    || name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)),
                "{name}"
            );
        }
    }
    assert_eq!(render("{v}", vec![("v", texts(&[Some("line.a_1-é")]))], Escape::Path), ["line.a_1-é"]);
    assert_eq!(render("{v}", vec![("v", texts(&[Some("a/b"), None]))], Escape::None), ["a/b", "<none>"]);
}

#[test]
fn two_values_in_one_name_stay_apart() {
    let columns = vec![("a", texts(&[Some("x-y"), Some("x")])), ("b", texts(&[Some("z"), Some("y-z")]))];
    assert_eq!(render("{a}-{b}/{a}", columns, Escape::Path), ["x%2Dy-z/x-y", "x-y%2Dz/x"]);
    let columns = vec![("a", texts(&[Some("p-"), Some("p")])), ("b", texts(&[Some("x2D"), Some("x2D-")]))];
    let topics = render("{a}_{b}", columns, Escape::Topic);
    assert_ne!(topics[0], topics[1]);
    for template in ["{a}{b}", "lake/{a}x{table}{b}/"] {
        assert_error(
            Template::parse(template).unwrap().check_names(),
            ErrorKind::Config,
            &["no sign between"],
        );
    }
    Template::parse("{table}{a}{at:%F}/{b}.{c}").unwrap().check_names().unwrap();
}

#[test]
fn long_values_share_the_room_of_their_name() {
    let long = ["x".repeat(119) + "a", "x".repeat(119) + "b"];
    let column = texts(&[Some(&long[0]), Some(&long[1])]);
    let paths = render("lake/country={a}-region={a}-{a}.json/{a}", vec![("a", column)], Escape::Path);
    let names = Vec::from_iter(paths[0].split('/'));
    assert!(paths[0] != paths[1] && names[1].len() <= 200 && names[2] == long[0], "{paths:?}");
}

#[test]
fn a_wrong_template_is_refused_with_its_column() {
    for (template, words) in [
        ("a/{b", "column 3 "),
        ("a}", "closes nothing"),
        ("{}", "name must follow"),
        ("{a:%Q}", "time format"),
        ("{a b}", "backticks"),
    ] {
        assert_error(Template::parse(template), ErrorKind::Config, &[words]);
    }
    Template::parse(&"x".repeat(4096)).unwrap();
    assert_error(Template::parse(&"{a}".repeat(1 << 20)), ErrorKind::Limit, &["4096"]);
}

#[test]
fn a_partition_s_value_is_escaped_only_where_a_reader_or_a_file_system_needs_it() {
    let cases = [
        (Some(""), ""),
        (Some(".."), ".."),
        (Some("_São Paulo, SP+€"), "_São Paulo, SP+€"),
        (Some("a/b=%~*\n\u{202e}"), "a%2Fb%3D%25%7E%2A%0A%E2%80%AE"),
        (Some("Null"), "%4Eull"),
        (Some("__HIVE_DEFAULT_PARTITION__"), "%5F_HIVE_DEFAULT_PARTITION__"),
        (None, "__HIVE_DEFAULT_PARTITION__"),
    ];
    let paths = render("k={v}/lake/k={v}", vec![("v", texts(&cases.map(|(text, _)| text)))], Escape::Path);
    assert_eq!(paths, cases.map(|(_, name)| format!("k={name}/lake/k={name}")));
    let others = render("k=1/{v}/={v}/k={v}.json", vec![("v", texts(&[Some("..")]))], Escape::Path);
    assert_eq!(others, ["k=1/%2E./=%2E./k=%2E..json"]);
}

#[test]
fn a_path_lists_its_folders_that_have_a_key() {
    let template =
        Template::parse("a=1/{table}/r={id.h}/t={table}/y={t:%Y/m=%m}/x={a}-{b}/{a}={b}/last={z}").unwrap();
    let keys = |ends_in_folder| {
        let spell = |FolderKey { key, field }| format!("{key}:{}", field.unwrap_or_default().join("."));
        Vec::from_iter(template.folder_keys(ends_in_folder).into_iter().map(spell))
    };
    assert_eq!(keys(true), ["a:", "r:id.h", "t:", "y:", "m:", "x:", "last:z"]);
    assert_eq!(keys(false), keys(true)[..6]);
}
