use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};

use millpond::{Builder, Egress, Predicate};
use millpond_ffi::*;

#[test]
#[cfg_attr(not(debug_assertions), ignore = "a release build does not check the path of a row")]
fn a_debug_build_refuses_a_second_call_on_a_publisher_that_is_publishing() {
    let shared = Arc::new(AtomicPtr::new(ptr::null_mut()));
    let publisher = shared.clone();
    let reenters = Predicate::new(move |_| {
        // SAFETY: the publisher is alive, since this runs inside its publish.
        unsafe { millpond_publisher_flush(publisher.load(Ordering::Relaxed), None) == MILLPOND_INVALID }
    });
    let pipeline = Builder::new().add_egress(Egress::new("drop").when(reenters)).open().unwrap().into();
    let field = millpond_field {
        struct_size: size_of::<millpond_field>(),
        name: c"n".as_ptr(),
        kind: MILLPOND_TYPE_U8,
        nulls: MILLPOND_NULLS_NEVER,
        offset: 0,
        size: 1,
        ..Default::default()
    };
    let (mut publisher, mut layout, mut report) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
    assert_eq!(millpond_publisher_new(Some(&pipeline), Some(&mut publisher), None), MILLPOND_OK);
    shared.store(publisher, Ordering::Relaxed);
    // SAFETY: each pointer is to a local, or to a handle that is freed last.
    unsafe {
        millpond_layout_new(Some(&pipeline), c"t".as_ptr(), &field, 1, 1, Some(&mut layout), None);
        assert_eq!(
            millpond_publish(publisher, layout.as_ref(), ptr::from_ref(&7u8).cast::<c_void>(), None),
            MILLPOND_OK
        );
        assert_eq!(
            millpond_pipeline_close(Some(&pipeline), MILLPOND_FOREVER, Some(&mut report), None),
            MILLPOND_OK
        );
        assert_eq!(((*report).published, (*report).unrouted), (1, 0));
        millpond_report_free(report);
        millpond_layout_free(Some(Box::from_raw(layout)));
        millpond_publisher_free(Some(Box::from_raw(publisher)));
    }
}
