"""The hook in plain Python."""

import os
import subprocess
import sys
from pathlib import Path


def test_it_imports_no_framework_and_starts_no_thread(track):
    done = track("""
        import os, sys
        print(sorted({"torch", "json", "threading", "_memfit"} & set(sys.modules)), len(os.listdir("/proc/self/task")))
    """)
    assert done.stdout == "['_memfit'] 1\n"
    assert done.summary["gpu_peak_bytes"] is None


def test_stages_come_from_the_job_and_its_children(track):
    done = track("""
        import subprocess, sys, memfit
        memfit.stage("données")
        subprocess.run([sys.executable, "-c", "import memfit; memfit.stage(7)"], cwd="/")
    """)
    assert [stage["name"] for stage in done.summary["stages"]][-2:] == ["données", "7"]


def test_the_package_does_nothing_outside_memfit(tmp_path):
    script = "import memfit; memfit.stage('x'); memfit.on_cleanup(print)"
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    done = subprocess.run([sys.executable, "-B", "-c", script], env=env, cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr, list(tmp_path.iterdir())) == (0, b"", b"", [])


def test_an_existing_sitecustomize_still_runs(track, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("print('theirs'); MARK = 1")
    script = "import sys, sitecustomize; print(sitecustomize.MARK, '_memfit' in sys.modules)"
    env = {"PYTHONPATH": str(tmp_path / "site")}
    assert track(script, env=env).stdout == "theirs\n1 True\n"
    assert track(script, "--no-hook", env=env).stdout == "theirs\n1 False\n"


def test_an_uncaught_exception_is_passed_on_even_past_another_excepthook(track):
    script = "import sys; sys.excepthook = lambda *_: print('theirs'); raise MemoryError('é' * 100_000)"
    done = track(script, status=1)
    assert done.stdout == "theirs\n"
    assert done.summary["exception"].startswith("MemoryError: ééé")
    assert track("raise SystemExit(3)", status=3).summary["exception"] is None


def test_a_cleanup_runs_callbacks_and_collects_garbage(track):
    script = """
        import gc, time, weakref, memfit
        gc.disable()
        class Cycle:
            pass
        cache = [Cycle()]
        cache[0].itself, cache[0].block = cache[0], b"x" * (200 << 20)
        alive = weakref.ref(cache[0])
        memfit.on_cleanup(lambda: 1 / 0)
        memfit.on_cleanup(cache.clear)
        while alive():
            time.sleep(0.01)
    """
    notes = [
        note["text"] for note in track(script, "--interval", "100ms", "--cleanup-at", "host=200MiB").summary["notes"]
    ]
    assert "asked the job to clean up" in notes[0]
    assert "ZeroDivisionError" in notes[1]


def test_tensorflow_and_jax_are_read_only_once_started(track):
    """With stand-ins for the modules, since neither has a GPU here."""
    script = """
        import sys, memfit
        from types import SimpleNamespace as Stub
        context = Stub(_initialized=False, list_logical_devices=lambda kind: [Stub(name="GPU:0")])
        context.get_memory_info = lambda name: {"peak": 100, "current": 1}
        bridge = Stub(_backends={})
        sys.modules["tensorflow.python.eager.context"] = Stub(context_safe=lambda: context)
        sys.modules["jax._src.xla_bridge"] = bridge
        memfit.stage("imported")
        memfit.stage("tensorflow")
        context._initialized = True
        memfit.stage("jax")
        for platform, peak in [("cpu", 999), ("cuda", 200)]:
            device = Stub(memory_stats=lambda peak=peak: {"peak_bytes_in_use": peak})
            bridge._backends[platform] = Stub(local_devices=lambda device=device: [device])
    """
    peaks = {stage["name"]: stage["gpu_peak_bytes"] for stage in track(script).summary["stages"]}
    assert [peaks["imported"], peaks["tensorflow"], peaks["jax"]] == [None, 100, 200]


def test_an_interrupted_job_still_dies_of_the_signal(track):
    done = track("import memfit; memfit.stage('a \"b\" \\\\ é\\n'); raise KeyboardInterrupt", status=-2)
    assert (done.summary["signal"], done.summary["last_stage"]) == (2, 'a "b" \\ é\n')


def test_a_jobs_own_memfit_module_wins_and_a_folder_of_that_name_does_not(track, tmp_path):
    (tmp_path / "memfit").mkdir()
    assert track("import memfit; memfit.stage('ours')").summary["last_stage"] == "ours"
    (tmp_path / "memfit/util.py").write_text("print(5)")
    assert track("import memfit.util").stdout == "5\n"
    (tmp_path / "memfit.py").write_text("MINE = 7")
    done = track("import memfit; print(memfit.MINE); raise MemoryError", status=1)
    assert (done.stdout, done.summary["exception"]) == ("7\n", "MemoryError")


def test_the_hooks_thread_takes_no_signal_that_the_job_waits_for(track):
    script = """
        import os, signal, time
        assert len(os.listdir("/proc/self/task")) == 2
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.1)
        print(signal.sigwait([signal.SIGTERM]).name)
    """
    assert track(script, "--cleanup-at", "host=100%").stdout == "SIGTERM\n"
