//! The preloaded library: a script in a trial sees what it would have seen for real, and changes nothing.

use std::path::Path;
use std::process::Command;

use crate::{Outcome, Sandbox};

const FILES: [&str; 9] =
    ["log", "mode", "dated", "old/a", "old/b", "old/sub/c", "keep/k", "keep/gone", "tree/a/b"];
const LIST: &str = r"find . -mindepth 1 -type d -printf '%p/\n' -o -printf '%p %s %m %l\n' | sort";
/// A change of mode, owner or attribute moves the last of these times.
const FINGERPRINT: &str = r"find . -printf '%p %s %T@ %C@\n' | sort";

/// A sandbox with a folder `work` that has been in use for a while.
fn project(set_up: &str) -> Sandbox {
    let sandbox = Sandbox::new().with("PATH", "/usr/bin:/bin");
    for file in FILES {
        sandbox.write(Path::new("work").join(file), &format!("{file} as it was\n"));
    }
    sandbox.write("calls.c", include_str!("preload.c"));
    assert_eq!(run_for_real(&sandbox, &format!("ln -s keep/k link; {set_up}")), "");
    sandbox
}

fn in_work(script: &str) -> String {
    format!("exec 2>&1; cd work\n{script}")
}

fn run_for_real(sandbox: &Sandbox, script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.current_dir(&sandbox.folder).env_clear().envs(sandbox.variables.clone());
    Outcome::from(shell.args(["-c", &in_work(script)]).output().unwrap()).stdout
}

/// `None` where this kernel does not allow the protection.
fn run_as_trial(sandbox: &Sandbox, protection: &str, script: &str) -> Option<String> {
    let script = format!("echo '<<<'; {}\necho '>>>'", in_work(script));
    let mut memfit = sandbox.command();
    memfit.args(["search", "--protect", protection, "--no-cache", "--max", "1", "--verbose"]);
    let outcome = Outcome::from(memfit.args(["--", "sh", "-c", &script, "sh", "{batch}"]).output().unwrap());
    if outcome.stderr.contains("does not work here") {
        return None;
    }
    let output = outcome.stderr.split_once("<<<\n").and_then(|(_, rest)| rest.split_once(">>>\n"));
    Some(output.unwrap_or_else(|| panic!("the script did not end: {outcome:?}")).0.to_owned())
}

/// Compares a trial with a real run, by their output and by the files that each sees at its end.
#[expect(clippy::print_stderr, reason = "a skipped test should say so")]
fn check(set_up: &str, script: &str) {
    let script = format!("{script}\n{LIST}");
    let wanted = run_for_real(&project(set_up), &script);
    for protection in ["landlock", "overlay"] {
        let sandbox = project(set_up);
        let before = run_for_real(&sandbox, FINGERPRINT);
        match run_as_trial(&sandbox, protection, &script) {
            Some(output) => assert_eq!(output, wanted, "under {protection}"),
            None => eprintln!("skipped: --protect {protection} does not work here"),
        }
        assert_eq!(run_for_real(&sandbox, FINGERPRINT), before, "under {protection}");
    }
}

#[test]
fn files_are_written_and_read_back() {
    check(
        "",
        r#"echo new > new; echo more >> log; echo over > old/a; cat new log old/a
        sed -i s/was/is/ log; echo tee | tee -a log copy; uniq log unique; cat log unique
        draft=$(mktemp -p .); echo draft > $draft; mv $draft old/b; cat old/b
        truncate -s 2 keep/k; cat keep/k; ln mode hard; cat hard
        for i in 1 2 3 4 5 6 7 8; do echo $i >> dated & done; wait; sort dated"#,
    );
}

#[test]
fn folders_are_made_entered_moved_and_removed() {
    check(
        "",
        r#"mkdir -p out/x/y; (cd out/x; echo deep > y/f; cat ../../log y/f; ls ..; env pwd -P | sed 's|.*/work||')
        cp -a old copy; mv old/b old/d; rm old/sub/c; ls -a old old/sub
        mv old moved; mkdir old; ls -A old; rm -r tree; mkdir tree; echo * tree/*
        far=$(mktemp -d); mv keep/gone $far; mv $far far; cat far/gone; test -w keep && echo writable"#,
    );
}

#[test]
fn links_lead_between_real_files_and_stand_ins() {
    check(
        "",
        r#"mkdir out; ln -s ../log out/up; echo more >> out/up; cat log; realpath --relative-to=. out/up
        ln -s keep via; echo new > via/new; cat keep/new
        echo changed > link; cat keep/k; rm keep/k; cat link; ln -s loop loop; cat loop"#,
    );
}

#[test]
fn modes_and_times_change_only_in_the_trial() {
    check("", "chmod 600 mode; chmod 700 keep; touch -d 2001-01-01 dated; touch -h link; stat -c %y dated");
}

#[test]
fn a_new_script_runs_and_finds_its_neighbours() {
    check(
        "",
        r#"printf '#!/bin/sh\ncat "${0%%/*}/k"\n' > keep/run; chmod +x keep/run; keep/run; env keep/run"#,
    );
}

#[test]
fn true_errors_stay_errors() {
    check(
        "chmod 444 mode",
        r#"rmdir old; mkdir old; mkdir log/x; rm old; rm nothing; touch nothing/x; mv -T old keep; mv old old/sub
        echo more | tee -a mode; rm log; cat log; rm log; rmdir dated"#,
    );
}

#[test]
fn calls_that_no_shell_makes_work_too() {
    check(
        "cc -fPIE -pie ../calls.c -o ../calls -ldl -lpthread -lrt",
        "echo 'int answer = 42;' | cc -shared -fPIC -x c - -o keep/new.so; ../calls; rm keep/new.so",
    );
}
