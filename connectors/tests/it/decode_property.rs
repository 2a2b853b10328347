//! Random lines, some of them damaged, against serde_json. A failure prints its seed.

use fastrand::Rng;
use millpond_connectors::json::decode::DecodeOptions;
use millpond_core::ErrorKind;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::decoded::{decode, decode_with, same};

fn digits(random: &mut Rng, most: usize) -> String {
    (0..random.usize(1..=most)).map(|_| random.digit(10)).collect()
}

fn number(random: &mut Rng) -> String {
    let sign = if random.u8(..4) == 0 { "-" } else { "" };
    let whole = random.u64(..) >> random.u32(1..64);
    match random.u8(..6) {
        0 => format!("{sign}{whole}.{}", digits(random, 20)),
        1 => format!("{sign}{}.{}", whole % 1000, digits(random, 14)),
        2 => format!("{sign}{whole}e{}", random.i32(-330..280)),
        3 if random.u8(..8) == 0 => random.u64(..).to_string(),
        _ => format!("{sign}{}", whole >> 8),
    }
}

fn string(random: &mut Rng) -> String {
    const PIECES: [&str; 9] =
        ["a", "plain text, {and} [more]", "é", "𝄞", "\\n", "\\\"", "\\\\", "\\u00e9", "\\ud834\\udd1e"];
    format!("\"{}\"", String::from_iter((0..random.usize(..6)).map(|_| random.choice(PIECES).unwrap())))
}

fn space(random: &mut Rng) -> &'static str {
    [" ", "\n  "].get(random.usize(..12)).unwrap_or(&"")
}

/// A random value. Its kind nearly always depends only on `key`, so that conflicts are rare.
fn value(random: &mut Rng, key: usize, depth: usize) -> String {
    let kind = if random.u8(..60) == 0 { random.usize(..) } else { key };
    let text = match kind % 7 {
        _ if random.u8(..8) == 0 => "null".into(),
        0 => number(random),
        1 => string(random),
        2 => random.bool().to_string(),
        3 => random.i32(..).to_string(),
        _ if depth == 0 => "null".into(),
        4 => object(random, depth - 1),
        _ => format!(
            "[{}]",
            Vec::from_iter((0..random.usize(..4)).map(|_| value(random, key / 2 + 2, depth - 1))).join(",")
        ),
    };
    format!("{}{text}{}", space(random), space(random))
}

fn object(random: &mut Rng, depth: usize) -> String {
    let mut keys = Vec::from_iter((0..14).filter(|_| random.u8(..3) == 0));
    if random.u8(..6) == 0 {
        keys.push(random.usize(..14));
        random.shuffle(&mut keys);
    }
    let member =
        |key: usize| format!("{}\"{}{key}\":{}", space(random), "key".repeat(key), value(random, key, depth));
    format!("{{{}}}", Vec::from_iter(keys.into_iter().map(member)).join(","))
}

fn line(random: &mut Rng) -> Vec<u8> {
    let mut line = object(random, 2).into_bytes();
    let at = random.usize(..line.len());
    match random.u8(..16) {
        0 => line.truncate(at),
        1 => line[at] = *random.choice(b"\"\\{}[],:0-.en \xff\x01").unwrap(),
        2 => _ = line.remove(at),
        _ => {}
    }
    line
}

#[test]
fn random_lines_decode_as_serde_json_reads_them_however_they_are_grouped() {
    let mut kept_in_all = 0;
    for seed in 0..150 {
        let mut random = Rng::with_seed(seed);
        let lines = Vec::from_iter((0..30).map(|_| line(&mut random)));
        let decoded = decode(&lines);
        let (mut rows, mut kept) = (decoded.rows.iter(), Vec::new());
        for (index, line) in lines.iter().enumerate() {
            let rejected = decoded.rejected.iter().find(|(line, _)| *line == index + 1);
            let place = format!("seed {seed}: {} {rejected:?}", String::from_utf8_lossy(line));
            match (serde_json::from_slice::<Value>(line), rejected.map(|(_, error)| error.kind())) {
                (Ok(expected), None) => {
                    assert!(same(rows.next().unwrap(), &expected), "{place}");
                    kept.push(line);
                }
                (Ok(expected), Some(kind)) => {
                    assert_eq!(kind == ErrorKind::Conflict, expected.is_object(), "{place}")
                }
                (Err(error), _) if error.to_string().contains("out of range") => {}
                // When serde_json skips a string, it does not ask that its surrogates are paired.
                (Err(_), kind)
                    if str::from_utf8(line)
                        .is_ok_and(|it| serde_json::from_str::<IgnoredAny>(it).is_ok()) =>
                {
                    assert_ne!(kind, Some(ErrorKind::Invalid), "{place}");
                    kept.extend(kind.is_none().then(|| rows.next()).map(|_| line));
                }
                (Err(_), kind) => assert_eq!(kind, Some(ErrorKind::Invalid), "{place}"),
            }
        }
        kept_in_all += kept.len();
        assert_eq!(decode(&kept).batches, decoded.batches, "seed {seed}: a rejected line left a trace");
        let grouped = decode_with(&DecodeOptions::default(), &lines, random.usize(1..8));
        assert_eq!(grouped.rejected, decoded.rejected, "seed {seed}");
        assert!(grouped.rows.iter().zip(&decoded.rows).all(|(a, b)| same(a, b)), "seed {seed}");
    }
    assert!(kept_in_all > 2000, "only {kept_in_all} lines were sound");
}

#[test]
fn random_fractions_have_the_bits_that_the_standard_library_gives_them() {
    let mut random = Rng::with_seed(7);
    let numbers =
        Vec::from_iter((0..20_000).map(|_| number(&mut random)).filter(|text| text.contains(['.', 'e'])));
    let decoded = decode(&Vec::from_iter(numbers.iter().map(|text| format!(r#"{{"a":{text}}}"#))));
    let vanishes = |text: &String| {
        text.parse::<f64>() == Ok(0.0) && text.split(['e', 'E']).next().unwrap().parse::<f64>() != Ok(0.0)
    };
    let numbers = Vec::from_iter(numbers.into_iter().filter(|text| !vanishes(text)));
    assert_eq!(decoded.rows.len(), numbers.len());
    for (row, text) in decoded.rows.iter().zip(&numbers) {
        assert_eq!(row["a"].as_f64().unwrap().to_bits(), text.parse::<f64>().unwrap().to_bits(), "{text}");
    }
}
