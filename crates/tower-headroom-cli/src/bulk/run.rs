//! One run: a thread reads lines, a task sends each, and a thread writes the results.

use std::{
    convert::Infallible,
    fs::File,
    future::pending,
    io::{self, BufWriter, Write},
    path::Path,
    sync::{Arc, mpsc},
    time::Duration,
};

use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore},
    task::spawn_blocking,
    time::sleep,
};
use tower::BoxError;

use super::{
    Args,
    client::Client,
    dry_run::{self, Forecast},
    halt::{Halt, Reason},
    input::Input,
    output::Output,
    progress::{Progress, Summary},
    record::{Record, Status},
    resume::{self, LineSet, Tally},
    setup::{self, Setup},
};
use crate::{
    cli::say,
    config::{Config, Flags},
};

/// The request bytes that may be held at once: four of the longest lines.
const MAX_BYTES: usize = 256 << 20;
/// At most this many requests are newer than `YOUTH`. A fast server is then kept busy over few
/// connections, while slow answers still leave room for 5,000 new requests a second.
const MAX_YOUNG: usize = 500;
const YOUTH: Duration = Duration::from_millis(100);
/// Descriptors for everything but connections.
const OTHER_FILES: u64 = 32;
/// This many passing failures with no success between them have a common cause.
const MAX_STREAK: u64 = 50;

/// A line keeps its room in the window until it is written, which bounds the channel too.
type Finished = (Record, OwnedSemaphorePermit);

pub(crate) async fn run(
    args: Args,
    env: impl Fn(&str) -> Option<String>,
    halt: Halt,
) -> Result<Summary, BoxError> {
    let mut setup = Setup::new(&args, env)?;
    let (endpoint, tokens) = (setup.endpoint.clone(), setup.layers.count_tokens());
    let client = Client::new(setup, halt.clone())?;
    let path = args.output.as_deref().ok_or("--output is missing")?;
    let input = Input::open(&args.input, endpoint).map_err(about(&args.input))?;
    let mut output = Output::open(path, &args.input).map_err(about(path))?;
    let plan = resume::plan(&input, &mut output).map_err(about(path))?;
    let file = output.into_end().map_err(about(path))?;

    let (total, earlier) = (plan.total, plan.earlier);
    if earlier.finished() > 0 {
        say(format_args!(
            "Already finished: {} of {total} lines.",
            earlier.finished()
        ));
    }
    let (results, inbox) = mpsc::channel();
    let reader = Reader {
        window: Window::new(within_file_limit(args.max_concurrency.get().into())),
        client: Arc::new(client),
        halt: halt.clone(),
        results,
    };
    let progress = Progress::new(total.saturating_sub(earlier.finished()));
    let writer = Writer {
        // Lines that failed before come first again, and must not bar the way for ever.
        max_streak: MAX_STREAK + earlier.retry,
        progress: progress.clone(),
        halt: halt.clone(),
    };
    let reading = spawn_blocking(move || reader.send_all(&input, &plan.finished));
    let writing = spawn_blocking(move || {
        let written = writer.write_all(&inbox, &file);
        written.inspect_err(|_| writer.halt.stop(Reason::FileError))
    });
    let written = tokio::select! {
        written = writing => written,
        () = progress.show() => unreachable!("the display never ends"),
    };
    let elapsed = progress.finish();
    reading.await?.map_err(about(&args.input))?;
    let now = written?.map_err(about(path))?;
    Ok(Summary {
        total,
        earlier,
        now,
        elapsed,
        tokens,
        stopped: halt.reason().cloned(),
    })
}

pub(crate) fn forecast(args: &Args) -> Result<Forecast, BoxError> {
    let config = Config::load(Flags::only(args.config.clone()))?;
    let input = Input::open(&args.input, setup::endpoint(args, &config)?);
    let finished = args
        .output
        .as_ref()
        .map(|it| dry_run::finished(it).map_err(about(it)));
    let finished = finished.transpose()?.unwrap_or_default();
    Ok(input
        .and_then(|input| Forecast::of(&input, finished))
        .map_err(about(&args.input))?)
}

fn about(path: &Path) -> impl Fn(io::Error) -> String {
    move |error| format!("{}: {error}", path.display())
}

/// Allows two descriptors a call, for idle connections to the other members of a pool.
fn within_file_limit(calls: u64) -> usize {
    let wanted = calls * 2 + OTHER_FILES;
    let files = rlimit::increase_nofile_limit(wanted).unwrap_or(wanted);
    let allowed = (files.saturating_sub(OTHER_FILES) / 2).clamp(1, calls);
    if allowed < calls / 2 {
        say(format_args!(
            "The open-file limit allows {allowed} calls at once. `ulimit -n` raises it."
        ));
    }
    allowed as usize
}

/// Bounds requests and their bytes at once: each takes its length, or an even share if more.
struct Window {
    room: Arc<Semaphore>,
    share: usize,
    young: Arc<Semaphore>,
}

impl Window {
    fn new(requests: usize) -> Self {
        let share = MAX_BYTES / requests;
        Self {
            room: Arc::new(Semaphore::new(share * requests)),
            share,
            young: Arc::new(Semaphore::new(MAX_YOUNG)),
        }
    }

    /// Blocks for room and a place among the young, or returns `None` if the run stops first.
    fn enter(
        &self,
        bytes: usize,
        halt: &Halt,
    ) -> Option<(OwnedSemaphorePermit, OwnedSemaphorePermit)> {
        let room = self
            .room
            .clone()
            .acquire_many_owned(bytes.max(self.share) as u32);
        let permits = async {
            Some((
                room.await.ok()?,
                self.young.clone().acquire_owned().await.ok()?,
            ))
        };
        Handle::current().block_on(async {
            tokio::select! {
                biased;
                () = halt.stopped() => None,
                permits = permits => permits,
            }
        })
    }
}

async fn age(young: OwnedSemaphorePermit) -> Infallible {
    sleep(YOUTH).await;
    drop(young);
    pending().await
}

struct Reader {
    window: Window,
    client: Arc<Client>,
    halt: Halt,
    results: mpsc::Sender<Finished>,
}

impl Reader {
    fn send_all(self, input: &Input, finished: &LineSet) -> io::Result<()> {
        input.scan(|line| {
            if finished.contains(line.number) {
                return true;
            }
            let (label, job) = line.parse();
            let bytes = job.as_ref().map_or(0, |job| job.body.len());
            let Some((room, young)) = self.window.enter(bytes, &self.halt) else {
                return false;
            };
            let (client, results) = (self.client.clone(), self.results.clone());
            tokio::spawn(async move {
                let record = match job {
                    Ok(job) => tokio::select! {
                        record = client.send(label, job) => record?,
                        never = age(young) => match never {},
                    },
                    Err(why) => Record::ok(label, None).failing(Status::Failed, "bad_line", why),
                };
                results.send((record, room)).ok()
            });
            true
        })?;
        if input.has_changed()? {
            self.halt.stop(Reason::InputChanged);
        }
        Ok(())
    }
}

struct Writer {
    max_streak: u64,
    progress: Progress,
    halt: Halt,
}

impl Writer {
    fn write_all(&self, inbox: &mpsc::Receiver<Finished>, file: &File) -> io::Result<Tally> {
        let (mut out, mut tally, mut streak) = (BufWriter::new(file), Tally::default(), 0);
        for first in inbox {
            for (record, _room) in [first].into_iter().chain(inbox.try_iter()) {
                record.write(&mut out)?;
                tally.add(record.status);
                self.progress.count(&record, tally);
                match record.error {
                    None => streak = 0,
                    Some(problem) if record.status == Status::Retry => {
                        streak += 1;
                        if streak >= self.max_streak {
                            self.halt.stop(Reason::NothingSucceeds(problem.message));
                        }
                    }
                    Some(_) => {}
                }
            }
            // Nothing waits in the buffer while we wait, where a kill would lose it.
            out.flush()?;
        }
        file.sync_all()?;
        Ok(tally)
    }
}
