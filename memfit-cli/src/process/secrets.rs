//! Finds the tokens, passwords and keys in a job's command and output, so that none reaches our files.
//!
//! A secret is known by the name that it is given under, by its place in a URL, or by its issuer's prefix.
//! One that the command or the environment has given away is masked wherever else it turns up.

use std::sync::LazyLock;

use memfit_track::{Event, Record, Run};
use regex::{Captures, Regex};

const MASK: &str = "***";
/// A shorter secret could be any word or number, so it is masked only beside its name.
const SHORTEST_KNOWN: usize = 6;

/// The endings of names whose value is always a secret.
const SECRET_ENDINGS: &str = "password passwd passphrase secret apikey accesskey secretkey authorization credential \
                              credentials cookie signature";
/// The last words of names whose value is one, unless it is a small number. So is any word that ends in `token`.
const SECRET_WORDS: &str = "pass pwd pw auth pat sig";
/// What makes a `token` a part of a model's vocabulary, and a `pass` a part of its work.
const MODEL_WORDS: &str = "bos eos eot pad unk sep cls mask stop start end special placeholder initializer instance \
                           class image trigger per max min num first second forward backward";
/// What makes a `key` a secret, and not the name of a column.
const KEY_KINDS: &str =
    "api access secret private account license auth app encryption master aws wandb comet openai anthropic";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

static NAME: LazyLock<Regex> = LazyLock::new(|| pattern("-{0,2}[A-Za-z][A-Za-z0-9_.-]*"));
/// What follows a name: a sign, a space or the comma of a Python list, and then the value.
static VALUE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r#"^(?:(?<sign>[\\'"]* ?[=:] ?)|(?: |\\\n)+|\\?['"], )"#,
        r#"(?:b?\\?['"]?(?i-u:bearer|basic|token|apikey|bot) +)?"#,
        r#"(?:b?\\?'(?<single>[^'\n]*[^'\\\n])|b?\\?"(?<double>[^"\n]*[^"\\\n])"#,
        r#"|(?<bare>(?:\\[^'"\nn]|,[A-Za-z0-9]|[^ \t\r\n'"\\&;,)\]}])+))"#,
    ))
});
static IN_URL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"://(?<user>[^ \t\r\n'"/:@]*)(?::(?<password>[^ \t\r\n'"]+))?@"#));
/// The prefixes of Hugging Face, OpenAI, GitHub, GitLab, W&B, Slack, AWS and Google; a JWT; a chat's webhook.
static ISSUED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?-u:\b)(?:(?:hf|gh[pousr])_[A-Za-z0-9]{30,}|(?:sk-|github_pat_|glpat-|wandb_v1_|xox[a-z]-|AIza|ya29\.)",
        r"[A-Za-z0-9_-]{20,}|A[KS]IA[A-Z0-9]{16}|eyJ[A-Za-z0-9_.=-]{30,})",
        r"|(?<hook>hooks\.slack\.com/services/|/api/webhooks/|telegram\.org/bot)[A-Za-z0-9/:_-]+",
    ))
});

/// Masks the text of one job.
#[derive(Clone)]
pub(crate) struct Secrets {
    /// The longest first, since one may be a part of another.
    known: Vec<String>,
}

impl Secrets {
    /// Learns those of a command, and of this process's environment.
    pub(crate) fn of(command: &[impl AsRef<std::ffi::OsStr>]) -> Self {
        let words: Vec<String> = command.iter().map(|word| word.as_ref().to_string_lossy().into()).collect();
        let mut known = Vec::new();
        mask_words(&words, &mut known);
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy();
            let value = value.to_string_lossy();
            if is_secret(&name, &value) {
                // A key that was pasted with its newline is the one most likely to turn up in an exception.
                known.push(value.trim().to_owned());
            }
        }
        known.retain(|secret| secret.len() >= SHORTEST_KNOWN);
        known.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self { known }
    }

    pub(crate) fn text(&self, text: &str) -> String {
        mask_text(&without(text, self.known.iter()), &mut Vec::new())
    }

    pub(crate) fn words(&self, words: &[String]) -> Vec<String> {
        // A password such as `postgres` must not blot out `train_postgres.py`.
        let unlikely = self.known.iter().filter(|it| it.len() >= 16 || !it.chars().all(char::is_alphabetic));
        mask_words(words, &mut Vec::new()).iter().map(|word| without(word, unlikely.clone())).collect()
    }

    pub(crate) fn run(&self, mut run: Run) -> Run {
        run.command = self.words(&run.command);
        run
    }

    pub(crate) fn record(&self, record: Record) -> Record {
        match record {
            Record::Event(time, event) => Record::Event(time, self.event(event)),
            sample => sample,
        }
    }

    pub(crate) fn event(&self, mut event: Event) -> Event {
        let texts = match &mut event {
            Event::Stage(text) | Event::Exception(text) | Event::Note(text) => vec![text],
            Event::End(ending) => ending.stderr_tail.iter_mut().chain(&mut ending.stderr_clue).collect(),
            _ => Vec::new(),
        };
        texts.into_iter().for_each(|text| *text = self.text(text));
        event
    }
}

fn without<'a>(text: &str, secrets: impl Iterator<Item = &'a String>) -> String {
    secrets.fold(text.to_owned(), |text, secret| text.replace(secret, MASK))
}

/// Here the shell has already said where a value ends, so it may have any characters.
fn mask_words(words: &[String], found: &mut Vec<String>) -> Vec<String> {
    let previous = std::iter::once("").chain(words.iter().map(String::as_str));
    let mask = |(previous, word): (&str, &String)| {
        let is_name = |name: &str| NAME.find(name).is_some_and(|it| it.len() == name.len());
        if is_name(previous) && takes_next_word(previous, word) {
            found.push(word.clone());
            return MASK.to_owned();
        }
        let is_shell_line =
            previous.starts_with('-') && previous.ends_with('c') && !previous.starts_with("--");
        match word.split_once('=') {
            Some((name, value)) if !is_shell_line && is_name(name) && is_secret(name, value) => {
                found.push(value.to_owned());
                format!("{name}={MASK}")
            }
            _ => mask_text(word, found),
        }
    };
    previous.zip(words).map(mask).collect()
}

fn mask_text(text: &str, found: &mut Vec<String>) -> String {
    let text = IN_URL.replace_all(text, |url: &Captures| {
        let user = &url["user"];
        let names_image = text[url.get_match().end()..].starts_with("sha256:");
        let is_port = |text: &str| text.split_once('/').is_some_and(|(port, _)| port.parse::<u16>().is_ok());
        match url.name("password").map(|password| password.as_str()) {
            Some(password) if !is_port(password) && !names_image => {
                found.push(password.to_owned());
                format!("://{}:{MASK}@", if looks_random(user) { MASK } else { user })
            }
            None if looks_random(user) => format!("://{MASK}@"),
            _ => url[0].to_owned(),
        }
    });
    ISSUED.replace_all(&mask_named(&text, found), format!("${{hook}}{MASK}")).into()
}

fn mask_named(text: &str, found: &mut Vec<String>) -> String {
    let mut masked = String::new();
    let mut rest = text;
    while let Some(name) = NAME.find(rest) {
        masked += &rest[..name.end()];
        rest = &rest[name.end()..];
        let Some(parts) = VALUE.captures(rest) else { continue };
        let Some(value) = ["single", "double", "bare"].iter().find_map(|kind| parts.name(kind)) else {
            continue;
        };
        let is_one = match parts.name("sign") {
            Some(_) => is_secret(name.as_str(), value.as_str()),
            None => takes_next_word(name.as_str(), value.as_str()),
        };
        if is_one {
            found.push(value.as_str().to_owned());
            masked += &[&rest[..value.start()], MASK].concat();
            rest = &rest[value.end()..];
        }
    }
    masked + rest
}

/// Whether `value` is a secret, where only a space parts it from `name`.
fn takes_next_word(name: &str, value: &str) -> bool {
    let is_flag = value.starts_with("--") || value.starts_with('-') && value.len() == 2;
    match name {
        _ if is_flag || value.ends_with(".py") => false,
        // As in `wandb login KEY`.
        "login" | "--relogin" | "Bearer" => looks_random(value),
        _ if name.starts_with('-') => is_secret(name, value),
        // As in a server's "invalid token …".
        _ => is_secret(name, value) && looks_random(value),
    }
}

fn is_secret(name: &str, value: &str) -> bool {
    let is_in = |list: &str, word: &str| list.split(' ').any(|listed| listed == word);
    let words = words_of(name);
    let Some((last, earlier)) = words.split_last() else { return false };
    let before = earlier.last().map_or("", String::as_str);

    let is_switch = is_in("true false none null yes no", &value.to_lowercase());
    let is_path = ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start))
        && (value.contains('.') || std::path::Path::new(value).exists());
    let is_variable = value.strip_prefix('$').is_some_and(|name| {
        name.trim_start_matches('{').starts_with(|c: char| c.is_ascii_uppercase() || c == '(')
            && !looks_random(name)
    });
    if value.is_empty() || value == MASK || is_switch || is_path || is_variable {
        return false;
    }
    if SECRET_ENDINGS.split(' ').any(|ending| last.ends_with(ending)) {
        return true;
    }
    if last == "key" || last == "keys" {
        let has_both_cases = value.contains(char::is_uppercase) && value.contains(char::is_lowercase);
        let is_jumbled = value.len() >= 8 && has_both_cases && value.contains(char::is_numeric);
        return is_in(KEY_KINDS, before) || name == "--key" || looks_random(value) || is_jumbled;
    }
    // curl's `user:password`, which a module's `package.file:function` is not.
    if name == "-u" || name == "--user" {
        return value
            .split_once(':')
            .is_some_and(|(user, _)| user.contains('@') || !user.contains(['.', '/']));
    }
    // The shell's own variables hold a folder.
    let is_folder = name == "PWD" || name == "OLDPWD";
    let is_vocabulary = is_in(MODEL_WORDS, before) || value.starts_with(['<', '[', '{']);
    let is_number = value.len() < 6 && value.parse::<f64>().is_ok();
    (last.ends_with("token") || is_in(SECRET_WORDS, last)) && !is_folder && !is_vocabulary && !is_number
}

/// `--hub-token`, `HUB_TOKEN` and `hubToken` all have the same two.
fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (before, letter) in std::iter::once(' ').chain(name.chars()).zip(name.chars()) {
        spaced.extend((before.is_lowercase() && letter.is_uppercase()).then_some(' '));
        spaced.push(if letter.is_alphanumeric() { letter.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// Whether it has a long run of letters and digits mixed, which no name that a person chose has.
fn looks_random(value: &str) -> bool {
    value.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| {
        run.len() >= 16 && run.contains(|c: char| c.is_ascii_digit()) && run.contains(char::is_alphabetic)
    })
}
