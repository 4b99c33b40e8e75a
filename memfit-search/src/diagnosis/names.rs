//! Blanks out the names of tests and settings, whose words tell of no failure.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

use super::table::compile;

/// The line without the names that mention running out of memory, if it has any. `line` is in lower case.
///
/// The rest of the line still counts, since a test that fails has its error beside its name.
pub(super) fn without_names(line: &str) -> Option<String> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        let forms = [
            // A test, and a flag.
            r"\btest\w+|\b\w+_test\b|(^|\s)--\w[\w-]*",
            // Anything that is off.
            r#"\w+["']? ?[:=] ?(false|none|null|0)($|[\s,;)}])"#,
            // A setting of several words, and its value.
            r#"[a-z]\w*[_-][\w-]+(["']:| ?=|( \.+|:) +(true\b|[\d.]+\s*(,|$)))"#,
        ];
        compile(&forms.join("|"))
    });
    static MENTIONS_OOM: LazyLock<Regex> =
        LazyLock::new(|| compile("oom|out.?of.?(\\w+.)?mem|alloc\\w*.fail"));
    // These names are a report by themselves: a kernel's count of kills, or a driver's status.
    static REPORT: LazyLock<Regex> = LazyLock::new(|| {
        compile(r"^(oom.?kill|out.of.memory|[a-z]+_(error|status)_)[^=:]*([=:] *(true|[1-9].*)?)?\W*$")
    });

    let mut has_changed = false;
    let rest = NAME.replace_all(line.as_bytes(), |name: &Captures| {
        let is_blanked = MENTIONS_OOM.is_match(&name[0]) && !REPORT.is_match(&name[0]);
        has_changed |= is_blanked;
        if is_blanked { b" _ ".to_vec() } else { name[0].to_vec() }
    });
    has_changed.then(|| String::from_utf8_lossy(&rest).into_owned())
}
