use tempfile::TempDir;

use super::*;

const UPSTREAM: &str = "[[upstream]]\nurl = 'https://a.test'\n";

/// Reads `text` from a folder in which any other file that it names holds a secret of its own.
fn load(text: &[u8]) -> Result<Config, String> {
    let folder = TempDir::new().unwrap();
    let files = [
        ("c.toml", text),
        ("short", b"SECRET"),
        ("lines", b"a\nSECRET"),
        ("empty", b" \n"),
    ];
    for (name, text) in files
        .into_iter()
        .chain([("key", &b"a-long-enough-SECRET"[..])])
    {
        fs::write(folder.path().join(name), text).unwrap();
    }
    Config::load(Flags::only(Some(folder.path().join("c.toml")))).map_err(|error| error.to_string())
}

#[test]
fn a_mistake_is_named_with_its_line_and_no_secret() {
    for (rest, line, cause) in [
        ("key = 'SECRET'", 3, "unknown key `key`"),
        (
            "key_env = 'sk-SECRET'",
            3,
            "name of an environment variable",
        ),
        (
            "key_env = 'NO_SUCH_VARIABLE'",
            3,
            "NO_SUCH_VARIABLE is not set",
        ),
        ("key_file = 'SECRET'", 3, "`key_file`: "),
        ("key_file = 'empty'", 3, "empty"),
        ("key_file = 'lines'", 3, "one line"),
        ("key_file = '.'", 3, "not a regular file"),
        ("key_env = 'A'\nkey_file = 'key'", 4, "not both"),
        ("key_header = 'api-key'", 3, "needs `key_env`"),
        ("headers = { Authorization = 'SECRET' }", 3, "is a secret"),
        ("headers = 'SECRET'", 3, "not text"),
        ("prefix = 'a b'", 3, "such as /openai"),
        ("prefix = '/_headroom'", 3, "gateway's own"),
        ("url = 'SECRET'", 3, "duplicate key"),
        ("prefix = 'SECRET", 3, "string"),
        (
            "[[upstream]]\nurl = 'https://b.test'",
            3,
            "`prefix` of its own",
        ),
        ("[[upstream]]\nprefix = '/b'", 3, "`url` is missing"),
        (
            "[[fallback]]\nurl = 'https://b.test?key=SECRET'",
            4,
            "a URL such as",
        ),
        (
            "[[fallback]]\nurl = 'https://b.test:99999'",
            4,
            "a URL such as",
        ),
        (
            "[[fallback]]\nurl = 'http://api.openai.com'\nkey_file = 'key'",
            4,
            "in the clear",
        ),
        (
            "[[fallback]]\nmodel = 'm'\nkey_file = 'key'",
            3,
            "`url` is missing",
        ),
        ("[[fallback]]\nfor = 'm'", 3, "needs a `model`"),
        ("[pool]\nmodel = 'm'", 3, "[[…]]"),
        ("[[pool]]\nmodel = ' '", 4, "cannot be empty"),
        ("[[pool]]\nmodel = 'm'", 3, "member"),
        (
            "[[pool]]\nmodel = 'm'\n[[pool.member]]\nurl = 'http://a'\nteir = 1",
            7,
            "unknown key `teir`",
        ),
        ("[[limit]]\nper = 'minute'", 3, "give `requests`"),
        ("[[limit]]\nrequests = 1", 3, "missing key `per`"),
        ("[[limit]]\nrequests = 0\nper = 'minute'", 4, "above zero"),
        (
            "[[limit]]\nrequests = 1\nper = 'calendar_day'",
            3,
            "only a [[cap]]",
        ),
        (
            "[[cap]]\ntokens = 1\nper = 'day'\ntenant = 'a'\neach = 'tenant'",
            3,
            "not both",
        ),
        (
            "[[tenant]]\nname = 'a'\nweight = 1\n[[tenant]]\nname = 'a'\nweight = 2",
            6,
            "same name",
        ),
        ("[[client]]\ntenant = 'a'", 3, "needs `token_env`"),
        ("[[client]]\ntoken_file = 'short'", 3, "at least 16"),
        (
            "[[client]]\ntoken_file = 'key'\n[[client]]\ntoken_file = 'key'",
            5,
            "same token",
        ),
        ("[[client]]\nworkload = 'fast'", 4, "`interactive` or"),
        ("[timeouts]\nstall = '30s'", 4, "number of seconds"),
        ("[timeouts]\nclient = inf", 4, "number of seconds"),
        ("[redis]\nurl = 'SECRET'", 4, "edis"),
    ] {
        let message = load([UPSTREAM, rest].concat().as_bytes())
            .err()
            .expect(rest);
        assert!(
            message.contains(&format!("c.toml, line {line}: ")),
            "{rest}: {message}"
        );
        assert!(
            message.contains(cause) && !message.contains("SECRET"),
            "{rest}: {message}"
        );
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = format!("\u{feff}{UPSTREAM}key_file = 'key'\n").replace('\n', "\r\n");
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [text.as_bytes(), &utf16] {
        let config = load(saved).unwrap();
        assert!(config.holds_keys() && config.urls() == ["https://a.test/"]);
    }
}

#[test]
fn a_key_goes_in_the_header_that_its_host_expects() {
    for (host, header) in [
        ("api.openai.com", "authorization"),
        ("api.anthropic.com", "x-api-key"),
        ("mine.openai.azure.com/openai/v1", "api-key"),
        ("generativelanguage.googleapis.com", "x-goog-api-key"),
        (
            "generativelanguage.googleapis.com/v1beta/openai",
            "authorization",
        ),
    ] {
        let config =
            load(format!("[[upstream]]\nurl = 'https://{host}'\nkey_file = 'key'").as_bytes());
        assert_eq!(
            config.unwrap().upstreams[0]
                .provider
                .key
                .as_ref()
                .unwrap()
                .header,
            header
        );
    }
}

#[test]
fn the_upstream_flag_does_not_inherit_the_key_of_the_files_upstream() {
    #[derive(clap::Parser)]
    struct Command {
        #[command(flatten)]
        flags: Flags,
    }
    let command: Command = clap::Parser::parse_from(["headroom", "--upstream", "https://b.test"]);
    let config =
        Config::parse(&format!("{UPSTREAM}key_env = 'PATH'"), None, command.flags).unwrap();
    assert!(!config.holds_keys() && config.urls() == ["https://b.test/"]);
}

#[test]
fn the_manuals_example_is_valid() {
    let manual = fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../docs/deploying.md"
    ));
    let (manual, folder) = (manual.unwrap(), TempDir::new().unwrap());
    let example = manual
        .split("```")
        .find_map(|block| block.strip_prefix("toml"))
        .unwrap();
    for line in example.lines().filter(|line| line.contains("_file = ")) {
        let name = line.split('"').nth(1).unwrap();
        fs::write(folder.path().join(name), format!("the secret in {name}")).unwrap();
    }
    let config = Config::parse(
        example,
        Some(&folder.path().join("c.toml")),
        Flags::default(),
    )
    .unwrap();
    crate::gateway::check(&config, config.listen.unwrap()).unwrap();
}
