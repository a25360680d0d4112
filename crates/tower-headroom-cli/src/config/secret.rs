//! Keys and tokens, from the environment or from files that may change.

use std::{
    env, fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{Mistake, file::Source, read_text};

const REREAD_AFTER: Duration = Duration::from_secs(1);

/// It has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub(crate) enum Secret {
    Fixed(Arc<str>),
    File(Arc<Watched>),
}

pub(crate) struct Watched {
    path: PathBuf,
    last: Mutex<Reading>,
}

struct Reading {
    value: Arc<str>,
    at: Instant,
    has_failed: bool,
}

impl Secret {
    /// Reads the secret that `source` names, if it names one. A relative path starts at `folder`.
    pub(super) fn find(source: &Source<'_>, folder: &Path) -> Result<Option<Self>, Mistake> {
        match *source {
            Source(_, None, None) => Ok(None),
            Source(stem, Some(_), Some(path)) => Err(Mistake::at(
                path,
                format!("give `{stem}_env` or `{stem}_file`, not both"),
            )),
            Source(stem, Some(name), None) => {
                let value = variable(stem, name.get_ref()).map_err(|why| Mistake::at(name, why))?;
                Ok(Some(Self::Fixed(value)))
            }
            Source(stem, None, Some(written)) => {
                let path = folder.join(written.get_ref());
                let value = read(&path)
                    .map_err(|why| Mistake::at(written, format!("`{stem}_file`: {why}")))?;
                let last = Mutex::new(Reading {
                    value,
                    at: Instant::now(),
                    has_failed: false,
                });
                Ok(Some(Self::File(Arc::new(Watched { path, last }))))
            }
        }
    }

    /// A file that has become unreadable or empty keeps its last value: it is probably being
    /// replaced.
    pub(crate) fn current(&self) -> Arc<str> {
        let Watched { path, last } = match self {
            Self::Fixed(value) => return value.clone(),
            Self::File(file) => &**file,
        };
        let mut last = last.lock();
        if last.at.elapsed() >= REREAD_AFTER {
            let (outcome, file) = (read(path), path.display());
            (last.at, last.has_failed) = (
                Instant::now(),
                match outcome {
                    Ok(value) => {
                        if value != last.value {
                            tracing::info!(target: "headroom", %file, "a secret has changed");
                        }
                        last.value = value;
                        false
                    }
                    Err(cause) => {
                        if !last.has_failed {
                            tracing::warn!(target: "headroom", %file, cause, "keeping the last secret");
                        }
                        true
                    }
                },
            );
        }
        last.value.clone()
    }
}

fn variable(stem: &str, name: &str) -> Result<Arc<str>, String> {
    let looks_like_a_name =
        (name.bytes()).all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
    match env::var(name) {
        Ok(value) => clean(&value).map_err(|why| format!("the variable {name}: {why}")),
        Err(_) if looks_like_a_name && !name.is_empty() => {
            Err(format!("the variable {name} is not set"))
        }
        // It may be the secret itself, so it is not repeated.
        Err(_) => Err(format!(
            "`{stem}_env` takes the name of an environment variable, and none has this name"
        )),
    }
}

fn read(path: &Path) -> Result<Arc<str>, String> {
    // Opening a pipe again would block until someone writes to it.
    if fs::metadata(path).is_ok_and(|it| !it.is_file()) {
        return Err("it is not a regular file".into());
    }
    Ok(clean(&read_text(path).map_err(|error| error.to_string())?)?)
}

fn clean(text: &str) -> Result<Arc<str>, &'static str> {
    match text.trim() {
        "" => Err("it is empty"),
        text if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) => Ok(text.into()),
        _ => Err("it must hold the secret alone, as one line of ASCII"),
    }
}
