//! Hub ids, against a cache folder and a server of the test's own.

use crate::server::{Reply, Server, reply};
use crate::{Sandbox, TINY_CONFIG, TINY_PARAMS};

const ESTIMATE: &str = "estimate org/tiny --json";

pub(crate) fn online(url: &str) -> Sandbox {
    Sandbox::new().with("HF_HUB_OFFLINE", "0").with("HF_ENDPOINT", url)
}

fn config() -> Reply {
    reply(200, &[], TINY_CONFIG)
}

#[test]
fn the_cache_comes_first() {
    let server = Server::start(vec![config()]);
    let homes =
        [(None, ".cache/huggingface/hub"), (Some("HF_HOME"), "other/hub"), (Some("HF_HUB_CACHE"), "other")];
    for (variable, cache) in homes {
        let sandbox =
            variable.into_iter().fold(online(&server.url), |sandbox, name| sandbox.with(name, "~/other"));
        sandbox.write(format!("{cache}/models--org--tiny/refs/main"), "abc123");
        sandbox.write(format!("{cache}/models--org--tiny/snapshots/abc123/config.json"), TINY_CONFIG);
        assert_eq!(sandbox.run(ESTIMATE).json()["model"]["source"], "hub_cache");
    }
    assert!(server.requests().is_empty());
}

#[test]
fn offline_mode_asks_no_server() {
    let server = Server::start(vec![config()]);
    online(&server.url).with("HF_HUB_OFFLINE", "true").run(ESTIMATE).assert_error("HF_HUB_OFFLINE is set");
    assert!(server.requests().is_empty());
}

#[test]
fn the_token_comes_from_the_variable_or_else_the_file() {
    let server = Server::start(vec![config(), config(), config()]);
    let sandbox = online(&server.url);
    assert_eq!(sandbox.run(ESTIMATE).json()["params"], TINY_PARAMS);
    sandbox.write(".cache/huggingface/token", "from_file\n");
    sandbox.run(ESTIMATE);
    sandbox.with("HF_TOKEN", "from_variable").run(ESTIMATE);

    let requests = server.requests();
    assert!(
        requests[0].starts_with("get /org/tiny/resolve/main/config.json ")
            && !requests[0].contains("authorization")
    );
    assert!(requests[1].contains("authorization: bearer from_file"));
    assert!(requests[2].contains("authorization: bearer from_variable"));
}

#[test]
fn the_older_variables_and_the_switch_for_tokens_are_read() {
    let server = Server::start(vec![config(), config()]);
    let sandbox = online(&server.url).with("HUGGING_FACE_HUB_TOKEN", "older");
    sandbox.run(ESTIMATE);
    sandbox.with("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1").run(ESTIMATE);
    let requests = server.requests();
    assert!(requests[0].contains("bearer older") && !requests[1].contains("authorization"));
}

#[test]
fn a_snapshot_of_no_known_branch_serves_when_the_hub_does_not() {
    let server = Server::start(vec![config(), reply(401, &[], "")]);
    let sandbox = online(&server.url).with("SCRATCH", "disk").with("HF_HOME", "${SCRATCH}/hf");
    sandbox.write("disk/hf/hub/models--org--tiny/snapshots/abc/config.json", TINY_CONFIG);
    let source = |sandbox: &Sandbox| sandbox.run(ESTIMATE).json()["model"]["source"].clone();
    assert_eq!([source(&sandbox), source(&sandbox)], ["hub", "hub_cache"]);
    assert_eq!(source(&sandbox.with("HF_HUB_OFFLINE", "1")), "hub_cache");
}

#[test]
fn an_id_needs_no_owner_and_a_slip_still_gets_its_suggestion() {
    let server = Server::start(vec![config(), config(), reply(401, &[], "")]);
    assert_eq!(online(&server.url).run("estimate tiny --json").json()["params"], TINY_PARAMS);
    online(&server.url).run("estimate lama-3.1-8b").assert_error("llama-3.1-8b");
}

#[test]
fn a_slow_answer_is_waited_for_with_progress() {
    let Reply::Raw(whole) = config() else { unreachable!() };
    let (start, end) = whole.split_at(whole.len() - 7);
    let pieces = [start.to_owned()].into_iter().chain(end.chars().map(String::from));
    let server = Server::start(vec![Reply::Slow(pieces.collect())]);
    let outcome = online(&server.url).with("HF_HUB_DOWNLOAD_TIMEOUT", "3").run(ESTIMATE);
    assert!(outcome.json()["params"] == TINY_PARAMS && outcome.stderr.contains("so far"), "{outcome:?}");
}

#[test]
fn a_rate_limit_names_its_own_wait() {
    let limited = reply(429, &["RateLimit: \"api\";r=0;t=1", "Retry-After: 600"], "");
    let outcome = online(&Server::start(vec![limited, config()]).url).run(ESTIMATE);
    assert!(
        outcome.json()["params"] == TINY_PARAMS && outcome.stderr.contains("again in 2 s"),
        "{outcome:?}"
    );
}

#[test]
fn the_token_follows_a_redirect_only_on_the_same_host() {
    let storage = Server::start(vec![config()]);
    let elsewhere = format!("Location: {}/blob", storage.url.replace("127.0.0.1", "localhost"));
    let hub = Server::start(vec![reply(307, &["Location: /renamed"], ""), reply(302, &[&elsewhere], "")]);
    assert_eq!(online(&hub.url).with("HF_TOKEN", "secret").run(ESTIMATE).json()["params"], TINY_PARAMS);
    assert!(hub.requests()[1].contains("secret"));
    assert!(!storage.requests()[0].contains("secret"));
}

#[test]
fn a_repository_with_no_config_may_be_a_pipeline() {
    let missing = || reply(404, &["X-Error-Code: EntryNotFound"], "");
    let cases = [
        ([reply(404, &[], ""), reply(404, &[], "")], "check the spelling"),
        ([missing(), missing()], "has no config.json"),
        ([missing(), reply(200, &[], "{}")], "org/tiny/model_index.json: this is a diffusers pipeline"),
    ];
    for (replies, words) in cases {
        online(&Server::start(replies.into()).url).run(ESTIMATE).assert_error(words);
    }
}

#[test]
fn a_refusal_is_explained_and_not_tried_again() {
    let cases = [
        (reply(401, &["X-Error-Code: GatedRepo"], ""), "gated; accept its terms"),
        (reply(401, &[], ""), "gated, private or unknown (HTTP 401)"),
        (reply(403, &[], ""), "set HF_TOKEN"),
        (reply(429, &["Retry-After: 600"], ""), "HTTP 429"),
        (
            reply(200, &[], "<html>Sign in to the Wi-Fi</html>"),
            "org/tiny/config.json: not a config: it is a web page",
        ),
    ];
    for (refusal, words) in cases {
        let server = Server::start(vec![refusal, config()]);
        online(&server.url).run(ESTIMATE).assert_error(words);
        assert_eq!(server.requests().len(), 1, "{words}");
    }
}

#[test]
fn a_gated_model_that_is_built_in_is_pointed_to() {
    let server = Server::start(vec![reply(403, &["X-Error-Code: GatedRepo"], "")]);
    let outcome = online(&server.url).run("estimate meta-llama/Llama-2-7b-hf");
    outcome.assert_error("The built-in llama-2-7b needs no network or token");
}

#[test]
fn passing_failures_are_tried_again() {
    let cut_short = Reply::Raw("HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n{".into());
    for failures in
        [[reply(429, &["Retry-After: 0"], ""), cut_short], [Reply::Silence, Reply::Raw(String::new())]]
    {
        let server = Server::start(failures.into_iter().chain([config()]).collect());
        let outcome = online(&server.url).with("HF_HUB_DOWNLOAD_TIMEOUT", "2").run(ESTIMATE);
        assert_eq!(outcome.json()["params"], TINY_PARAMS);
        assert_eq!(outcome.stderr.matches("trying again").count(), 2);
    }
}

#[test]
fn the_tries_are_bounded() {
    let server = Server::start((0..5).map(|_| reply(503, &[], "")).collect());
    online(&server.url).run(ESTIMATE).assert_error("check the network");
    assert_eq!(server.requests().len(), 3);
}
