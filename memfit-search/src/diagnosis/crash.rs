//! Finds an uncaught error of any kind at the end of a job's output.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::table::compile;

/// A job that wrote more lines than this after an error has carried on.
const LAST_LINES: usize = 30;

/// A frame of a Python traceback. What comes before it is a launcher's prefix and the indentation.
static FRAME: LazyLock<Regex> = LazyLock::new(|| compile(r#"  File "[^"]*", line \d+"#));

/// Lines that tell of a crash by themselves.
static FATAL: LazyLock<Regex> = LazyLock::new(|| {
    let wordings = [
        // An exception whose traceback has another form or is left out, as in rich, Java and Node.
        // One that a number follows is a metric.
        r"^(\[\w+\]: ?)?(\w+\.)*([A-Z]\w*)?(Error|Exception)(: +[^\d\s.-]|$)",
        r"^Exception in thread .*(Error|Exception)|Fatal Python error",
        r"thread '.*' (\(\d+\) )?(panicked at|has overflowed)|^panic: |^fatal error: ",
        r"terminate called |terminating (due to|with) uncaught|memory allocation of \d+ bytes failed",
        r"Segmentation fault|\(core dumped\)|(^|\d +)(Aborted|Killed|Bus error|Illegal instruction)(\s\s|$)",
        // A shell that cannot start a command. One that cannot create a file goes on.
        r"command not found|^\S*sh: .*[Ss]yntax error|^\S*sh: \d+: cannot open",
        r"^\S*(sh|env): ((line )?\d+: )?\S+: (not found|Permission denied|No such file or directory)",
        r"can't open file|^\S*python[\d.]*: (No module named|Error while)|error while loading shared libraries",
        // argparse and clap, and then click.
        r"^(\S+ ){0,3}\S+: error: |^error: (unexpected|invalid|the following)",
        r"(Missing|No such) (option|argument|command) ['-]",
    ];
    compile(&wordings.join("|"))
});

/// What a dying job still writes: the rest of a message, native frames, its launcher's summary and its loggers' goodbyes.
static AFTERMATH: LazyLock<Regex> = LazyLock::new(|| {
    let beginnings = [
        r"\s*$|\s\s|\t|frame #|note: |wandb:|COMET |[-=]{20}",
        r"CUDA kernel errors|For debugging|Compile with|Search for|Exception raised from",
        r"\S+ FAILED$|Failures:|Root Cause|\[\d+\]:$",
    ];
    compile(&format!(r"^(\[\w+\]: ?)?({})", beginnings.join("|")))
});

/// An error calls itself one, or starts with "out of memory". A remark, or a job's own data, has it somewhere in a sentence.
static REPORT: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"(?i)error|exception|fail|fatal|panic|abort|kill|tried to alloc|^\W*(\w+\W+){0,3}(out of|oom\b|cannot|unable)",
    )
});

/// Whether a line that tells of a lack of memory does so as an error.
pub(super) fn is_a_report(line: &str) -> bool {
    REPORT.is_match(line.as_bytes())
}

/// The last crash among `lines`, and how many ordinary lines follow it or the line of an `oom`. Neither is given
/// if the job carried on for long.
pub(super) fn find<'a>(
    lines: impl Iterator<Item = &'a str>,
    oom: Option<&str>,
) -> (Option<&'a str>, Option<usize>) {
    let mut crash = None;
    let mut lines_since = None;
    // Inside a traceback, the width of the prefix that its lines have.
    let mut margin = None;
    let mut is_ignored = false;
    for line in lines {
        let bytes = line.as_bytes();
        if line.contains("Exception ignored") || line.contains("--- Logging error ---") {
            is_ignored = true;
        } else if let Some(frame) = FRAME.find(bytes) {
            margin = Some(frame.start());
        } else if margin.is_some_and(|margin| bytes.get(margin).is_none_or(u8::is_ascii_whitespace)) {
            // A frame's source line.
        } else if margin.take().is_some() || FATAL.is_match(bytes) {
            if !std::mem::take(&mut is_ignored) {
                crash = Some(line.trim());
                lines_since = Some(0);
            }
        } else if oom.is_some_and(|oom| line.contains(oom)) {
            lines_since = Some(0);
        } else if !AFTERMATH.is_match(bytes) {
            lines_since = lines_since.map(|count| count + 1).filter(|&count| count <= LAST_LINES);
            if lines_since.is_none() {
                crash = None;
            }
        }
    }
    (crash, lines_since)
}
