//! A job under `memfit track` or `memfit run` does what it would do without them.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use crate::hog::{HOG, eventually};
use crate::track::{is_running, kill, until_first_line};
use crate::{Outcome, Sandbox};

const CAPTURING: [&str; 2] = ["track --quiet --capture", "run --quiet --no-cache"];
/// It counts with the shell alone, since a signal to the group would end a `seq` and so the loop.
const UNTIL_GO: &str = "i=0; while [ ! -e go ] && [ $((i += 1)) -lt 3000 ]; do sleep 0.02 || true; done";
const OOM_ABOVE_1: &str = "[ $0 = 1 ] || { echo 'CUDA out of memory.' >&2; exit 1; }";

#[test]
fn a_background_child_keeps_its_standard_error_and_its_events_file() {
    for line in CAPTURING {
        let (sandbox, temporary) = (Sandbox::new(), tempfile::tempdir().unwrap());
        let sandbox = sandbox.with("TMPDIR", temporary.path().to_str().unwrap());
        let script =
            format!("(set +e; {UNTIL_GO}; set -e; echo late >&2; echo >> $MEMFIT_EVENTS; echo saved > f) &");
        let mut memfit = sandbox.shell(line, &script).stderr(Stdio::piped()).spawn().unwrap();
        assert!(memfit.wait().unwrap().success());
        sandbox.write("go", "");
        let errors = std::io::read_to_string(memfit.stderr.take().unwrap()).unwrap();
        assert!(errors.ends_with("late\n") && sandbox.read("f") == "saved\n", "{errors}");
        eventually(|| fs::read_dir(&temporary).unwrap().count() == 0);
    }
}

#[test]
fn the_job_goes_on_with_all_its_streams_if_memfit_is_killed() {
    for line in CAPTURING {
        let sandbox = Sandbox::new();
        let mut command = sandbox.shell(line, &format!("echo ready; {UNTIL_GO}; cat >&2; echo saved"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut memfit = command.spawn().unwrap();
        let (mut input, mut output) =
            (memfit.stdin.take().unwrap(), BufReader::new(memfit.stdout.take().unwrap()));
        output.read_line(&mut String::new()).unwrap();
        memfit.kill().and_then(|()| memfit.wait()).unwrap();
        sandbox.write("go", "");
        input.write_all(b"late input").unwrap();
        drop(input);
        assert!(std::io::read_to_string(memfit.stderr.take().unwrap()).unwrap().ends_with("late input"));
        assert_eq!(std::io::read_to_string(output).unwrap(), "saved\n");
    }
}

#[test]
fn a_retry_reads_the_same_input_from_a_file_a_pipe_or_a_socket() {
    let sandbox = Sandbox::new();
    let text: String = (0..40_000).map(|number| format!("{number}\n")).collect();
    let mut file = File::open(sandbox.write("in", &format!("skipped{text}"))).unwrap();
    file.read_exact(&mut [0; 7]).unwrap();
    let (pipe, socket) = (std::io::pipe().unwrap(), UnixStream::pair().unwrap());
    let sources: [(OwnedFd, Box<dyn Write + Send>); 3] = [
        (file.into(), Box::new(std::io::sink())),
        (pipe.0.into(), Box::new(pipe.1)),
        (socket.0.into(), Box::new(socket.1)),
    ];
    // The first try reads a line, the second more than a pipe holds, and the third all.
    let script = format!("case $0 in 4) read x;; 2) head -c 100000 > /dev/null;; esac; {OOM_ABOVE_1}; cat");
    for (reader, mut writer) in sources {
        let output = std::thread::scope(|scope| {
            let text = &text;
            scope.spawn(move || writer.write_all(text.as_bytes()));
            sandbox.shell("run --no-cache --start 4", &script).stdin(reader).output().unwrap()
        });
        assert!(output.stdout == text.as_bytes(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn what_the_job_does_not_read_of_a_pipe_is_left_in_it() {
    let sandbox = Sandbox::new();
    let each = r#"printf '1\n2\n3\n4\n' | while read x; do "$0" run -q --no-cache -- sh -c "read y; echo $x \$y" {batch}; done"#;
    let outcome = Outcome::from(sandbox.under(&["sh", "-c", each]).output().unwrap());
    assert_eq!(outcome.stdout, "1 2\n3 4\n", "{outcome:?}");
}

#[test]
fn each_signal_arrives_once_whether_memfit_or_its_group_gets_it() {
    let signals = [libc::SIGTERM, libc::SIGUSR1, libc::SIGALRM, libc::SIGXCPU, libc::SIGRTMIN() + 2];
    for (signal, group) in signals.into_iter().flat_map(|signal| [(signal, ""), (signal, "-")]) {
        let sandbox = Sandbox::new();
        let script =
            format!("ulimit -c 0; trap 'echo got >> seen' {signal}; trap exit USR2; echo ready; {UNTIL_GO}");
        let mut command = sandbox.shell("track", &script);
        command.process_group(0);
        let (mut memfit, _) = until_first_line(command);
        kill(&signal.to_string(), format!("{group}{}", memfit.id()));
        eventually(|| !sandbox.read("seen").is_empty());
        // memfit takes signals in turn, so a second copy would come before this one.
        kill("USR2", memfit.id());
        memfit.wait().unwrap();
        assert_eq!(sandbox.read("seen"), "got\n", "signal {signal} to {group}pid");
    }
}

#[test]
fn two_signals_to_the_group_arrive_once_each() {
    let sandbox = Sandbox::new();
    let traps = "trap 'echo term >> seen' TERM; trap 'echo hup >> seen' HUP; trap exit USR2";
    let mut command = sandbox.shell("track", &format!("{traps}; echo ready; {UNTIL_GO}"));
    command.process_group(0);
    let (mut memfit, _) = until_first_line(command);
    kill("HUP", format!("-{0}; kill -TERM -{0}", memfit.id()));
    eventually(|| sandbox.read("seen").lines().count() >= 2);
    kill("USR2", memfit.id());
    memfit.wait().unwrap();
    assert_eq!(sandbox.read("seen").lines().count(), 2);
}

#[test]
fn a_signal_just_before_the_job_starts_is_not_lost() {
    let sandbox = Sandbox::new();
    for line in ["track", "run --no-cache"].repeat(8) {
        let mut memfit =
            sandbox.shell(line, "exec sleep 20").process_group(0).stderr(Stdio::null()).spawn().unwrap();
        let is_caught = || {
            let status = fs::read_to_string(format!("/proc/{}/status", memfit.id())).unwrap();
            let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
            u64::from_str_radix(caught.trim(), 16).unwrap() >> (libc::SIGINT - 1) & 1 == 1
        };
        while !is_caught() {}
        let group = rustix::process::Pid::from_child(&memfit);
        rustix::process::kill_process_group(group, rustix::process::Signal::INT).unwrap();
        assert_eq!(memfit.wait().unwrap().signal(), Some(libc::SIGINT), "{line}");
    }
}

#[test]
fn with_few_processes_allowed_a_real_job_runs_and_a_trial_does_not() {
    let sandbox = Sandbox::new();
    fs::set_permissions(&sandbox.folder, Permissions::from_mode(0o777)).unwrap();
    assert!(
        Command::new("cp")
            .arg(env!("CARGO_BIN_EXE_memfit"))
            .arg(sandbox.folder.path())
            .status()
            .unwrap()
            .success()
    );
    let run = |most: u32, line: &str| {
        // The limit does not bind root, and in a user namespace it counts only what starts there.
        let mut command = Command::new("unshare");
        command.args(["--user", "prlimit", &format!("--nproc={most}"), "./memfit"]).args(line.split(' '));
        command.args(["--", "sh", "-c", "echo $(echo ran); exit 7", "{batch}"]).current_dir(&sandbox.folder);
        if rustix::process::geteuid().is_root() {
            command.uid(65_534).gid(65_534);
        }
        Outcome::from(command.env("VK_ICD_FILENAMES", "none").stdin(Stdio::null()).output().unwrap())
    };
    if run(1000, "track").stderr.starts_with("unshare:") {
        return;
    }
    for most in (2..40).step_by(3) {
        let outcome = run(most, "track");
        assert_eq!((outcome.status, outcome.stdout.as_str()), (7, "ran\n"), "{most}: {outcome:?}");
    }
    let outcome = run(8, "run --no-cache");
    assert!(outcome.status == 7 && outcome.stderr.contains("runs untracked"), "{outcome:?}");
    run(8, "search --no-cache --protect none").assert_error("ulimit -u");
}

#[test]
fn the_limit_does_not_wait_for_a_blocked_standard_error_or_log() {
    let sandbox = Sandbox::new();
    for flags in ["", "--log /dev/stderr"] {
        let (reader, mut writer) = std::io::pipe().unwrap();
        let size = rustix::pipe::fcntl_getpipe_size(&writer).unwrap();
        writer.write_all(&vec![b'\n'; size]).unwrap();
        // The job stays within a tenth of the limit, so it is SIGTERM that ends it, however late the guard looks.
        let script = format!("echo $$; exec {} +104 S", HOG.display());
        let mut command = sandbox.shell(&format!("track --interval 10ms --limit 100MiB {flags}"), &script);
        let mut memfit = command.stdout(Stdio::piped()).stderr(writer).spawn().unwrap();
        drop(command);
        let job = BufReader::new(memfit.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        eventually(|| !is_running(&job));
        assert!(std::io::read_to_string(reader).unwrap().contains("passed --limit"));
        assert_eq!(memfit.wait().unwrap().signal(), Some(libc::SIGTERM));
    }
}

#[test]
fn two_writers_never_share_a_log_and_a_follower_sees_the_writer_die() {
    let sandbox = Sandbox::new();
    let script = format!("echo ready; {UNTIL_GO}");
    let (mut first, _) = until_first_line(sandbox.shell("track --interval 10ms --log log", &script));
    eventually(|| sandbox.read("log").contains("host_bytes"));
    Outcome::from(sandbox.shell("track --overwrite --log log", "echo > ran").output().unwrap())
        .assert_error("another memfit is writing");
    first.kill().and_then(|()| first.wait()).unwrap();

    let followed = sandbox.run("report --follow log");
    assert!(
        followed.stderr.contains("its memfit is gone") && followed.stdout.contains("no end yet"),
        "{followed:?}"
    );
    assert!(sandbox.shell("track --overwrite --log log", "echo > go").output().unwrap().status.success());
}

#[test]
fn an_output_file_keeps_its_mode_and_links() {
    let sandbox = Sandbox::new().with("PATH", "/usr/bin:/bin");
    let at = |name: &str| sandbox.folder.path().join(name);
    fs::set_permissions(sandbox.write("real/private.json", "old"), Permissions::from_mode(0o600)).unwrap();
    fs::hard_link(sandbox.write("real/shared.json", "old"), at("hard.json")).unwrap();
    symlink("real/private.json", at("link.json")).unwrap();
    symlink("real/new.json", at("dangling.json")).unwrap();
    for (name, real) in [("link", "private"), ("hard", "shared"), ("dangling", "new")] {
        assert_eq!(sandbox.run(&format!("track --summary {name}.json -- true")).status, 0);
        assert!(sandbox.read(&format!("real/{real}.json")).contains("exit_code"), "{name}");
    }
    assert!(at("link.json").is_symlink() && at("link.json").metadata().unwrap().mode() & 0o777 == 0o600);

    sandbox.run("track --log log -- true");
    for pair in ["x --html ./x", "link.json --html real/private.json", "hard.json --html real/shared.json"] {
        sandbox.run(&format!("report log --csv {pair}")).assert_error("two outputs");
    }
}

#[test]
fn an_interrupted_export_leaves_no_draft() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command();
    let mut memfit =
        command.args(["report", "/dev/stdin", "--csv", "rows.csv"]).stdin(Stdio::piped()).spawn().unwrap();
    // It is more than a pipe holds, so memfit is writing rows by the time that this returns.
    let log = format!("{{\"memfit_log\":1}}\n{}", "{\"ms\":0,\"host_bytes\":1}\n".repeat(50_000));
    memfit.stdin.as_ref().unwrap().write_all(log.as_bytes()).unwrap();
    kill("INT", memfit.id());
    assert_eq!(memfit.wait().unwrap().signal(), Some(libc::SIGINT));
    assert_eq!(fs::read_dir(&sandbox.folder).unwrap().count(), 0);
}

#[test]
fn events_that_overwrite_their_file_and_a_log_that_stops_are_pointed_out() {
    let sandbox = Sandbox::new();
    let stage = |name| {
        format!(
            r#"echo '{{"stage": "{name}"}}' > $MEMFIT_EVENTS; until grep -q '"stage":"{name}"' log; do sleep 0.01; done"#
        )
    };
    let script = ["load", "save", "x"].map(stage).join("; ");
    let outcome = Outcome::from(sandbox.shell("track --quiet --log log", &script).output().unwrap());
    assert_eq!(outcome.stderr.matches("append to it").count(), 1, "{outcome:?}");

    let outcome = Outcome::from(sandbox.shell("track --quiet --log /dev/full", "exit 7").output().unwrap());
    assert!(outcome.status == 7 && outcome.stderr.contains("the log is incomplete"), "{outcome:?}");
}
