//! The place that an error of a configuration or of an input carries.

use millpond::{Builder, Config, Error};

fn place(error: &Error) -> (Option<&str>, Option<&str>, Option<u64>) {
    (error.key(), error.file(), error.line())
}

#[test]
fn a_wrong_setting_has_its_key_and_the_file_and_line_where_it_was_written() {
    let text = "egress:\n  - type: drop\n    batch_size: many\n";
    assert_eq!(place(&Config::from_yaml(text).unwrap_err()), (Some("egress.0.batch_size"), None, Some(3)));

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a: b.yaml");
    std::fs::write(&path, text).unwrap();
    let error = Builder::from_file(&path).unwrap().build().unwrap_err();
    assert_eq!(place(&error), (Some("egress.0.batch_size"), path.to_str(), Some(3)));
}

#[test]
fn a_line_past_a_limit_has_its_file_its_number_and_the_key_of_the_limit() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("max_line_bytes.ndjson");
    std::fs::write(&path, "{\"a\":1}\n{\"b\":[[[1]]]}\n").unwrap();
    let text = format!(
        "limits: {{max_depth: 2}}\nstreams:\n  - input: {{type: file, path: {path:?}}}\n    \
         pipeline: {{processors: [{{type: json_to_arrow}}]}}\n    egress: [{{type: drop}}]\n"
    );
    let error = Config::from_yaml(&text).unwrap().open_streams().unwrap().run().unwrap_err();
    assert_eq!(place(&error), (Some("limits.max_depth"), path.to_str(), Some(2)), "{error}");
}
