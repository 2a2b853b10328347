//! Runs Millpond beside its peers, and prints how many times faster it is.

use std::io::{self, Write};
use std::process::ExitCode;

use millpond_bench::pair::Measured;
use millpond_bench::rows::{ROWS, Row};

const USAGE: &str = "usage: ratios [NAME...] [--json]";

fn main() -> ExitCode {
    let known = ROWS.iter().map(|row| row.name).collect::<Vec<_>>().join(", ");
    let (mut rows, mut json) = (Vec::new(), false);
    for argument in std::env::args_os().skip(1) {
        match &*argument.to_string_lossy() {
            "--json" => json = true,
            "-h" | "--help" => {
                let _ = writeln!(
                    io::stdout(),
                    "{USAGE}\nWith no NAME, all that need no broker run. The rows are: {known}"
                );
                return ExitCode::SUCCESS;
            }
            name => match ROWS.iter().find(|row| row.name == name) {
                Some(row) => rows.push(row),
                None => {
                    eprintln!("ratios: no row is called {name:?}. The rows are: {known}\n{USAGE}");
                    return ExitCode::from(2);
                }
            },
        }
    }
    if rows.is_empty() {
        rows.extend(ROWS.iter().filter(|row| row.name != "kafka"));
    }
    if cfg!(debug_assertions) {
        eprintln!("ratios: this build is not optimised, so its figures mean nothing. Build with --release.");
    }
    match run(&rows, json) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ratios: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(rows: &[&Row], json: bool) -> io::Result<()> {
    let mut out = io::stdout();
    if !json {
        let heads = [
            "name",
            "ours, M rows/s",
            "peer, M rows/s",
            "ratio",
            "quartiles",
            "pairs",
            "CPU ns a row",
            "peer",
        ];
        writeln!(out, "{}", table_line(heads))?;
    }
    for row in rows {
        let Some(Measured {
            ours,
            peer,
            cpu_nanos: (our_cpu, peer_cpu),
            ratio,
            quartiles: (low, high),
            pairs,
        }) = (row.pair)().measure()
        else {
            return Err(io::Error::other(format!("{}: Millpond's output is not the peer's", row.name)));
        };
        if json {
            let name = row.name;
            let figures = format!(r#""ours":{ours:.0},"peer":{peer:.0},"unit":"rows/s","ratio":{ratio:.3}"#);
            let cpu = format!(r#""our_cpu_ns":{our_cpu:.1},"peer_cpu_ns":{peer_cpu:.1}"#);
            writeln!(out, r#"{{"name":"{name}",{figures},{cpu}}}"#)?;
        } else {
            let [ours, peer, ratio] = [ours / 1e6, peer / 1e6, ratio].map(|figure| format!("{figure:.2}"));
            let (spread, pairs) = (format!("{low:.2}-{high:.2}"), pairs.to_string());
            let cpu = format!("{our_cpu:.1}, {peer_cpu:.1}");
            writeln!(
                out,
                "{}",
                table_line([row.name, &ours, &peer, &ratio, &spread, &pairs, &cpu, row.peer])
            )?;
        }
    }
    Ok(())
}

fn table_line([name, ours, peer, ratio, quartiles, pairs, cpu, against]: [&str; 8]) -> String {
    format!(
        "{name:<20} {ours:>14}  {peer:>14}  {ratio:>6}  {quartiles:>11}  {pairs:>5}  {cpu:>14}  {against}"
    )
}
