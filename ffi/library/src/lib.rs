//! Links the entry points of `millpond-ffi` into the shared and the static library.

pub use millpond_ffi::*;

/// `crc-fast`, a dependency of the S3 client, has a C interface of its own, which cargo would
/// export from this library too. The linker does not export a symbol that any object marks as
/// hidden.
#[cfg(all(feature = "s3", target_os = "linux"))]
macro_rules! hide_crc_fast {
    ($($name:ident)+) => {
        std::arch::global_asm!($(concat!(".hidden crc_fast_", stringify!($name))),+);
    };
}

#[cfg(all(feature = "s3", target_os = "linux"))]
hide_crc_fast! {
    checksum checksum_combine checksum_combine_with_params checksum_file checksum_file_with_params
    checksum_with_params clear_error crc32_iscsi crc32_iso_hdlc crc64_nvme digest_combine digest_finalize
    digest_finalize_reset digest_free digest_get_amount digest_get_state digest_new
    digest_new_with_init_state digest_new_with_params digest_reset digest_update error_message
    get_calculator_target get_custom_params get_last_error get_version
}
