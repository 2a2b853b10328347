//! Fills `${NAME}` and `${NAME:-default}` in from the environment.

use std::env::{self, VarError};

use millpond_core::settings::quote;

/// Fills in the variables of `text`. The value of a variable is not searched for further variables.
///
/// `count_bytes` is told the length of each value before the value is added, and may refuse it.
pub(super) fn fill(
    mut text: &str,
    mut count_bytes: impl FnMut(usize) -> Result<(), String>,
) -> Result<String, String> {
    let mut filled = String::new();
    while let Some((before, after)) = text.split_once("${") {
        filled.push_str(before);
        if before.ends_with('$') {
            filled.push('{');
            text = after;
            continue;
        }
        let end = closing_brace(after).ok_or(MALFORMED)?;
        let value = look_up(&after[..end])?;
        count_bytes(value.len())?;
        filled.push_str(&value);
        text = &after[end + 1..];
    }
    Ok(filled + text)
}

const MALFORMED: &str = "write a variable as ${NAME} or ${NAME:-default}, and `${` itself as `$${`";

/// The position of the brace that ends a variable. A default may hold pairs of braces, as a template does.
fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 1;
    text.bytes().position(|byte| {
        open += i64::from(byte == b'{') - i64::from(byte == b'}');
        open == 0
    })
}

/// The value of `NAME` or `NAME:-default`.
fn look_up(variable: &str) -> Result<String, String> {
    let (name, default) = match variable.split_once(":-") {
        Some((name, default)) => (name, Some(default)),
        None => (variable, None),
    };
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err(MALFORMED.into());
    }
    if default.is_some_and(|default| default.contains("${")) {
        return Err("a variable's default cannot hold another variable".into());
    }
    match (env::var(name), default) {
        (Ok(value), Some(default)) if value.is_empty() => Ok(default.into()),
        (Ok(value), _) => Ok(value),
        (Err(VarError::NotPresent), Some(default)) => Ok(default.into()),
        (Err(VarError::NotPresent), None) => {
            Err(format!("the variable {} is not set, and has no `:-default`", quote(name)))
        }
        (Err(VarError::NotUnicode(_)), _) => Err(format!("the variable {} is not UTF-8", quote(name))),
    }
}
