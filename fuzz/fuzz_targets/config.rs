//! Reads any text as YAML. The text must be refused with a message, or give settings that print as
//! YAML which reads back to the same settings. Nothing is opened.
#![no_main]

use millpond::{Builder, Config, ErrorKind, Result, sink_fn};

fn read(text: &str) -> Result<Config> {
    Builder::from_yaml(text)?
        .register_predicate("f", |_| true)
        .register_sink("s", sink_fn(|_| Ok(())))
        .build()
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    match read(text) {
        Ok(config) => {
            let printed = config.to_string();
            let again = read(&printed).unwrap_or_else(|error| panic!("{error}, in\n{printed}"));
            assert_eq!(again.to_string(), printed);
        }
        Err(error) => {
            assert!(matches!(error.kind(), ErrorKind::Config | ErrorKind::Limit), "{error:?}");
            assert!(!error.message().is_empty());
        }
    }
});
