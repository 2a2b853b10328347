//! Reads and writes the files of a table's log, on a disk or in a bucket.

use std::error::Error as StdError;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use delta_kernel::{KernelError, KernelResult, Snapshot};
use delta_kernel_default_engine::executor::TaskExecutor;
use delta_kernel_default_engine::{DefaultEngine, DefaultEngineBuilder};
use millpond_core::{Error, Logger, Result};
use millpond_platform::os;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{Error as StoreError, ObjectStore, ObjectStoreExt, PutMode};
use tokio::runtime::{Builder, EnterGuard, Handle, Runtime, RuntimeFlavor};

use super::log_state::ETag;
use super::options::DeltaOptions;
use crate::sink::s3::{self, Bucket};
use crate::sink::{disk, name};

/// How many files of the log the kernel reads ahead.
const FILES_AHEAD: std::num::NonZero<usize> = std::num::NonZero::new(16).unwrap();

/// Runs the requests on a thread of its own. The kernel's executor would receive the host's signals, and
/// would panic if the host called from a single-threaded runtime.
pub(super) struct KernelExecutor {
    handle: Handle,
    /// `None` only while the executor is being dropped.
    runtime: Option<Runtime>,
}

impl TaskExecutor for KernelExecutor {
    type Guard<'a> = EnterGuard<'a>;

    fn block_on<T: Future<Output: Send + 'static> + Send + 'static>(&self, task: T) -> T::Output {
        let (done, outcome) = crossbeam_channel::bounded(1);
        self.handle.spawn(async move { drop(done.send(task.await)) });
        let wait = || outcome.recv().expect("a request to the table's store has panicked");
        // While it writes a checkpoint, the kernel waits for one request inside another.
        match Handle::try_current().map(|current| current.runtime_flavor()) {
            Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(wait),
            _ => wait(),
        }
    }

    fn spawn<F: Future<Output = ()> + Send + 'static>(&self, task: F) {
        self.handle.spawn(task);
    }

    fn spawn_blocking<T: FnOnce() -> R + Send + 'static, R: Send + 'static>(
        &self,
        task: T,
    ) -> Pin<Box<dyn Future<Output = KernelResult<R>> + Send + '_>> {
        Box::pin(async { self.handle.spawn_blocking(task).await.map_err(KernelError::join_failure) })
    }

    fn enter(&self) -> EnterGuard<'_> {
        self.handle.enter()
    }
}

impl Drop for KernelExecutor {
    fn drop(&mut self) {
        // A plain drop would wait for a name lookup, and panic inside the host's runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

enum StorageBackend {
    Disk(PathBuf),
    /// The prefix is empty or ends in `/`.
    Bucket {
        bucket: Box<Bucket>,
        prefix: String,
    },
}

/// The folder that holds a sink's tables.
#[derive(Clone)]
pub(super) struct StorageRoot {
    shown: String,
    backend: Arc<StorageBackend>,
    executor: Arc<KernelExecutor>,
}

impl StorageRoot {
    /// Prepares access to the sink's root. It makes no request, and creates no folder.
    pub(super) fn open(options: &DeltaOptions, log: &Logger) -> Result<Self> {
        let shown = options.root();
        let backend = if s3::is_url(shown) {
            let (bucket, prefix) = options.s3.locate(shown, log)?;
            StorageBackend::Bucket { bucket: Box::new(bucket), prefix }
        } else {
            StorageBackend::Disk(disk::absolute(shown).map_err(disk::at_open)?)
        };
        let mut runtime = Builder::new_multi_thread();
        runtime.worker_threads(1).thread_name("millpond-delta").enable_all();
        let runtime = os::without_signals(|| runtime.build())
            .map_err(|error| disk::at_open(disk::failure("start the thread for", shown, &error)))?;
        let executor = Arc::new(KernelExecutor { handle: runtime.handle().clone(), runtime: Some(runtime) });
        Ok(Self { shown: shown.into(), backend: Arc::new(backend), executor })
    }

    /// Returns the storage of the table in `folder`, and creates that folder if it is missing.
    pub(super) fn table(&self, folder: &str) -> Result<Arc<TableStorage>> {
        let shown = format!("{}{folder}", self.shown);
        let unusable = |error: &dyn StdError| Error::fatal(format!("cannot use {shown}: {error}"));
        let store: Arc<dyn ObjectStore> = match &*self.backend {
            StorageBackend::Disk(root) => {
                disk::make_folder(&root.join(folder))?;
                let store =
                    LocalFileSystem::new_with_prefix(root.join(folder)).map_err(|error| unusable(&error))?;
                Arc::new(store.with_fsync(true))
            }
            StorageBackend::Bucket { bucket, prefix } => {
                let prefix = Path::parse(format!("{prefix}{folder}")).map_err(|error| unusable(&error))?;
                Arc::new(PrefixStore::new(bucket.client(), prefix))
            }
        };
        let engine = DefaultEngineBuilder::new(store.clone()).with_task_executor(self.executor.clone());
        let engine = engine.with_buffer_size(FILES_AHEAD).build();
        Ok(Arc::new(TableStorage { shown, folder: folder.into(), root: self.clone(), store, engine }))
    }

    /// Like [`Self::table`], but returns `None` instead of creating a folder.
    pub(super) fn existing_table(&self, folder: &str) -> Result<Option<Arc<TableStorage>>> {
        let is_missing = matches!(&*self.backend, StorageBackend::Disk(root) if !root.join(folder).is_dir());
        (!is_missing).then(|| self.table(folder)).transpose()
    }
}

/// The files of one table. Paths are relative to its folder.
pub(super) struct TableStorage {
    /// The table's path, for messages.
    pub shown: String,
    /// The table's folder below the sink's root.
    pub folder: String,
    pub engine: DefaultEngine<KernelExecutor>,
    root: StorageRoot,
    store: Arc<dyn ObjectStore>,
}

impl TableStorage {
    /// Makes a request about `path`. Returns `None` if the store says that there is no such file.
    fn request<T: Send + 'static, F: Future<Output = object_store::Result<T>> + Send + 'static>(
        &self,
        action: &str,
        path: &str,
        request: impl FnOnce(Arc<dyn ObjectStore>, Path) -> F,
    ) -> Result<Option<T>> {
        let key = Path::parse(path).map_err(|error| {
            Error::fatal(format!("the Delta table {} has a file {path:?}: {error}", self.shown))
        })?;
        match self.root.executor.block_on(request(self.store.clone(), key)) {
            Err(StoreError::NotFound { .. }) => Ok(None),
            outcome => outcome.map(Some).map_err(|error| self.failure(action, path, &error)),
        }
    }

    pub(super) fn read(&self, path: &str) -> Result<Option<(Bytes, ETag)>> {
        self.request("read", path, |store, key| async move {
            let file = store.get(&key).await?;
            let tag = file.meta.e_tag.clone();
            Ok((file.bytes().await?, tag))
        })
    }

    /// Returns a file's tag, or `None` if there is no such file.
    pub(super) fn tag(&self, path: &str) -> Result<Option<ETag>> {
        self.request("look for", path, |store, key| async move { Ok(store.head(&key).await?.e_tag) })
    }

    /// Creates a file atomically. Returns `None` if the name is taken, or is being taken at this moment.
    pub(super) fn create(&self, path: &str, bytes: Bytes) -> Result<Option<ETag>> {
        let put = self.request("write", path, |store, key| async move {
            match store.put_opts(&key, bytes.into(), PutMode::Create.into()).await {
                Err(StoreError::AlreadyExists { .. }) => Ok(None),
                put => put.map(|put| Some(put.e_tag)),
            }
        });
        put?.ok_or_else(|| {
            Error::fatal(format!("cannot write to the Delta table {}: its place is gone", self.shown))
        })
    }

    /// Checks that the store lets only one of two writers create a file with the same name.
    pub(super) fn probe(&self) -> Result<()> {
        let path = format!("_millpond-probe-{}", name::unique());
        let second = self
            .create(&path, Bytes::from_static(b"1"))
            .and_then(|_| self.create(&path, Bytes::from_static(b"2")));
        // Readers ignore the file, so it does no harm if the sink is not allowed to delete it.
        _ = self.request("delete", &path, |store, key| async move { store.delete(&key).await });
        let need = "a Delta table needs a store with conditional puts (If-None-Match), or a file system with hard links";
        match second {
            Ok(None) => Ok(()),
            Ok(Some(_)) => Err(Error::fatal(format!(
                "the store of {} has let one writer replace another's file; {need}",
                self.shown
            ))),
            Err(error) if error.kind() == millpond_core::ErrorKind::Transient => Err(error),
            Err(error) => Err(Error::fatal(format!("{error}; {need}"))),
        }
    }

    /// Reads the table at `version`, or at its latest version. Returns `None` if it has no commit.
    pub(super) fn snapshot(&self, version: Option<u64>) -> Result<Option<Arc<Snapshot>>> {
        // The store starts at the table's folder. The kernel sorts a listing itself if the scheme is `file`.
        let url =
            if matches!(*self.root.backend, StorageBackend::Disk(_)) { "file:///" } else { "s3://table/" };
        let mut builder = Snapshot::builder_for(url);
        if let Some(version) = version {
            builder = builder.at_version(version);
        }
        match builder.build(&self.engine) {
            Err(error) if matches!(without_backtrace(&error), KernelError::EmptyLog) => Ok(None),
            snapshot => snapshot.map(Some).map_err(|error| self.kernel_failure(&error)),
        }
    }

    pub(super) fn kernel_failure(&self, error: &KernelError) -> Error {
        let error = without_backtrace(error);
        let store_error = match error {
            KernelError::ObjectStore(cause) => Some(cause),
            _ => causes(error).find_map(|cause| cause.downcast_ref()),
        };
        match store_error {
            Some(cause) => self.failure("read", "_delta_log", cause),
            // Another tool may have cleaned the log between the listing and the reading.
            None if matches!(error, KernelError::FileNotFound(_)) => {
                Error::transient(format!("cannot read the Delta table {}: {error}", self.shown))
            }
            None => Error::fatal(format!("cannot use the Delta table {}: {error}", self.shown)),
        }
    }

    fn failure(&self, action: &str, path: &str, error: &StoreError) -> Error {
        match &*self.root.backend {
            StorageBackend::Bucket { bucket, prefix } => {
                bucket.failure(action, &format!("{prefix}{}{path}", self.folder), error)
            }
            StorageBackend::Disk(root) => {
                let file = root.join(&self.folder).join(path);
                match causes(error).find_map(|cause| cause.downcast_ref::<std::io::Error>()) {
                    Some(cause) => disk::failure(action, file.display(), cause),
                    None => Error::fatal(format!("cannot {action} {}: {error}", file.display())),
                }
            }
        }
    }
}

fn causes<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

fn without_backtrace(error: &KernelError) -> &KernelError {
    if let KernelError::Backtraced { source, .. } = error { without_backtrace(source) } else { error }
}
