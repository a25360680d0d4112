//! `headroom run`: a gateway that lasts as long as one command.

use std::{
    env,
    ffi::OsString,
    io,
    net::Ipv4Addr,
    process::{ExitCode, ExitStatus},
    sync::Arc,
    time::Instant,
};

use indicatif::FormattedDuration;
use tokio::process::{Child, Command};

use crate::{
    Error, Gateway,
    cli::say,
    config::{Config, Flags, OWN_PREFIX, Provider, Upstream},
    gateway::{Options, Totals},
    log::{self, Log},
    serve,
    signal::{Signals, Stop},
    vendor::Vendor,
};

/// The exit statuses that shells use.
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;
#[cfg(unix)]
const KILLED_BY_SIGNAL: i32 = 128;

/// Runs a command whose calls to OpenAI and Anthropic go through a gateway of its own.
///
/// It sets OPENAI_BASE_URL and ANTHROPIC_BASE_URL for the command, prints a summary at the end, and
/// exits with the command's status.
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    flags: Flags,
    /// The command and its arguments.
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

struct Sdk {
    vendor: Vendor,
    base_variable: &'static str,
    key_variable: &'static str,
    default_base: &'static str,
    /// What it expects of a base URL that is only a host.
    version: &'static str,
    prefix: &'static str,
}

const SDKS: [Sdk; 2] = [
    Sdk {
        vendor: Vendor::OpenAi,
        base_variable: "OPENAI_BASE_URL",
        key_variable: "OPENAI_API_KEY",
        default_base: "https://api.openai.com",
        version: "/v1",
        prefix: "/openai",
    },
    Sdk {
        vendor: Vendor::Anthropic,
        base_variable: "ANTHROPIC_BASE_URL",
        key_variable: "ANTHROPIC_API_KEY",
        default_base: "https://api.anthropic.com",
        version: "",
        prefix: "/anthropic",
    },
];

impl Sdk {
    /// Finds or adds this SDK's upstream, and returns the path of its base URL at the gateway.
    fn route(&self, config: &mut Config) -> Result<String, Error> {
        let path = |prefix: &str, upstream: &Provider| match upstream.url().path() {
            "/" => [prefix, self.version].concat(),
            _ => prefix.to_owned(),
        };
        if let Some(upstream) = config.upstream(self.prefix) {
            return Ok(path(self.prefix, upstream));
        }
        // One vendor's key must not go to another.
        let suits = |upstream: &&Provider| match Vendor::of(upstream.url()) {
            Vendor::Other => true,
            vendor => (vendor == Vendor::Anthropic) == (self.vendor == Vendor::Anthropic),
        };
        if let Some(upstream) = config.upstream("").filter(suits) {
            return Ok(path("", upstream));
        }
        let own_base = variable(self.base_variable);
        let provider = Provider::without_key(own_base.as_deref().unwrap_or(self.default_base))
            .map_err(|why| Error::new(format_args!("{}: {why}", self.base_variable)))?;
        // The SDK would have added nothing to a base URL of the user's own.
        let path = own_base.map_or_else(|| path(self.prefix, &provider), |_| self.prefix.into());
        config.upstreams.push(Upstream {
            prefix: self.prefix.into(),
            provider,
        });
        Ok(path)
    }
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn command(args: Args) -> Result<ExitCode, Error> {
    let mut config = Config::load(args.flags)?;
    let log = Log::install(config.log, log::WARNINGS);
    serve::raise_file_limit();
    let mut signals = Signals::listen().map_err(Error::new)?;

    let paths = SDKS.iter().map(|sdk| sdk.route(&mut config));
    let paths = paths.collect::<Result<Vec<_>, _>>()?;
    let needs_no_key = config.holds_keys() && config.clients.is_empty();
    let (tokens, totals) = (config.layers.count_tokens(), Arc::new(Totals::default()));
    config.extend_sdk_timeouts.get_or_insert(true);
    let options = Options {
        threads: config.threads,
        metrics: Some(serve::install_recorder()?),
        totals: Some(totals.clone()),
        ..Options::at((Ipv4Addr::LOCALHOST, 0).into())
    };
    let gateway = Gateway::start(config, options)?;
    let url = gateway.url();

    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]).envs(no_proxy());
    for (sdk, path) in SDKS.iter().zip(paths) {
        command.env(sdk.base_variable, format!("{url}{path}"));
        // An SDK refuses to start without a key, even if the gateway holds the real one.
        if needs_no_key && variable(sdk.key_variable).is_none() {
            command.env(sdk.key_variable, "held-by-headroom");
        }
    }
    say(format_args!(
        "headroom: the live page is at {url}{OWN_PREFIX}/"
    ));
    let started = Instant::now();
    let status = match command.spawn() {
        Ok(child) => wait(child, &mut signals).await.map_err(Error::new)?,
        Err(error) => {
            say(format_args!(
                "error: cannot run {}: {error}",
                args.command[0].display()
            ));
            let is_missing = error.kind() == io::ErrorKind::NotFound;
            return Ok(ExitCode::from(if is_missing {
                NOT_FOUND
            } else {
                CANNOT_RUN
            }));
        }
    };
    drop(log);
    match totals.is_empty() {
        true => say("headroom: no request came. Does the command set a base URL of its own?"),
        false => say(format_args!(
            "headroom: {totals} Tokens: {tokens}. Time: {}.",
            FormattedDuration(started.elapsed())
        )),
    }
    Ok(exit_code(status))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// Keeps the command from asking a proxy for our loopback address.
fn no_proxy() -> impl Iterator<Item = (&'static str, String)> {
    const NAMES: [&str; 2] = ["no_proxy", "NO_PROXY"];
    let has_proxy = (env::vars_os().map(|(name, _)| name.to_ascii_lowercase()))
        .any(|name| name == "http_proxy" || name == "all_proxy");
    let names = NAMES.into_iter().filter(move |_| has_proxy);
    names.map(
        |name| match variable(name).or_else(|| NAMES.into_iter().find_map(variable)) {
            Some(all) if all == "*" => (name, all),
            Some(hosts) => (name, format!("{hosts},127.0.0.1")),
            None => (name, "127.0.0.1".into()),
        },
    )
}

/// The gateway serves until the command has ended, which may make calls while it cleans up.
async fn wait(mut child: Child, signals: &mut Signals) -> io::Result<ExitStatus> {
    loop {
        let stop = tokio::select! {
            status = child.wait() => return status,
            stop = signals.next() => stop,
        };
        pass_on(stop, &child);
    }
}

#[cfg(unix)]
fn pass_on(stop: Stop, child: &Child) {
    use rustix::{
        process::{Pid, Signal, getpgrp, kill_process},
        termios::tcgetpgrp,
    };
    let terminal = std::fs::File::open("/dev/tty");
    let is_in_foreground = terminal.is_ok_and(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()));
    let signal = match stop {
        // The terminal has sent Ctrl-C to the command too, and a second would cut its clean-up.
        Stop::Interrupt if is_in_foreground => return,
        Stop::Interrupt => Signal::INT,
        Stop::Terminate => Signal::TERM,
    };
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
        kill_process(pid, signal).ok();
    }
}

/// The console sends Ctrl-C to the command itself.
#[cfg(not(unix))]
fn pass_on(_: Stop, _: &Child) {}

fn exit_code(status: ExitStatus) -> ExitCode {
    let code = status.code();
    #[cfg(unix)]
    let code = code.or_else(|| {
        std::os::unix::process::ExitStatusExt::signal(&status).map(|it| KILLED_BY_SIGNAL + it)
    });
    (code.and_then(|code| u8::try_from(code).ok())).map_or(ExitCode::FAILURE, ExitCode::from)
}
