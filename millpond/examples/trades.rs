//! Publishes a million structs: all of them to Parquet, and the largest to standard output too.
//!
//! ```sh
//! cargo run --release --example trades
//! ```

use std::time::SystemTime;

use millpond::{Builder, Egress, Row};

#[derive(Row)]
struct Trade<'a> {
    time: SystemTime,
    id: u64,
    symbol: &'a str,
    price: f64,
    quantity: u32,
}

fn main() -> millpond::Result<()> {
    let pipeline = Builder::new()
        .add_egress(Egress::parquet("lake/{table}/").batch_size(8192))
        .add_egress(Egress::stdout().when("quantity >= 99999"))
        .open()?;
    let trades = pipeline.layout::<Trade>("trades")?;
    let mut publisher = pipeline.publisher()?;

    for id in 0..1_000_000 {
        let symbol = ["ASH", "ELM", "OAK"][id as usize % 3];
        let (price, quantity) = (100.0 + f64::from(fastrand::u8(..)) / 4.0, 1 + (id % 100_000) as u32);
        publisher.publish(&trades, &Trade { time: SystemTime::now(), id, symbol, price, quantity })?;
    }

    let report = pipeline.close()?;
    eprintln!("{report}");
    Ok(())
}
