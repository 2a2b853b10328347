//! The host's side of the callbacks: a scripted sink, and acks that write down their hooks.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use arbitrary::Arbitrary;
use millpond_ffi::*;

/// What a sink does with one flush. After its script it confirms.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Answer {
    Confirm,
    Hold,
    Json,
    Progress,
    Reject,
    Discard(u8),
    FailTicket,
    FreeTicket,
    Transient,
    Fatal,
}

struct Scripted {
    script: Vec<Answer>,
    held: Vec<Option<Box<millpond_ticket>>>,
    rows: Arc<AtomicU64>,
}

fn error(status: millpond_status) -> Option<Box<millpond_error>> {
    // SAFETY: the text ends in NUL.
    let mut error = unsafe { millpond_error_new(status, c"scripted".as_ptr()) };
    millpond_error_set_source(Some(&mut error), into_user_data(SOURCE), Some(DESTROY_SOURCE));
    Some(error)
}

const SOURCE: u64 = 7;
/// A static, so that the function has one address.
static DESTROY_SOURCE: extern "C" fn(usize) = destroy::<u64>;

/// Reads the error's source, if it has one, which the sanitizer would object to after its `destroy`.
pub fn check_source(error: Option<&millpond_error>) {
    let source = millpond_error_source(error, Some(DESTROY_SOURCE));
    // SAFETY: only `error` attaches a source, and the error keeps it alive.
    assert!(source == 0 || unsafe { *std::ptr::with_exposed_provenance::<u64>(source) } == SOURCE);
}

fn into_user_data<T>(state: T) -> usize {
    Box::into_raw(Box::new(state)).expose_provenance()
}

/// # Safety
/// `user_data` is that of a `T`, and the library makes one call on it at a time.
unsafe fn state<'a, T>(user_data: usize) -> &'a mut T {
    // SAFETY: as the caller vouches.
    unsafe { &mut *std::ptr::with_exposed_provenance_mut(user_data) }
}

extern "C" fn destroy<T>(user_data: usize) {
    // SAFETY: the library calls this once, and last. If it did not, the sanitizer would say so.
    drop(unsafe { Box::from_raw(state::<T>(user_data)) });
}

extern "C" fn write(user_data: usize, flush: &mut millpond_flush) -> Option<Box<millpond_error>> {
    // SAFETY: only `sink` registers this, and the texts end in NUL.
    unsafe {
        let sink = state::<Scripted>(user_data);
        sink.rows.fetch_add(millpond_flush_rows(Some(flush)) as u64, Ordering::Relaxed);
        let mut ticket = millpond_flush_take_ticket(Some(flush));
        match sink.script.pop().unwrap_or(Answer::Confirm) {
            Answer::Confirm => {}
            Answer::Hold => sink.held.push(ticket.take()),
            Answer::Json => {
                let mut lines = millpond_slice { data: std::ptr::null(), length: 0 };
                assert_eq!(millpond_flush_json_lines(Some(flush), Some(&mut lines), None), MILLPOND_OK);
            }
            Answer::Progress => {
                let context = millpond_sink_context_current();
                assert!(context.is_some());
                millpond_sink_context_note_progress(context.as_deref());
                millpond_sink_context_log(context.as_deref(), MILLPOND_LEVEL_INFO, c"busy".as_ptr());
                millpond_sink_context_free(context);
            }
            Answer::Reject => {
                millpond_ticket_reject(
                    ticket.as_deref_mut(),
                    c"no".as_ptr(),
                    c"raw".as_ptr().cast(),
                    3,
                    None,
                );
            }
            Answer::Discard(rows) => millpond_ticket_discard(ticket.as_deref_mut(), rows.into()),
            Answer::FailTicket => millpond_ticket_fail(ticket.take(), c"no".as_ptr()),
            Answer::FreeTicket => millpond_ticket_free(ticket.take()),
            Answer::Transient => return error(MILLPOND_TRANSIENT),
            Answer::Fatal => return error(MILLPOND_SINK),
        }
        millpond_ticket_confirm(ticket);
    }
    None
}

extern "C" fn sync(user_data: usize) -> Option<Box<millpond_error>> {
    // SAFETY: only `sink` registers this.
    let held = &mut unsafe { state::<Scripted>(user_data) }.held;
    held.drain(..).for_each(|ticket| millpond_ticket_confirm(ticket));
    None
}

/// A sink that follows `script`, and adds to `rows` what it is given.
pub fn sink(script: &[Answer], rows: &Arc<AtomicU64>) -> millpond_sink {
    millpond_sink {
        struct_size: size_of::<millpond_sink>(),
        user_data: into_user_data(Scripted { script: script.into(), held: Vec::new(), rows: rows.clone() }),
        write: Some(write),
        poll: None,
        sync: Some(sync),
        close: None,
        destroy: Some(destroy::<Scripted>),
    }
}

/// The hooks that have run on one ack, a letter for each.
pub type Calls = Arc<Mutex<String>>;

struct Hooks {
    calls: Calls,
    fails: bool,
}

fn called(user_data: usize, letter: impl FnOnce(bool) -> char) -> bool {
    // SAFETY: only `hooks` registers the callers of this.
    let hooks = unsafe { state::<Hooks>(user_data) };
    hooks.calls.lock().unwrap().push(letter(hooks.fails));
    hooks.fails
}

extern "C" fn commit(user_data: usize) -> Option<Box<millpond_error>> {
    called(user_data, |fails| if fails { 'f' } else { 'c' }).then(|| error(MILLPOND_SINK))?
}

extern "C" fn abort(user_data: usize, _: &millpond_error) {
    called(user_data, |_| 'a');
}

extern "C" fn undo(user_data: usize) {
    called(user_data, |_| 'u');
}

/// Hooks whose commit succeeds unless it `fails`.
pub fn hooks(calls: &Calls, fails: bool) -> millpond_ack_hooks {
    millpond_ack_hooks {
        struct_size: size_of::<millpond_ack_hooks>(),
        user_data: into_user_data(Hooks { calls: calls.clone(), fails }),
        commit: Some(commit),
        abort: Some(abort),
        undo: Some(undo),
        destroy: Some(destroy::<Hooks>),
    }
}

/// Checks that an ack's hooks ran in one of the orders that the header allows, and were destroyed.
pub fn assert_settled(calls: &Calls) {
    assert!(["c", "a", "fa", "cu"].contains(&&**calls.lock().unwrap()), "{calls:?}");
    assert_eq!(Arc::strong_count(calls), 1);
}

extern "C" fn ignore(_: usize, _: millpond_level, _: *const std::ffi::c_char) {}

/// A log that prints nothing.
pub fn silent() -> millpond_logger {
    millpond_logger {
        struct_size: size_of::<millpond_logger>(),
        user_data: 0,
        write: Some(ignore),
        destroy: None,
    }
}
