use std::path::Path;
use std::{env, fs};

#[test]
fn the_committed_header_is_the_generated_one() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let macros = fs::read_to_string(root.join("fields.h")).unwrap();
    config.after_includes = config.after_includes.map(|start| format!("{start}\n\n{}", macros.trim_end()));
    let bindings = cbindgen::Builder::new().with_config(config).with_src(root.join("src/lib.rs")).generate();
    let mut generated = Vec::new();
    bindings.unwrap().write(&mut generated);
    // Rust's `usize` stands for both `size_t` and `uintptr_t`, and cbindgen has one name for it.
    let generated = String::from_utf8(generated).unwrap().replace("size_t user_data", "uintptr_t user_data");
    // A struct that points to its own type needs a tag, and cbindgen gives tags to all structs or
    // to none.
    let field = generated[..generated.find("} millpond_field;").unwrap()].rfind("struct {").unwrap();
    let mut generated = generated.replace("millpond_field *children", "struct millpond_field *children");
    generated.insert_str(field + "struct ".len(), "millpond_field ");

    let header = root.join("../include/millpond.h");
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&header, &generated).unwrap();
    }
    assert!(
        fs::read_to_string(header).unwrap() == generated,
        "include/millpond.h is stale; run UPDATE_HEADER=1 cargo test -p millpond-ffi"
    );
}
