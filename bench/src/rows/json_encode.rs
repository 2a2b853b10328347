//! Batches to JSON lines.

use std::cell::RefCell;
use std::rc::Rc;

use arrow_array::RecordBatch;
use arrow_json::{LineDelimitedWriter, ReaderBuilder};
use millpond_connectors::json::Encoder;

use crate::event8::{BATCH_ROWS, Events};
use crate::pair::Pair;

type Lines = Rc<RefCell<Vec<u8>>>;

pub(super) fn event8() -> Pair {
    batches(Events::new(8 * BATCH_ROWS).batches())
}

pub(super) fn batches(batches: Vec<RecordBatch>) -> Pair {
    let rows = batches.len() * BATCH_ROWS;
    let ours = side(batches.clone(), |batches, out| {
        for batch in batches {
            Encoder::new(batch).expect("every type has a writer").lines(0..batch.num_rows(), out);
        }
    });
    let peer = side(batches.clone(), |batches, out| {
        let mut writer = LineDelimitedWriter::new(out);
        batches.iter().for_each(|batch| writer.write(batch).expect("a vector takes all"));
        writer.finish().expect("a vector takes all");
    });
    // The two differ in how many digits of a second they write, so both are read back.
    Pair::new(rows, ours, peer, move |ours, peer| [ours, peer].iter().all(|lines| holds(lines, &batches)))
}

/// Each side writes into a buffer that it keeps, so neither pays for page faults.
fn side(batches: Vec<RecordBatch>, encode: fn(&[RecordBatch], &mut Vec<u8>)) -> impl FnMut() -> Lines {
    let lines = Lines::default();
    move || {
        lines.borrow_mut().clear();
        encode(&batches, &mut lines.borrow_mut());
        lines.clone()
    }
}

fn holds(lines: &Lines, batches: &[RecordBatch]) -> bool {
    let lines = lines.borrow();
    let reader = ReaderBuilder::new(batches[0].schema()).with_batch_size(BATCH_ROWS).build(&lines[..]);
    reader.and_then(Iterator::collect::<Result<Vec<_>, _>>).is_ok_and(|read| read == batches)
}
