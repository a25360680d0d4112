//! The results file: locked, read back, and replaced whole when old records have to go.

use std::{
    fs::{self, File, TryLockError},
    io::{self, BufRead, BufReader, BufWriter, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use same_file::{Handle, is_same_file};
use tempfile::NamedTempFile;

use super::record::{OPENING, Record};

const BUSY: &str = "another run is writing to this file";
/// A run that was just killed keeps its lock until its connections have been closed.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);
const LOCK_POLL: Duration = Duration::from_millis(20);

pub(crate) struct Output {
    file: File,
    path: PathBuf,
}

impl Output {
    pub(crate) fn open(path: &Path, input: &Path) -> io::Result<Self> {
        if let Ok(metadata) = fs::metadata(path) {
            if !metadata.is_file() {
                return Err(io::Error::other("not a regular file"));
            }
            if is_same_file(path, input)? {
                return Err(io::Error::other(
                    "the input and the output are the same file",
                ));
            }
        }
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)?;
        lock(&file)?;
        // Another run may have replaced the file between our opening and locking it.
        if Handle::from_file(file.try_clone()?)? != Handle::from_path(path)? {
            return Err(io::Error::other(BUSY));
        }
        Ok(Self {
            file,
            path: path.canonicalize()?,
        })
    }

    pub(crate) fn scan(
        &self,
        visit: impl FnMut(Record, &[u8]) -> io::Result<()>,
    ) -> io::Result<bool> {
        scan(&self.file, visit)
    }

    /// Keeps the records to which `place` gives a line. A kill leaves the old file or the new one.
    pub(crate) fn rewrite(
        &mut self,
        mut place: impl FnMut(&Record) -> io::Result<Option<u64>>,
    ) -> io::Result<()> {
        let new =
            NamedTempFile::with_prefix_in(".bulk-", self.path.parent().unwrap_or(&self.path))?;
        let mut out = BufWriter::new(new.as_file());
        self.scan(|record, text| match place(&record)? {
            Some(line) if line == record.line => {
                out.write_all(text).and_then(|()| out.write_all(b"\n"))
            }
            Some(line) => record.moved_to(line).write(&mut out),
            None => Ok(()),
        })?;
        let file = out.into_inner().map_err(|error| error.into_error())?;
        file.set_permissions(self.file.metadata()?.permissions())?;
        file.sync_all()?;
        file.try_lock()?;
        self.file = new.persist(&self.path)?;
        Ok(())
    }

    /// The file, ready for more records. It stays locked until it is closed.
    pub(crate) fn into_end(mut self) -> io::Result<File> {
        self.file.seek(SeekFrom::End(0))?;
        Ok(self.file)
    }
}

/// Shows `visit` each whole record with its text. Returns whether the last line is unfinished.
pub(crate) fn scan(
    mut file: &File,
    mut visit: impl FnMut(Record, &[u8]) -> io::Result<()>,
) -> io::Result<bool> {
    file.rewind()?;
    let (mut reader, mut buffer) = (BufReader::new(file), Vec::new());
    let (mut number, mut is_unfinished) = (0_u64, false);
    while reader.read_until(b'\n', &mut buffer)? > 0 {
        number += 1;
        is_unfinished = !buffer.ends_with(b"\n");
        let text = buffer.trim_ascii();
        let is_torn = is_unfinished && (text.starts_with(OPENING) || OPENING.starts_with(text));
        match serde_json::from_slice(text) {
            Ok(record) => visit(record, text)?,
            Err(_) if is_torn || text.is_empty() => {}
            Err(_) => {
                return Err(io::Error::other(format!(
                    "line {number} is not a result of bulk. Remove it, or name another --output"
                )));
            }
        }
        buffer.clear();
    }
    Ok(is_unfinished)
}

fn lock(file: &File) -> io::Result<()> {
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if started.elapsed() < LOCK_PATIENCE => {
                thread::sleep(LOCK_POLL)
            }
            Err(TryLockError::WouldBlock) => return Err(io::Error::other(BUSY)),
            other => return Ok(other?),
        }
    }
}
