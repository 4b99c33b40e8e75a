//! What a trial of `memfit search` can do to files, with a shell as the job.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::hog::eventually;
use crate::track::is_running;
use crate::{Outcome, Sandbox};

const PROTECTIONS: [&str; 2] = ["overlay", "landlock"];
/// Batches 1 and 2, so that a second trial follows the first.
const TWO_TRIALS: &str = "search --no-cache --start 1 --max 2 --verbose";

/// Every file under a folder, with its mode and its content or target.
pub(crate) fn tree(folder: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let describe = |entry: walkdir::DirEntry| {
        let target = fs::read_link(entry.path()).map(|target| target.into_os_string().into_encoded_bytes());
        let content = target.or_else(|_| fs::read(entry.path())).unwrap_or_default();
        (entry.path().strip_prefix(folder).unwrap().to_owned(), (entry.metadata().unwrap().mode(), content))
    };
    walkdir::WalkDir::new(folder).into_iter().map(Result::unwrap).map(describe).collect()
}

impl Sandbox {
    /// What the trials printed. `None` where this kernel does not allow the protection, which memfit must say.
    fn trials(&self, protection: &str, flags: &str, script: &str) -> Option<String> {
        let outcome = Outcome::from(
            self.shell(&format!("{TWO_TRIALS} --protect {protection} {flags}"), script).output().unwrap(),
        );
        if outcome.stderr.contains("does not work here") {
            outcome.assert_error(&format!("--protect {protection}"));
            return None;
        }
        assert_eq!((outcome.status, outcome.stdout.as_str()), (0, "2\n"), "{protection}: {outcome:?}");
        Some(outcome.stderr)
    }

    fn has(&self, path: &str) -> bool {
        self.folder.path().join(path).symlink_metadata().is_ok()
    }
}

#[test]
fn each_trial_sees_its_own_writes_and_starts_from_the_same_files() {
    for protection in PROTECTIONS {
        let (sandbox, elsewhere) =
            (Sandbox::new(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        sandbox.write("out/step-1/model.pt", "old");
        sandbox.write("log", "old\n");
        fs::write(elsewhere.path().join("x"), "old").unwrap();
        let before = [tree(sandbox.folder.path()), tree(elsewhere.path())];
        let script = format!(
            "set -e; rm -r out; mkdir out; echo new >> log; echo new > {0}/x; echo saw $(cat log {0}/x; ls out).",
            elsewhere.path().display()
        );
        let Some(output) = sandbox.trials(protection, "", &script) else { continue };
        assert_eq!(output.matches("saw old new new.").count(), 2, "{output}");
        assert_eq!([tree(sandbox.folder.path()), tree(elsewhere.path())], before);
    }
}

#[test]
fn a_program_that_does_without_our_library_and_variables_is_held_by_the_kernel() {
    for protection in PROTECTIONS {
        let sandbox = Sandbox::new();
        sandbox.write("last.pt", "old");
        sandbox.trials(protection, "", "env -i /bin/sh -c 'echo new > last.pt; /bin/rm last.pt'; true");
        assert_eq!(sandbox.read("last.pt"), "old");
    }
}

#[test]
fn shared_memory_and_temporary_files_vanish() {
    for protection in PROTECTIONS {
        let sandbox = Sandbox::new();
        let temporary = sandbox.write(format!("{}/theirs", "t".repeat(50)), "").with_file_name("");
        let sandbox = sandbox.with("TMPDIR", temporary.to_str().unwrap());
        let shared = tempfile::tempdir_in("/dev/shm").unwrap();
        fs::write(shared.path().join("data"), "staged").unwrap();
        let script = format!(
            "set -e; test -e $TMPDIR/theirs -a ${{#TMPDIR}} -lt 75; mktemp; mkdir -m 0 $TMPDIR/locked; cd {}; echo found $(cat *); rm data; echo > new",
            shared.path().display()
        );
        let Some(output) = sandbox.trials(protection, "", &script) else { continue };
        assert_eq!(output.matches("found staged\n").count(), 2, "{output}");
        assert_eq!([tree(&temporary).len(), tree(shared.path()).len()], [2, 2]);
        assert!(shared.path().join("data").exists());
    }
}

#[test]
fn writes_go_to_a_disk_even_if_the_temporary_folder_is_in_memory() {
    let shared = tempfile::tempdir_in("/dev/shm").unwrap();
    let sandbox = Sandbox::new().with("TMPDIR", shared.path().to_str().unwrap());
    let Some(output) = sandbox.trials("overlay", "", "echo > new; stat -f -c 'on %T' $MEMFIT_STAND_INS")
    else {
        return;
    };
    assert!(
        output.contains("on ") && output.contains("on tmpfs") == output.contains("will take RAM"),
        "{output}"
    );
    let is_disk = |folder: &&str| rustix::fs::statfs(*folder).is_ok_and(|it| it.f_type != libc::TMPFS_MAGIC);
    assert_eq!(!output.contains("on tmpfs"), ["/tmp", "/var/tmp"].iter().any(is_disk));
}

#[test]
fn a_trial_reaches_devices_and_sockets() {
    for protection in PROTECTIONS {
        let sandbox = Sandbox::new();
        let _server = std::os::unix::net::UnixListener::bind(sandbox.folder.path().join("socket")).unwrap();
        let source = "#include <sys/socket.h>\n#include <sys/un.h>\nint main() { struct sockaddr_un to = \
                      {AF_UNIX, \"socket\"}; return connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&to, sizeof to); }";
        sandbox.compile("connect", source);
        sandbox.trials(
            protection,
            "",
            "set -e; ./connect; exec 3<> /dev/zero 4<> /dev/ptmx; test -c /dev/fd/3",
        );
    }
}

#[test]
fn a_download_is_made_once_and_kept_wherever_the_cache_is() {
    let places = [
        ("XDG_CACHE_HOME", "~/.cache", ".cache/huggingface/hub"),
        // A job's YAML or a Dockerfile leaves the tilde for the program to expand.
        ("HF_HOME", "~/models", "models/hub"),
        ("HUGGINGFACE_HUB_CACHE", "models", "models"),
        ("SET_BY_THE_SCRIPT", "", "its-own/hub"),
    ];
    for (protection, (variable, value, cache)) in
        PROTECTIONS.iter().flat_map(|it| places.map(|place| (it, place)))
    {
        let sandbox = Sandbox::new().with(variable, value);
        let script = format!(
            "set -e; m={cache}/models--a--b; [ -e $m/snapshots/1/w ] && exit; echo downloading; \
             mkdir -p $m/blobs $m/snapshots/1; echo weights > $m/blobs/9; echo > $m/blobs/8.incomplete; \
             ln -s ../../blobs/9 $m/snapshots/1/w"
        );
        let Some(output) = sandbox.trials(protection, "", &script) else { continue };
        assert_eq!(output.matches("downloading").count(), 1, "{variable}: {output}");
        assert_eq!(sandbox.read(&format!("{cache}/models--a--b/snapshots/1/w")), "weights\n");
        assert!(!sandbox.has(&format!("{cache}/models--a--b/blobs/8.incomplete")) && !sandbox.has("~"));
    }
}

#[test]
fn a_download_reaches_a_cache_on_another_file_system() {
    let cache = tempfile::tempdir_in("/dev/shm").unwrap();
    let (sandbox, model) = (Sandbox::new(), cache.path().join("hub/checkpoints/resnet.pth"));
    let sandbox = sandbox.with("TORCH_HOME", cache.path().to_str().unwrap());
    for protection in PROTECTIONS {
        let script =
            "mkdir -p $TORCH_HOME/hub/checkpoints; echo weights > $TORCH_HOME/hub/checkpoints/resnet.pth";
        if sandbox.trials(protection, "", script).is_some() {
            assert_eq!(
                (fs::read_to_string(&model).unwrap().as_str(), tree(cache.path()).len()),
                ("weights\n", 4)
            );
            fs::remove_dir_all(cache.path().join("hub")).unwrap();
        }
    }
}

#[test]
fn a_cache_never_loses_or_changes_an_entry_and_gains_no_results() {
    for protection in PROTECTIONS {
        let sandbox = Sandbox::new().with("HF_HUB_CACHE", "scratch").with("HF_DATASETS_CACHE", "scratch");
        sandbox.write("scratch/runs/old/model.pt", "old");
        sandbox.write("scratch/models--a--b/refs/main", "old");
        sandbox.write("scratch/models--a--b/snapshots/1/config.json", "old");
        let weights = sandbox.write(".cache/torch/hub/checkpoints/resnet.pth", "old");
        symlink(weights, sandbox.folder.path().join("model.pth")).unwrap();
        let before = tree(sandbox.folder.path());
        let script = "set -e; echo new > model.pth; cd scratch; rm -r runs/old; mkdir new-run; \
                      for file in runs/last.pt new-run/last.pt models--a--b/refs/main models--a--b/snapshots/1/saved; \
                      do echo new > $file; done";
        sandbox.trials(protection, "", script);
        assert_eq!(tree(sandbox.folder.path()), before);
    }
}

#[test]
fn a_download_that_the_script_saves_over_or_beside_is_not_kept_as_one() {
    for protection in PROTECTIONS {
        let sandbox = Sandbox::new().with("HF_HUB_CACHE", "cache");
        let script = "set -e; for m in over beside; do m=cache/models--a--$m; mkdir -p $m/blobs $m/snapshots/1 $m/out; \
                      echo true > $m/blobs/9; ln -sf ../../blobs/9 $m/snapshots/1/w; done; sleep 0.05; \
                      echo junk | tee cache/models--a--over/snapshots/1/w $m/snapshots/1/saved $m/out/saved";
        if sandbox.trials(protection, "", script).is_some() {
            assert!(tree(sandbox.folder.path()).values().all(|(_, content)| content != b"junk\n"));
            assert_eq!(sandbox.read("cache/models--a--beside/snapshots/1/w"), "true\n");
        }
    }
}

#[test]
fn a_file_that_the_calling_shell_has_open_is_protected_too() {
    let sandbox = Sandbox::new();
    let line = r#""$0" search --no-cache --max 1 -- sh -c 'echo junk >&3' {batch} 3>> results.csv"#;
    sandbox.under(&["sh", "-c", line]).output().unwrap();
    assert!(sandbox.has("results.csv") && sandbox.read("results.csv").is_empty());
}

#[test]
fn other_caches_last_for_the_search_and_a_named_folder_for_good() {
    for protection in PROTECTIONS {
        let sandbox = Sandbox::new();
        let script = "for folder in .cache/whisper data out; do [ -e $folder/file ] || echo making $folder; \
                      mkdir -p $folder; echo > $folder/file; done";
        let Some(output) = sandbox.trials(protection, "--keep data", script) else { continue };
        let made = [".cache/whisper", "data", "out"]
            .map(|folder| output.matches(&format!("making {folder}")).count());
        assert!(made == [1, 1, 2] && output.contains("1 new file was kept"), "{output}");
        assert_eq!([".cache", "data/file", "out"].map(|path| sandbox.has(path)), [false, true, false]);

        // What a failed trial leaves there may be half a file.
        let line = format!("{TWO_TRIALS} --protect {protection} --keep data");
        assert_eq!(sandbox.shell(&line, "echo > data/half; exit 3").output().unwrap().status.code(), Some(2));
        sandbox.trials(protection, "--keep data --trial-time 500ms", "echo > data/half; sleep 60");
        assert!(!sandbox.has("data/half"));
    }
    Sandbox::new().run("search --keep . -- true {batch}").assert_error("--keep");
}

#[test]
fn a_folder_that_cannot_have_an_overlay_is_still_protected() {
    // Linux stacks at most two overlays, and lays none over a folder with a mount in it.
    let stacked = "mkdir a b c d e; mount -t tmpfs x a; cd a; mkdir u1 w1 u2 w2; cd ..; \
                   mount -t overlay x -o lowerdir=$PWD/project,upperdir=$PWD/a/u1,workdir=$PWD/a/w1,userxattr b; \
                   mount -t overlay x -o lowerdir=$PWD/b,upperdir=$PWD/a/u2,workdir=$PWD/a/w2,userxattr c; cd c";
    for setup in [stacked, "cd project; mount -t tmpfs x data"] {
        let sandbox = Sandbox::new();
        sandbox.write("project/last.pt", "old\n");
        sandbox.write("project/data/x", "");
        let job =
            r#"'env -i sh -c ": > last.pt"; echo new > last.pt; echo trial saw $(cat last.pt)' {batch}"#;
        let line = format!("set -e; {setup}; echo ready; \"$0\" {TWO_TRIALS} -- sh -c {job}; cat last.pt");
        let unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c", &line];
        let outcome = Outcome::from(sandbox.under(&unshare).output().unwrap());
        if !outcome.stdout.starts_with("ready") {
            continue;
        }
        assert_eq!(outcome.stdout, "ready\n2\nold\n", "{outcome:?}");
        assert!(
            outcome.stderr.contains("Read-only") && outcome.stderr.contains("trial saw new"),
            "{outcome:?}"
        );
    }
}

#[test]
fn where_the_kernel_offers_nothing_nothing_runs_unless_that_is_asked_for() {
    let sandbox = Sandbox::new();
    sandbox.compile("without", include_str!("without.c"));
    let run = |lacking: &str, line: &str| {
        let job = ["--", "sh", "-c", "echo > ran", "{batch}"];
        Outcome::from(
            sandbox.under(&["./without", lacking]).args(line.split(' ')).args(job).output().unwrap(),
        )
    };
    run("nl", "search --max 1").assert_error("--protect none");
    run("nl", "rehearse --gpu t4").assert_error("--protect none");
    run("n", "search --protect overlay").assert_error("--protect overlay does not work here");
    let fallback = run("n", "search --max 1 --json");
    assert!(fallback.status == 2 || fallback.json()["protection"] == "landlock", "{fallback:?}");
    assert!(!sandbox.has("ran"));
    assert_eq!(run("nl", "search --max 1 --json --protect none").json()["protection"], "none");
    assert!(sandbox.has("ran"));
}

#[test]
fn a_job_that_a_server_would_start_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.run("search -- /usr/bin/srun python train.py {batch}").assert_error("Have srun start memfit");
    sandbox.run("search -- env A=1 srun -c 8 python train.py {batch}").assert_error("Have srun start memfit");
    sandbox
        .run_words(["rehearse", "--", "bash", "-lc", "cd x && docker run image"])
        .assert_error("Have docker");
}

#[test]
fn killing_memfit_ends_its_trial_and_leaves_no_folder() {
    let (sandbox, temporary) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let sandbox = sandbox.with("TMPDIR", temporary.path().to_str().unwrap());
    for (signal, group) in [("KILL", ""), ("KILL", "-"), ("ALRM", ""), ("XCPU", "")] {
        let mut command: Command =
            sandbox.shell(TWO_TRIALS, "echo > new; setsid sleep 60 & echo pid $!; wait");
        let mut memfit = command.process_group(0).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(memfit.stderr.take().unwrap()).lines().map(Result::unwrap);
        let Some(pid) = lines.find_map(|line| line.strip_prefix("pid ").map(str::to_owned)) else {
            return assert_eq!(memfit.wait().unwrap().code(), Some(2), "only a refusal starts no trial");
        };
        crate::track::kill(signal, format!("{group}{}", memfit.id()));
        assert!(!memfit.wait().unwrap().success());
        eventually(|| !is_running(&pid) && fs::read_dir(&temporary).unwrap().count() == 0);
    }
}
