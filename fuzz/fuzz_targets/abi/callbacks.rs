//! The host's side of the callbacks: a sink that follows a script, and acks that record which hooks
//! ran.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use arbitrary::Arbitrary;
use millpond_ffi::*;

/// What a sink does with one flush. Once its script has run out, the sink confirms every flush.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum SinkAction {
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

struct FuzzedSink {
    script: Vec<SinkAction>,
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
/// This is a static so that the function has only one address, by which the library recognises the
/// source.
static DESTROY_SOURCE: extern "C" fn(usize) = destroy::<u64>;

/// Reads the error's source, if it has one. The sanitizer reports the read if the source has been
/// destroyed.
pub fn check_source(error: Option<&millpond_error>) {
    let source = millpond_error_source(error, Some(DESTROY_SOURCE));
    // SAFETY: only the function `error` attaches a source, which is a `u64` that the error keeps
    // alive.
    assert!(source == 0 || unsafe { *std::ptr::with_exposed_provenance::<u64>(source) } == SOURCE);
}

fn into_user_data<T>(state: T) -> usize {
    Box::into_raw(Box::new(state)).expose_provenance()
}

/// # Safety
/// `user_data` came from `into_user_data::<T>`, has not been destroyed, and is used by one call at
/// a time.
unsafe fn state<'a, T>(user_data: usize) -> &'a mut T {
    // SAFETY: `user_data` is the address of a live `T`, to which no other reference exists.
    unsafe { &mut *std::ptr::with_exposed_provenance_mut(user_data) }
}

extern "C" fn destroy<T>(user_data: usize) {
    // SAFETY: `user_data` is a boxed `T`, and the library calls `destroy` once, after all other
    // callbacks.
    drop(unsafe { Box::from_raw(state::<T>(user_data)) });
}

extern "C" fn write(user_data: usize, flush: &mut millpond_flush) -> Option<Box<millpond_error>> {
    // SAFETY: `sink` registers this callback with a `FuzzedSink` as its `user_data`, and the
    // texts end in NUL.
    unsafe {
        let sink = state::<FuzzedSink>(user_data);
        sink.rows.fetch_add(millpond_flush_rows(Some(flush)) as u64, Ordering::Relaxed);
        let mut ticket = millpond_flush_take_ticket(Some(flush));
        match sink.script.pop().unwrap_or(SinkAction::Confirm) {
            SinkAction::Confirm => {}
            SinkAction::Hold => sink.held.push(ticket.take()),
            SinkAction::Json => {
                let mut lines = millpond_slice { data: std::ptr::null(), length: 0 };
                assert_eq!(millpond_flush_json_lines(Some(flush), Some(&mut lines), None), MILLPOND_OK);
            }
            SinkAction::Progress => {
                let context = millpond_sink_context_current();
                assert!(context.is_some());
                millpond_sink_context_note_progress(context.as_deref());
                millpond_sink_context_log(context.as_deref(), MILLPOND_LEVEL_INFO, c"busy".as_ptr());
                millpond_sink_context_free(context);
            }
            SinkAction::Reject => {
                millpond_ticket_reject(
                    ticket.as_deref_mut(),
                    c"no".as_ptr(),
                    c"raw".as_ptr().cast(),
                    3,
                    None,
                );
            }
            SinkAction::Discard(rows) => millpond_ticket_discard(ticket.as_deref_mut(), rows.into()),
            SinkAction::FailTicket => millpond_ticket_fail(ticket.take(), c"no".as_ptr()),
            SinkAction::FreeTicket => millpond_ticket_free(ticket.take()),
            SinkAction::Transient => return error(MILLPOND_TRANSIENT),
            SinkAction::Fatal => return error(MILLPOND_SINK),
        }
        millpond_ticket_confirm(ticket);
    }
    None
}

extern "C" fn sync(user_data: usize) -> Option<Box<millpond_error>> {
    // SAFETY: `sink` registers this callback with a `FuzzedSink` as its `user_data`.
    let held = &mut unsafe { state::<FuzzedSink>(user_data) }.held;
    held.drain(..).for_each(|ticket| millpond_ticket_confirm(ticket));
    None
}

/// A sink that follows `script`, and adds the number of rows that it is given to `rows`.
pub fn sink(script: &[SinkAction], rows: &Arc<AtomicU64>) -> millpond_sink {
    millpond_sink {
        struct_size: size_of::<millpond_sink>(),
        user_data: into_user_data(FuzzedSink { script: script.into(), held: Vec::new(), rows: rows.clone() }),
        write: Some(write),
        poll: None,
        sync: Some(sync),
        close: None,
        destroy: Some(destroy::<FuzzedSink>),
    }
}

/// The hooks that have run on one ack: `c` for a commit, `f` for a failed commit, `a` for an abort,
/// and `u` for an undo.
pub type HookLog = Arc<Mutex<String>>;

struct HookState {
    calls: HookLog,
    fails: bool,
}

fn record_hook(user_data: usize, letter: impl FnOnce(bool) -> char) -> bool {
    // SAFETY: `hooks` registers each callback that calls this with a `HookState` as its
    // `user_data`.
    let hooks = unsafe { state::<HookState>(user_data) };
    hooks.calls.lock().unwrap().push(letter(hooks.fails));
    hooks.fails
}

extern "C" fn commit(user_data: usize) -> Option<Box<millpond_error>> {
    let fails = record_hook(user_data, |fails| if fails { 'f' } else { 'c' });
    if fails { error(MILLPOND_SINK) } else { None }
}

extern "C" fn abort(user_data: usize, _: &millpond_error) {
    record_hook(user_data, |_| 'a');
}

extern "C" fn undo(user_data: usize) {
    record_hook(user_data, |_| 'u');
}

/// Hooks whose commit succeeds unless it `fails`.
pub fn hooks(calls: &HookLog, fails: bool) -> millpond_ack_hooks {
    millpond_ack_hooks {
        struct_size: size_of::<millpond_ack_hooks>(),
        user_data: into_user_data(HookState { calls: calls.clone(), fails }),
        commit: Some(commit),
        abort: Some(abort),
        undo: Some(undo),
        destroy: Some(destroy::<HookState>),
    }
}

/// Checks that an ack's hooks ran in one of the orders that the header allows, and were destroyed.
pub fn assert_settled(calls: &HookLog) {
    assert!(["c", "a", "fa", "cu"].contains(&&**calls.lock().unwrap()), "{calls:?}");
    assert_eq!(Arc::strong_count(calls), 1);
}

extern "C" fn ignore(_: usize, _: millpond_level, _: *const std::ffi::c_char) {}

/// A logger that prints nothing.
pub fn silent_logger() -> millpond_logger {
    millpond_logger {
        struct_size: size_of::<millpond_logger>(),
        user_data: 0,
        write: Some(ignore),
        destroy: None,
    }
}
