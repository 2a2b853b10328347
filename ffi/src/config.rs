//! Settings, from YAML and from calls.

use std::ffi::{CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;

use millpond::{Builder, Egress};

use crate::arguments::{checked_bytes, checked_slice, checked_text, not_null, store};
use crate::boundary::{catch_errors, create_handle, ignore_panic};
use crate::c_string::c_string;
use crate::logger::read_logger;
use crate::record::{read_predicate, read_router};
use crate::sink::HostSink;
use crate::status::FfiResult;
use crate::{
    millpond_error, millpond_logger, millpond_predicate, millpond_router, millpond_sink, millpond_status,
};

/// Settings, and the callbacks that they name. One thread uses a millpond_config at a time.
///
/// A wrong key or value is reported when the settings are checked or opened, not when it is set.
pub struct millpond_config {
    pub(crate) builder: Builder,
    printed: CString,
}

impl From<Builder> for millpond_config {
    fn from(builder: Builder) -> Self {
        Self { builder, printed: CString::default() }
    }
}

/// A key of the YAML form, and its value as text with no quotes.
#[repr(C)]
pub struct millpond_option {
    /// Such as "batch_size".
    pub key: *const c_char,
    /// Such as "8192".
    pub value: *const c_char,
}

fn builder(config: Option<&mut millpond_config>) -> FfiResult<&mut Builder> {
    Ok(&mut not_null(config, "config")?.builder)
}

/// Makes settings with no egress, in which every key has its default.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_config_new(
    out: Option<&mut *mut millpond_config>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create_handle(out, error, || Ok(Builder::new().into()))
}

/// Reads YAML text, which later calls may add to. Fails with MILLPOND_CONFIG if it is not YAML.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_config_from_yaml(
    yaml: *const c_char,
    out: Option<&mut *mut millpond_config>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create_handle(out, error, || {
        // SAFETY: the header requires `yaml` to be null or a C string.
        let yaml = unsafe { checked_text(yaml, "yaml") }?;
        Ok(Builder::from_yaml(yaml)?.into())
    })
}

/// Reads a YAML file, whose path need not be UTF-8. Fails with MILLPOND_CONFIG if it cannot.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_config_from_file(
    path: *const c_char,
    out: Option<&mut *mut millpond_config>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create_handle(out, error, || {
        // SAFETY: the header requires `path` to be null or a C string.
        let path = unsafe { checked_bytes(path.cast(), usize::MAX, "path") }?;
        Ok(Builder::from_file(OsStr::from_bytes(path))?.into())
    })
}

/// Sets any key of the YAML form by its dotted path, such as "batching.batch_size" or "egress.0.path". An
/// item of a list is named by its position or by its `name`, and the position after the last adds an item.
/// Environment variables in `value` are not expanded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_config_set(
    config: Option<&mut millpond_config>,
    key: *const c_char,
    value: *const c_char,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    catch_errors(error, || {
        // SAFETY: the header requires `key` and `value` to be null or C strings.
        let (key, value) = unsafe { (checked_text(key, "key")?, checked_text(value, "value")?) };
        builder(config)?.set(key, value);
        Ok(())
    })
}

/// Adds an egress after the existing ones. `sink_type` is a `type` of the YAML form, such as "parquet", or
/// "!host NAME" for a registered sink.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_config_add_egress(
    config: Option<&mut millpond_config>,
    sink_type: *const c_char,
    options: *const millpond_option,
    option_count: usize,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    catch_errors(error, || {
        // SAFETY: the header requires `options` to be null or an array of `option_count`, and each text to
        // be null or a C string.
        let egress = unsafe {
            let mut egress = Egress::new(checked_text(sink_type, "sink_type")?);
            for option in checked_slice(options, option_count, "options")? {
                egress = egress.set(
                    checked_text(option.key, "option.key")?,
                    checked_text(option.value, "option.value")?,
                );
            }
            egress
        };
        builder(config)?.add_egress(egress);
        Ok(())
    })
}

/// How many egresses there are, which is the position that the next one gets.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_config_egress_count(config: Option<&millpond_config>) -> usize {
    ignore_panic(|| config.map_or(0, |config| config.builder.egress_count()))
}

/// Makes `type: !host NAME` mean this sink. The sink serves one egress of one pipeline.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_config_register_sink(
    config: Option<&mut millpond_config>,
    name: *const c_char,
    sink: *const millpond_sink,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    catch_errors(error, || {
        // SAFETY: the header requires `sink` to be null or readable for its `struct_size`, and `name` to be
        // null or a C string.
        let (sink, name) = unsafe { (HostSink::read(sink)?, checked_text(name, "name")?) };
        builder(config)?.register_sink(name, sink);
        Ok(())
    })
}

/// Makes `when: !host NAME` mean this predicate. The predicate is destroyed once the settings, and every
/// handle that was opened from them, are freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_config_register_predicate(
    config: Option<&mut millpond_config>,
    name: *const c_char,
    predicate: *const millpond_predicate,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    catch_errors(error, || {
        // SAFETY: the header requires `predicate` to be null or readable for its `struct_size`, and `name`
        // to be null or a C string.
        let (predicate, name) = unsafe { (read_predicate(predicate)?, checked_text(name, "name")?) };
        builder(config)?.register_predicate(name, predicate);
        Ok(())
    })
}

/// Makes `path_router: !host NAME` mean this router. The router is destroyed once the settings are freed
/// and the sinks that use it have ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_config_register_router(
    config: Option<&mut millpond_config>,
    name: *const c_char,
    router: *const millpond_router,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    catch_errors(error, || {
        // SAFETY: the header requires `router` to be null or readable for its `struct_size`, and `name` to
        // be null or a C string.
        let (router, name) = unsafe { (read_router(router)?, checked_text(name, "name")?) };
        builder(config)?.register_router(name, router);
        Ok(())
    })
}

/// Sets the logger of the pipelines and streams that are opened from now on. The logger is destroyed once
/// the settings, and every handle that was opened from them, are freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_config_set_logger(
    config: Option<&mut millpond_config>,
    log: *const millpond_logger,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    catch_errors(error, || {
        // SAFETY: the header requires `log` to be null or readable for its `struct_size`.
        let log = unsafe { read_logger(log) }?;
        builder(config)?.with_logger(log);
        Ok(())
    })
}

/// Checks the settings, and opens nothing. Fails with MILLPOND_CONFIG. `yaml` may be NULL, and otherwise
/// receives the settings with every default filled in. That text is valid until the next check, or until
/// the settings are freed.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_config_check(
    config: Option<&mut millpond_config>,
    yaml: Option<&mut *const c_char>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    catch_errors(error, || {
        let config = not_null(config, "config")?;
        config.printed = c_string(&config.builder.build()?.to_string());
        store(yaml, config.printed.as_ptr());
        Ok(())
    })
}

/// Frees the settings. Pipelines and streams that were opened from them keep running.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_config_free(config: Option<Box<millpond_config>>) {
    ignore_panic(|| drop(config));
}
