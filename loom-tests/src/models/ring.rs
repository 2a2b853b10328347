//! The ring alone, with no lock between its ends. A segment holds two rows here.

use super::{model, thread};
use crate::column::cells::{describe_cells, lend};
use crate::column::copy::Portable;
use crate::column::{FrameValue, LayoutShape, NO_TEXTS, RawRows, Scratch};
use crate::egress::ring::{RingTotals, RingWriter, StagedRows};

#[test]
fn the_ring_keeps_rows_whole_and_in_order_as_it_wraps_and_recycles() {
    const ROWS: u64 = 5;
    model(2, || {
        let (fields, size) = describe_cells::<u64>(&["id"]).unwrap();
        let shape = std::sync::Arc::new(LayoutShape::compile(0, "t", &fields, size, 1).unwrap());
        let mut writer = RingWriter::new();
        writer.allow(RingTotals { rows: u64::MAX, bytes: u64::MAX });
        let (ring, own_shape) = (writer.ring().clone(), shape.clone());
        let publisher = thread(move || {
            let mut scratch = Scratch::default();
            for id in 0..ROWS {
                if let Some(staged) = writer.stage_row::<_, NO_TEXTS>(Portable, &own_shape, &lend(&id), 64) {
                    staged.commit();
                } else {
                    writer.copy(scratch.stage(Portable, &own_shape, &lend(&id), 64).unwrap()).commit();
                }
            }
            // The last two rows fill a segment as one block.
            let ids = [ROWS, ROWS + 1];
            // SAFETY: Each row is one `u64` of `ids`, as the layout says.
            let rows = unsafe { RawRows::new(ids.as_ptr().cast(), 8, 2, &[]) };
            writer.reserve(32);
            writer.stage_rows(Portable, &own_shape, &rows, 64).commit();
        });
        let (mut seen, mut blocks) = (Vec::new(), 0);
        let mut take = || {
            ring.read(ring.committed().rows as usize - seen.len(), |staged| match staged {
                StagedRows::Frames(chunk) => seen.extend(chunk.frames().iter().map(|frame| {
                    let Some((FrameValue::Bytes(id), _)) = frame.cell(&shape, &[0]) else {
                        panic!("not a number")
                    };
                    u64::from_ne_bytes(id.try_into().unwrap())
                })),
                StagedRows::Block(block) => {
                    blocks += 1;
                    seen.extend(block.columns().as_chunks().0.iter().map(|&id| u64::from_ne_bytes(id)));
                }
            });
        };
        take();
        publisher.join().unwrap();
        take();
        assert_eq!((seen, blocks), (Vec::from_iter(0..ROWS + 2), 1));
    });
}
