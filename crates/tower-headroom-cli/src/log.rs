//! The log on standard error: one line for each event, as text or JSON.
//!
//! There is a line for every request, so lines are gathered in memory and written by a thread of
//! their own. A reader that stops reading then costs lines, and never holds up a call.

use std::{
    env, fmt,
    io::{self, Write},
    mem,
    sync::Arc,
    thread,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use tracing::{
    Event, Subscriber,
    field::{Field, Visit},
};
use tracing_subscriber::{
    Layer,
    filter::{Targets, filter_fn},
    layer::{Context, SubscriberExt},
    util::SubscriberInitExt,
};

const WRITE_EVERY: Duration = Duration::from_millis(50);
const MOST_UNWRITTEN: usize = 16 << 20;
/// Callers choose the names of models and tenants, and so their length.
const LONGEST_VALUE: usize = 256;

/// What `serve` shows unless `RUST_LOG` says otherwise.
pub(crate) const EVERY_REQUEST: &str = "warn,tower_headroom=info,headroom=info";
pub(crate) const WARNINGS: &str = "warn";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
}

/// Dropping it writes the last lines.
pub(crate) struct Log(Arc<Lines>);

impl Log {
    pub(crate) fn install(format: Format, default_filter: &str) -> Self {
        let targets = [
            env::var("RUST_LOG").unwrap_or_default(),
            default_filter.into(),
        ]
        .iter()
        .filter(|filter| !filter.is_empty())
        .find_map(|filter| filter.parse::<Targets>().ok())
        .unwrap_or_default();
        let lines = Arc::new(Lines::default());
        tracing_subscriber::registry()
            .with(Printer(format, lines.clone()))
            // No line shows a span, and the library spends nothing on one that is switched off.
            .with(filter_fn(move |it| {
                it.is_event() && targets.would_enable(it.target(), it.level())
            }))
            .init();
        let writer = lines.clone();
        thread::spawn(move || {
            loop {
                thread::sleep(WRITE_EVERY);
                writer.write();
            }
        });
        Self(lines)
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.0.write();
    }
}

#[derive(Default)]
struct Lines {
    unwritten: Mutex<Unwritten>,
    /// Changes places with the unwritten text, so that both keep their capacity.
    being_written: Mutex<Vec<u8>>,
}

#[derive(Default)]
struct Unwritten {
    text: Vec<u8>,
    dropped: u64,
    /// The last line's time, and that time as text.
    millisecond: i64,
    time: String,
}

impl Lines {
    fn write(&self) {
        let mut text = self.being_written.lock();
        let dropped = {
            let mut unwritten = self.unwritten.lock();
            mem::swap(&mut unwritten.text, &mut text);
            mem::take(&mut unwritten.dropped)
        };
        io::stderr().write_all(&text).ok();
        text.clear();
        if dropped > 0 {
            tracing::warn!(target: "headroom", lines = dropped, "the log was not read in time");
        }
    }
}

struct Printer(Format, Arc<Lines>);

impl<S: Subscriber> Layer<S> for Printer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (now, unwritten) = (Timestamp::now(), &mut *self.1.unwritten.lock());
        if unwritten.text.len() > MOST_UNWRITTEN {
            unwritten.dropped += 1;
            return;
        }
        if mem::replace(&mut unwritten.millisecond, now.as_millisecond()) != now.as_millisecond() {
            unwritten.time = format!("{now:.3}");
        }
        let mut line = Line {
            format: self.0,
            out: &mut unwritten.text,
        };
        let (time, level) = (&unwritten.time, event.metadata().level().as_str());
        match self.0 {
            Format::Text => line.push([time, " ", level]),
            Format::Json => line.push([r#"{"time":""#, time, r#"","level":""#, level, "\""]),
        }
        event.record(&mut line);
        match self.0 {
            Format::Text => line.push(["\n"]),
            Format::Json => line.push(["}\n"]),
        }
    }
}

struct Line<'a> {
    format: Format,
    out: &'a mut Vec<u8>,
}

impl Line<'_> {
    fn push<const N: usize>(&mut self, parts: [&str; N]) {
        for part in parts {
            self.out.extend_from_slice(part.as_bytes());
        }
    }

    /// Adds a field whose value needs no quotes.
    fn plain(&mut self, field: &Field, value: &str) {
        match self.format {
            Format::Text => self.push([" ", field.name(), "=", value]),
            Format::Json => self.push([",\"", field.name(), "\":", value]),
        }
    }
}

impl Visit for Line<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        let value = &value[..value.floor_char_boundary(LONGEST_VALUE)];
        let is_safe = |byte: u8| byte.is_ascii_graphic() && !matches!(byte, b'"' | b'=' | b'\\');
        match self.format {
            // Messages are our own constants.
            Format::Text if field.name() == "message" => self.push([" ", value]),
            Format::Text if !value.is_empty() && value.bytes().all(is_safe) => {
                self.plain(field, value);
            }
            // Rust's escapes cover the controls of Unicode too, on which a terminal would act.
            Format::Text => self.plain(field, &format!("{value:?}")),
            Format::Json => {
                self.plain(field, "");
                serde_json::to_writer(&mut self.out, value).ok();
            }
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.plain(field, itoa::Buffer::new().format(value));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.plain(field, itoa::Buffer::new().format(value));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.plain(field, if value { "true" } else { "false" });
    }
}
