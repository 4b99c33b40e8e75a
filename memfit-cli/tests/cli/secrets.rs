//! Tokens, passwords and keys stay out of all that memfit writes.

use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use crate::protection::tree;
use crate::{Outcome, Sandbox};

/// The command as a summary has it.
fn recorded(words: &[&str]) -> Vec<String> {
    let sandbox = Sandbox::new().with("PATH", "/usr/bin:/bin");
    sandbox.run_words(
        ["track", "--summary", "summary.json", "--", "true"].into_iter().chain(words.iter().copied()),
    );
    serde_json::from_value::<Vec<String>>(sandbox.summary()["command"].clone()).unwrap().split_off(1)
}

#[test]
fn a_secret_is_masked_however_it_is_given() {
    let (key, token) = ("0123456789abcdef0123456789abcdef01234567", format!("hf_{}", "aB".repeat(17)));
    let cases: [(&[&str], &[&str]); 20] = [
        (
            &["-H", "authorization: Token abc", "--user=me:abc"],
            &["-H", "authorization: Token ***", "--user=***"],
        ),
        (&["{b'password': b'abc'}", "--hftoken", "abc"], &["{b'password': b'***'}", "--hftoken", "***"]),
        (
            &["-c", "a --api_key \\\n  a\\&b,c --db_pass 123456"],
            &["-c", "a --api_key \\\n  *** --db_pass ***"],
        ),
        (&["login", "--relogin", key], &["login", "--relogin", "***"]),
        (&["https://host/set?key=aB3dE5gH9k"], &["https://host/set?key=***"]),
        (&["--password", "postgres", "train_postgres.py"], &["--password", "***", "train_postgres.py"]),
        (&["HF_TOKEN=abc", "PGPASSWORD=a b&c"], &["HF_TOKEN=***", "PGPASSWORD=***"]),
        (
            &["--api-key=abc", "--hub_token", "abc", "--lr", "1"],
            &["--api-key=***", "--hub_token", "***", "--lr", "1"],
        ),
        (&["--password", "1234", "--key", "abc"], &["--password", "***", "--key", "***"]),
        (&["logger.wandb.apiKey=abc", "+db.secret=abc"], &["logger.wandb.apiKey=***", "+db.secret=***"]),
        (&["postgres://me:p@ss/w0rd@db/x"], &["postgres://me:***@db/x"]),
        (&[&format!("https://{key}@host/repo")], &["https://***@host/repo"]),
        (&["https://host/f?X-Amz-Signature=abc&part=1"], &["https://host/f?X-Amz-Signature=***&part=1"]),
        (&["-H", "Authorization: Bearer abc"], &["-H", "Authorization: Bearer ***"]),
        (&["-u", "me:abc"], &["-u", "***"]),
        (&[r#"{"token": "abc", "lr": 1}"#], &[r#"{"token": "***", "lr": 1}"#]),
        (
            &["-c", "TOKEN=abc python a.py --secret 'a b' --lr 1"],
            &["-c", "TOKEN=*** python a.py --secret '***' --lr 1"],
        ),
        (&["-c", &format!("wandb login {key}; ls")], &["-c", "wandb login ***; ls"]),
        (&[&token], &["***"]),
        (&["https://hooks.slack.com/services/T0/B0/abc"], &["https://hooks.slack.com/services/***"]),
    ];
    for (given, masked) in cases {
        assert_eq!(recorded(given), masked);
    }
}

#[test]
fn what_only_sounds_like_a_secret_is_kept() {
    let line = "--max_new_tokens 64 --max_token=64 --tokenizer gpt2 --pad_token <pad> --instance_token sks \
                --use_auth_token True --token --next --text_key sentence --token-file ./token.txt --num_pass 2 \
                --credentials ~/key.json hf_model=hf_llama sk-learn git@host:repo ssh://git@host/repo \
                http://host:8080/model@main --revision 0123456789abcdef0123456789abcdef01234567 --token=$HF_TOKEN \
                --use_auth_token -b 8 -u pkg.mod:main --max_token 32k docker://ubuntu:22.04@sha256:abc";
    let words: Vec<&str> = line.split(' ').collect();
    assert_eq!(recorded(&words), words);
}

#[test]
fn no_file_or_page_has_one_from_the_command_the_output_or_an_exception() {
    let sandbox = Sandbox::new().with("PATH", "/usr/bin:/bin").with("MY_SERVICE_TOKEN", "from-env-SECRET");
    let script = r#"echo "{\"exception\": \"Command '['tool', '--token', 'SECRET']' failed: $MY_SERVICE_TOKEN\"}" >> $MEMFIT_EVENTS
                    echo "{\"stage\": \"load $1\"}" >> $MEMFIT_EVENTS; echo "MemoryError: ${0#*=}" >&2; exit 1"#;
    let job = ["--", "sh", "-c", script, "--api-key=first-SECRET", "postgres://me:SECRET@db/x"];
    let flags = "track --capture --log log --summary summary.json --prometheus job.prom";
    sandbox.run_words(flags.split(' ').chain(job));
    let report = sandbox.run("report log --html page.html --csv rows.csv");
    sandbox.run_words(["run", "--", "true", "{batch}"].into_iter().chain(job.into_iter().skip(4)));

    let files = tree(sandbox.folder.path());
    assert!(
        files.keys().any(|path| path.ends_with("batches.json")) && report.stdout.contains("'--token', '***'")
    );
    for (path, (_, content)) in files {
        assert!(!String::from_utf8(content).unwrap().contains("SECRET"), "{path:?}");
    }
}

#[test]
fn a_log_of_an_earlier_release_is_shown_without_its_secrets() {
    let sandbox = Sandbox::new();
    let lines = [
        json!({"memfit_log": 1, "command": ["train", "--token", "old-SECRET"]}),
        json!({"ms": 1, "event": {"exception": "MemoryError: 401 for old-SECRET"}}),
        json!({"ms": 2, "event": {"end": {"exit_code": 1}}}),
    ];
    sandbox.write("log", &lines.map(|line| format!("{line}\n")).concat());
    let shown = ["report log --json --html page.html", "diagnose log"].map(|line| sandbox.run(line).stdout);
    for text in shown.into_iter().chain([sandbox.read("page.html")]) {
        assert!(text.contains("401 for ***") && !text.contains("SECRET"), "{text}");
    }
}

#[test]
fn the_cache_tells_masked_commands_apart_and_takes_in_an_earlier_releases() {
    let sandbox = Sandbox::new().with("PATH", "/usr/bin:/bin");
    let run = |flags: &str, token: &str| {
        sandbox.run(&format!("run --limit 1GiB {flags}-- true {{batch}} --token {token}"))
    };
    run("--start 5 ", "first-SECRET");
    let mut stored: Value = serde_json::from_str(&sandbox.read(".cache/memfit/batches.json")).unwrap();
    stored["entries"][0]["name"] = "true {batch} --token first-SECRET".into();
    sandbox.write(".cache/memfit/batches.json", &stored.to_string());

    run("--start 7 ", "second-SECRET");
    assert!(run("", "first-SECRET").stderr.contains("batch 5, which worked"));
    assert!(run("", "second-SECRET").stderr.contains("batch 7, which worked"));
    assert!(!sandbox.read(".cache/memfit/batches.json").contains("SECRET"));
    assert_eq!(sandbox.run("cache list").stdout.matches("--token '***'").count(), 2);
}

#[test]
fn the_cache_and_the_temporary_folders_are_private() {
    let sandbox = Sandbox::new();
    let modes = "stat -c 'mode %a' ${MEMFIT_EVENTS%/*} ${MEMFIT_REHEARSAL} >&2";
    for (line, count) in [("run", 1), ("rehearse --gpu t4 --protect none --verbose", 2)] {
        let outcome = Outcome::from(sandbox.shell(line, modes).output().unwrap());
        assert_eq!(outcome.stderr.matches("mode 700\n").count(), count, "{outcome:?}");
    }
    let mode = |path: &str| sandbox.folder.path().join(path).metadata().unwrap().mode() & 0o777;
    assert_eq!([mode(".cache/memfit"), mode(".cache/memfit/batches.json")], [0o700, 0o600]);
}
