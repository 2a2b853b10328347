//! The sink behind every file format: it rolls files, bounds them, and holds tickets until their
//! files are final.
//!
//! A flush is taken whole or not at all. Its rows are encoded in memory, which no full disk can
//! interrupt, and bytes that the store cannot take yet stay here as a backlog. The next call must
//! clear that backlog before it takes anything, and otherwise returns the store's error. So a
//! retry never doubles a row, and the backlog is never more than one flush and what was open.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use millpond_core::{Error, ErrorKind, Flush, Logger, Result, Sink, Ticket};

use super::Rolling;
use super::format::{Encoding, Format, Room};
use super::name;
use super::placement::{Placement, Share};
use super::store::{Draft, Store};

/// The most memory that several open files may hold rows back in. One alone keeps its format's bound.
const MAX_HELD_MEMORY: usize = 128 << 20;
/// The most that they may keep for their footers.
const MAX_FOOTER_MEMORY: usize = 64 << 20;
/// The most that a file's output buffer keeps between writes, if there are several files.
const KEPT_OUTPUT_BYTES: usize = 256 << 10;

/// A file's way to the store.
struct Outlet {
    path: String,
    draft: Option<Box<dyn Draft>>,
    stored_bytes: u64,
    /// One for each flush that has rows in the file. Its last holder confirms a ticket.
    tickets: Vec<Arc<Ticket>>,
}

impl Outlet {
    fn send(&mut self, store: &mut dyn Store, bytes: &mut Vec<u8>) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let draft = match &mut self.draft {
            Some(draft) => draft,
            none => none.insert(store.create(&self.path)?),
        };
        draft.write(bytes)?;
        self.stored_bytes += bytes.len() as u64;
        bytes.clear();
        Ok(())
    }
}

fn release(ticket: Arc<Ticket>) {
    if let Some(ticket) = Arc::into_inner(ticket) {
        ticket.confirm();
    }
}

/// A file that still takes rows.
struct Open<E> {
    encoding: E,
    outlet: Outlet,
    rows: u64,
    started: Instant,
    /// The number of the last flush that had rows for it.
    last_flush: u64,
}

impl<E: Encoding> Open<E> {
    fn room(&mut self, rolling: &Rolling) -> Option<Room> {
        let left = |limit: u64, used| usize::try_from(limit.saturating_sub(used)).unwrap_or(usize::MAX);
        let unstored = self.encoding.output().len() + self.encoding.held_bytes();
        let bytes = left(rolling.max_file_bytes, self.outlet.stored_bytes + unstored as u64);
        let rows = left(rolling.max_file_rows.unwrap_or(u64::MAX), self.rows);
        // An empty file takes a row, however small the limit.
        (self.rows == 0 || rows > 0 && bytes > 0).then_some(Room { rows, bytes: bytes.max(1) })
    }
}

/// A path, and a table where each has its own files.
type Key = (String, Option<Arc<str>>);

/// The store, with the files that wait for it.
struct Backlog {
    store: Box<dyn Store>,
    /// Complete files with their last bytes, oldest first.
    ended: VecDeque<(Outlet, Vec<u8>)>,
    /// The store's transient error. It is left alone until the next call into the sink.
    blocked: Option<Error>,
}

impl Backlog {
    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.blocked.is_none() {
            match work(self) {
                Err(error) if error.kind() == ErrorKind::Transient => self.blocked = Some(error),
                other => return other,
            }
        }
        Ok(())
    }

    fn send(&mut self, file: &mut Open<impl Encoding>, is_only_file: bool) -> Result<()> {
        let output = file.encoding.output();
        self.attempt(|backlog| file.outlet.send(&mut *backlog.store, output))?;
        if output.is_empty() && !is_only_file {
            output.shrink_to(KEPT_OUTPUT_BYTES);
        }
        Ok(())
    }

    fn end(&mut self, file: Open<impl Encoding>) -> Result<()> {
        self.ended.push_back((file.outlet, file.encoding.end()?));
        self.finish_ended()
    }

    fn finish_ended(&mut self) -> Result<()> {
        self.attempt(|backlog| {
            while let Some((outlet, bytes)) = backlog.ended.front_mut() {
                outlet.send(&mut *backlog.store, bytes)?;
                outlet.draft.as_mut().map_or(Ok(()), |draft| draft.finish())?;
                // If every flush has rows in every file, nothing is confirmed before the last one ends.
                outlet.tickets.first().inspect(|ticket| ticket.note_progress());
                outlet.tickets.drain(..).for_each(release);
                backlog.ended.pop_front();
            }
            Ok(())
        })
    }
}

pub(super) struct Files<F: Format> {
    format: F,
    placement: Placement,
    rolling: Rolling,
    open: HashMap<Key, Open<F::File>>,
    backlog: Backlog,
    flushes: u64,
    /// A fatal error. It may have dropped files that shared a ticket with others, so nothing may
    /// be confirmed after it.
    failed: Option<Error>,
    log: Logger,
    warned_of_crowding: bool,
}

impl<F: Format> Files<F> {
    pub(super) fn boxed(
        format: F,
        placement: Placement,
        store: Box<dyn Store>,
        rolling: Rolling,
        log: &Logger,
    ) -> Box<dyn Sink> {
        let backlog = Backlog { store, ended: VecDeque::new(), blocked: None };
        let (open, log) = (HashMap::new(), log.clone());
        Box::new(Self {
            format,
            placement,
            rolling,
            open,
            backlog,
            flushes: 0,
            failed: None,
            log,
            warned_of_crowding: false,
        })
    }

    /// Gives the store all that waits for it.
    fn catch_up(&mut self) -> Result<()> {
        if self.backlog.blocked.take().is_some() {
            self.backlog.finish_ended()?;
            self.open.values_mut().try_for_each(|file| self.backlog.send(file, false))?;
        }
        self.backlog.blocked.clone().map_or(Ok(()), Err)
    }

    /// Ends the files that `is_due` picks, oldest first.
    fn end_where(&mut self, is_due: impl Fn(&Open<F::File>) -> bool) -> Result<()> {
        let mut due: Vec<_> = self.open.extract_if(|_, file| is_due(file)).map(|(_, file)| file).collect();
        due.sort_by_key(|file| file.started);
        due.into_iter().try_for_each(|file| self.backlog.end(file))
    }

    fn start(&mut self, key: &Key, encoding: F::File) -> Result<Open<F::File>> {
        if self.open.len() >= self.rolling.max_open_files {
            let idlest = self.open.iter().min_by_key(|(_, file)| (file.last_flush, file.started));
            if let Some(file) = idlest.map(|(key, _)| key.clone()).and_then(|key| self.open.remove(&key)) {
                if file.last_flush == self.flushes && !std::mem::replace(&mut self.warned_of_crowding, true) {
                    self.log.warn(format_args!(
                        "one flush has rows for more than max_open_files ({}) paths under {:?}, so files end \
                         early; raise it, or use fewer partitions",
                        self.rolling.max_open_files,
                        self.placement.root()
                    ));
                }
                self.backlog.end(file)?;
            }
        }
        let mut path = key.0.clone();
        if self.placement.names_folders() {
            path.push_str(&name::rolled(key.1.as_deref(), F::EXTENSION));
        }
        let outlet = Outlet { path, draft: None, stored_bytes: 0, tickets: Vec::new() };
        Ok(Open { encoding, outlet, rows: 0, started: Instant::now(), last_flush: 0 })
    }

    fn add(
        &mut self,
        key: Key,
        mut share: Share,
        tables: &mut F::Tables<'_>,
        ticket: &Arc<Ticket>,
    ) -> Result<()> {
        let mut current = self.open.remove(&key);
        while let Some(next) = share.spans.first(1) {
            if let Some(file) = &mut current
                && !F::continues(&mut file.encoding, tables, next.table)?
                && let Some(file) = current.take()
            {
                self.backlog.end(file)?;
            }
            let file = match &mut current {
                Some(file) => file,
                none => none.insert(self.start(&key, self.format.start(tables, next.table)?)?),
            };
            if let Some(room) = file.room(&self.rolling) {
                if std::mem::replace(&mut file.last_flush, self.flushes) != self.flushes {
                    file.outlet.tickets.push(ticket.clone());
                }
                file.rows += F::encode(&mut file.encoding, tables, &mut share.spans, room)? as u64;
                self.backlog.send(file, self.open.is_empty())?;
            }
            if let Some(file) = current.take_if(|file| file.room(&self.rolling).is_none()) {
                self.backlog.end(file)?;
            }
        }
        self.open.extend(current.map(|file| (key, file)));
        Ok(())
    }

    fn bound_memory(&mut self) -> Result<()> {
        while self.open.len() > 1
            && self.open.values().map(|file| file.encoding.memory()).sum::<usize>() > MAX_HELD_MEMORY
            && let Some(largest) = self.open.values_mut().max_by_key(|file| file.encoding.memory())
        {
            largest.encoding.release()?;
            self.backlog.send(largest, false)?;
        }
        let footer = |file: &Open<F::File>| file.encoding.footer_memory();
        // A file with a given name is meant to be the only one of its path.
        while self.placement.names_folders()
            && self.open.values().map(footer).sum::<usize>() > MAX_FOOTER_MEMORY
            && let Some((key, _)) = self.open.iter().max_by_key(|(_, file)| footer(file))
            && let Some(largest) = self.open.remove(&key.clone())
        {
            self.backlog.end(largest)?;
        }
        Ok(())
    }

    fn take(&mut self, flush: &Flush, mut ticket: Ticket) -> Result<()> {
        self.catch_up()?;
        // Rows that the format refuses end the egress, but need not cost the rows before them.
        let mut tables = self.format.prepare(flush).inspect_err(|_| _ = self.end_all())?;
        let shares = self.placement.divide(flush, F::FILE_PER_TABLE, &mut ticket, &self.log)?;
        let key = |share: &Share| {
            (share.path.clone(), share.table.map(|table| flush.tables()[table].table.clone()))
        };
        let mut shares: Vec<_> = shares.into_iter().map(|share| (key(&share), share)).collect();
        // Files that are open take their rows before a new one can push them out.
        shares.sort_by_cached_key(|(key, _)| !self.open.contains_key(key));

        self.flushes += 1;
        let ticket = Arc::new(ticket);
        for (key, share) in shares {
            self.add(key, share, &mut tables, &ticket)?;
            self.bound_memory()?;
        }
        release(ticket);
        Ok(())
    }

    fn end_old(&mut self) -> Result<Option<Duration>> {
        let (now, age) = (Instant::now(), self.rolling.max_file_age);
        match self.catch_up() {
            Err(error) if error.kind() != ErrorKind::Transient => return Err(error),
            _ => self.end_where(|file| now - file.started >= age)?,
        }
        // The engine tries again, and names this error if the store never comes back.
        self.backlog.blocked.clone().map_or(Ok(()), Err)?;
        Ok(self.open.values().map(|file| age.saturating_sub(file.started.elapsed())).min())
    }

    fn end_all(&mut self) -> Result<()> {
        let was_blocked = self.backlog.blocked.is_some();
        self.end_where(|_| true)?;
        // A store that has just failed is not asked twice: it may have taken a timeout to say so.
        if was_blocked { self.catch_up() } else { self.backlog.blocked.clone().map_or(Ok(()), Err) }
    }

    fn unless_failed<T>(&mut self, call: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.failed.clone().map_or(Ok(()), Err)?;
        let result = call(self);
        self.failed = result.as_ref().err().filter(|error| error.kind() != ErrorKind::Transient).cloned();
        result
    }
}

impl<F: Format> Sink for Files<F> {
    fn write(&mut self, flush: &Flush, ticket: Ticket) -> Result<()> {
        self.unless_failed(|files| files.take(flush, ticket))
    }

    fn poll(&mut self) -> Result<Option<Duration>> {
        self.unless_failed(Self::end_old)
    }

    fn sync(&mut self) -> Result<()> {
        self.unless_failed(Self::end_all)
    }
}
